package volumespec

import (
	"encoding/json"
	"errors"
	"slices"

	"github.com/hashicorp/hcl/hcl/ast"
	"github.com/hashicorp/hcl/hcl/parser"
	"github.com/hashicorp/hcl/hcl/strconv"
	"github.com/hashicorp/hcl/hcl/token"
	"github.com/hashicorp/hcl/v2"
	hcljson "github.com/hashicorp/hcl/v2/json"
)

// entry is a key with one value, as either syntax gives it. A list is its key
// repeated, as is a repeated block.
type entry struct {
	key     string
	line    int
	text    string
	isBlock bool
	members []entry
	listed  bool // it was an item of a list
}

// readHCL reads version 1 of HCL, in which Nomad's volume files are written.
func (r *reader) readHCL(text []byte) []entry {
	file, err := parser.Parse(text)
	if err != nil {
		line := 0
		if wrong, ok := errors.AsType[*parser.PosError](err); ok {
			line = wrong.Pos.Line
			err = wrong.Err
		}
		r.refuse(line, "this is not valid HCL (%v): check that text is in straight double quotes, and that brackets are closed", err)
		return nil
	}
	return r.hclMembers(file.Node.(*ast.ObjectList))
}

func (r *reader) hclMembers(list *ast.ObjectList) (members []entry) {
	for _, item := range list.Items {
		e := entry{key: r.tokenText(item.Keys[0].Token), line: item.Pos().Line}
		if len(item.Keys) > 1 {
			r.refuse(e.line, "a volume file has no labelled blocks: write %s { ... }, or its settings without a block around them", e.key)
			continue
		}
		members = append(members, r.hclValue(e, item.Val)...)
	}
	return members
}

func (r *reader) hclValue(e entry, node ast.Node) (entries []entry) {
	switch node := node.(type) {
	case *ast.LiteralType:
		e.text = r.tokenText(node.Token)
	case *ast.ObjectType:
		e.isBlock, e.members = true, r.hclMembers(node.List)
	case *ast.ListType:
		e.listed = true
		for _, item := range node.List {
			entries = append(entries, r.hclValue(e, item)...)
		}
		return entries
	}
	return []entry{e}
}

func (r *reader) tokenText(t token.Token) string {
	switch t.Type {
	case token.STRING:
		text, err := strconv.Unquote(t.Text)
		if err != nil {
			r.refuse(t.Pos.Line, "this is not a valid string: write a backslash as two")
		}
		return text
	case token.HEREDOC:
		text, _ := t.Value().(string)
		return text
	}
	return t.Text
}

func (r *reader) readJSON(text []byte) []entry {
	root, problems := hcljson.ParseExpression(text, r.filename)
	if i := slices.IndexFunc(problems, func(d *hcl.Diagnostic) bool { return d.Subject != nil }); i >= 0 {
		r.refuse(problems[i].Subject.Start.Line, "this is not valid JSON: %s", problems[i].Detail)
		return nil
	}
	if values := jsonValue(text, entry{}, root); len(values) == 1 && values[0].isBlock {
		return values[0].members
	}
	r.refuse(1, "the file must hold one JSON object")
	return nil
}

func jsonValue(source []byte, e entry, value hcl.Expression) (entries []entry) {
	if items, problems := hcl.ExprList(value); !problems.HasErrors() {
		e.listed = true
		for _, item := range items {
			entries = append(entries, jsonValue(source, e, item)...)
		}
		return entries
	}
	pairs, problems := hcl.ExprMap(value)
	e.isBlock = !problems.HasErrors()
	if !e.isBlock {
		var present bool
		e.text, present = jsonText(source, value)
		if !present {
			return nil
		}
	}
	for _, pair := range pairs {
		key, _ := jsonText(source, pair.Key)
		e.members = append(e.members, jsonValue(source, entry{key: key, line: pair.Key.Range().Start.Line}, pair.Value)...)
	}
	return []entry{e}
}

// jsonText goes by the source, since HCL's values respell numbers and compose accents, also in a secret.
func jsonText(source []byte, literal hcl.Expression) (text string, present bool) {
	written := literal.Range().SliceBytes(source)
	if json.Unmarshal(written, &text) != nil { // a number, true or false
		text = string(written)
	}
	return text, string(written) != "null"
}
