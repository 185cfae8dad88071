package poolspec

import (
	"cmp"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/hashicorp/hcl/v2/json"

	"github.com/berth-scheduler/berth/internal/spec/document"
)

const blockType = "pool"

// parsed reports the first syntax error. Those after it are mostly its echoes.
func (r *reader) parsed(problems hcl.Diagnostics) bool {
	i := slices.IndexFunc(problems, func(d *hcl.Diagnostic) bool { return d.Severity == hcl.DiagError })
	if i < 0 {
		return true
	}
	at := *cmp.Or(problems[i].Subject, new(r.start()))
	message := problems[i].Summary + ": " + strings.Join(strings.Fields(problems[i].Detail), " ")
	if problems[i].Summary == "Invalid number literal" {
		message = "put addresses in double quotes"
	}
	r.refuse(at, "%s", message)
	return false
}

func (r *reader) start() hcl.Range { return hcl.Range{Filename: r.filename, Start: hcl.InitialPos} }

func (r *reader) hclBlocks() (blocks []block) {
	file, problems := hclsyntax.ParseConfig(r.text, r.filename, hcl.InitialPos)
	if !r.parsed(problems) {
		return nil
	}
	body := file.Body.(*hclsyntax.Body)
	if fault := document.CheckPlain(body); fault != nil {
		r.refuse(hcl.Range{Filename: r.filename, Start: hcl.Pos{Line: fault.Line}}, "%s", fault.Cause)
		return nil
	}
	for _, attribute := range body.Attributes {
		r.refuse(attribute.NameRange, `%s is outside any pool: put it inside pool "NAME" { ... }`, attribute.Name)
	}
	for _, b := range body.Blocks {
		switch {
		case b.Type != blockType:
			r.refuse(b.TypeRange, "unknown block %q%s", b.Type, didYouMean(b.Type, []string{blockType}, `: this file takes only pool "NAME" { ... }`))
		case len(b.Labels) != 1:
			r.refuse(b.TypeRange, `a pool has one name: write pool "NAME" { ... }`)
		default:
			blocks = append(blocks, r.hclBlock(b))
		}
	}
	return blocks
}

func (r *reader) hclBlock(b *hclsyntax.Block) block {
	read := block{name: b.Labels[0], at: b.TypeRange}
	for _, inner := range b.Body.Blocks {
		r.refuse(inner.TypeRange, "a pool has no blocks inside it: write %s = VALUE, or close the pool with } first", inner.Type)
	}
	for _, attribute := range b.Body.Attributes {
		read.settings = append(read.settings, setting{attribute.Name, attribute.NameRange, attribute.Expr})
	}
	slices.SortFunc(read.settings, func(a, b setting) int { return a.at.Start.Byte - b.at.Start.Byte })
	return read
}

// jsonBlocks reads HCL's JSON form, {"pool": {NAME: {...}}}, and the API's, {"Name": NAME, ...}.
func (r *reader) jsonBlocks() (blocks []block) {
	root, problems := json.ParseExpression(r.text, r.filename)
	if !r.parsed(problems) {
		return nil
	}
	for _, object := range oneOrMore(root) {
		members := r.members(object)
		if i := slices.IndexFunc(members, func(s setting) bool { return fold(s.key) == "name" }); i >= 0 {
			blocks = append(blocks, r.apiBlock(members, i))
			continue
		}
		for _, member := range members {
			if member.key != blockType {
				r.refuse(member.at, "unknown key %q%s", member.key,
					didYouMean(member.key, []string{blockType}, `: write {"pool": {"NAME": {...}}}, or give the pool a "Name"`))
				break
			}
			for _, named := range r.members(member.value) {
				blocks = append(blocks, block{named.key, named.at, r.members(named.value)})
			}
		}
	}
	return blocks
}

// computed lists the fields that the API adds to a pool, so that its answer can be applied again.
var computed = []string{"Total", "Used", "Cooling", "Stranded", "Free", "CreateIndex", "ModifyIndex"}

func (r *reader) apiBlock(members []setting, nameAt int) block {
	name := members[nameAt]
	read := block{name: r.textOf(name), at: name.at}
	for i, member := range members {
		if i != nameAt && !slices.Contains(computed, member.key) {
			read.settings = append(read.settings, member)
		}
	}
	return read
}

func oneOrMore(value hcl.Expression) []hcl.Expression {
	if items, problems := hcl.ExprList(value); !problems.HasErrors() {
		return items
	}
	return []hcl.Expression{value}
}

// members returns those of a JSON object, or of a list of objects, without HCL's "//" comments.
func (r *reader) members(value hcl.Expression) (members []setting) {
	for _, object := range oneOrMore(value) {
		pairs, problems := hcl.ExprMap(object)
		if problems.HasErrors() {
			r.refuse(object.Range(), `an object belongs here: write {"pool": {"NAME": {...}}}`)
		}
		for _, pair := range pairs {
			if key, _ := asText(pair.Key); key != "//" {
				members = append(members, setting{key, pair.Key.Range(), pair.Value})
			}
		}
	}
	return members
}
