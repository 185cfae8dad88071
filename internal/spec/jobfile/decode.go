package jobfile

import (
	"reflect"
	"strings"

	"github.com/hashicorp/hcl/v2/hclsyntax"

	"github.com/berth-scheduler/berth/internal/spec/document"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// decodeBody fills the struct out from b; path is where out sits in the job.
func (p *parser) decodeBody(b block, out reflect.Value, path string) {
	p.file.lines[path] = b.at.Start.Line
	s := jobGrammar().schemas[out.Type()]
	var shorthands []*hclsyntax.Attribute
	for _, attr := range document.Attributes(b.body) {
		if isShorthand(out, attr.Name) {
			shorthands = append(shorthands, attr)
		} else {
			p.decodeAttribute(b, attr, s, out, path)
		}
	}
	var inherited inheritance
	first := map[string]int{}
	for _, inner := range tasksFirst(b, p.children(b)) {
		if !p.decodeSpecial(inner, out, path, &inherited) {
			p.decodeBlock(b, inner, s, out, path, first)
		}
	}
	for _, attr := range shorthands {
		p.decodeShorthand(b, attr, out, path)
	}
	finish(out, &inherited)
}

func (p *parser) decodeAttribute(b block, attr *hclsyntax.Attribute, s *schema, out reflect.Value, path string) {
	field, ok := s.attrs[attr.Name]
	if !ok {
		// A map may be written as a block or with "=".
		field, ok = s.blocks[attr.Name]
		if ok && innermost(field.Type).Kind() == reflect.Struct {
			p.problems.addf(attr.NameRange, `%q is a block: write %s { ... } without "="`, attr.Name, attr.Name)
			return
		}
	}
	if !ok {
		p.problems.addf(attr.NameRange, "the %s block has no setting %q%s", b.kind, attr.Name, s.advice(attr.Name))
		return
	}
	p.file.lines[childPath(path, field.Name)] = attr.NameRange.Start.Line
	target := out.FieldByIndex(field.Index)
	if p.decodeValue(attr, b.scope, target) && target.IsZero() && !zeroAllowed(b, field) {
		p.problems.addf(attr.NameRange, "%s cannot be 0: raise it, or leave it out to get the default", attr.Name)
	}
}

// zeroAllowed tells whether a written 0 is safe from being taken for "unset" and replaced.
func zeroAllowed(b block, field reflect.StructField) bool {
	if field.Name == "CPU" {
		return b.body.Attributes["cores"] != nil
	}
	return !strings.HasSuffix(field.Tag.Get("hcl"), ",nonzero")
}

// decodeBlock puts b into its field of out. first has the lines of the blocks so far that may not repeat.
func (p *parser) decodeBlock(parent, b block, s *schema, out reflect.Value, path string, first map[string]int) {
	field, ok := s.blocks[b.kind]
	if attr, isAttr := s.attrs[b.kind]; isAttr && attr.Type.Kind() == reflect.Map {
		field = attr
		ok = true
	} else if isAttr {
		p.problems.addf(b.at, "%q is not a block: write %s = ...", b.kind, b.kind)
		return
	}
	if !ok {
		p.problems.addf(b.at, "the %s block has no block %q%s", parent.kind, b.kind, s.advice(b.kind))
		return
	}
	target, path := out.FieldByIndex(field.Index), childPath(path, field.Name)
	inner := innermost(field.Type)
	if target.Kind() == reflect.Slice {
		p.appendBlock(b, target, path)
		return
	}
	isNamed := target.Kind() == reflect.Map && inner.Kind() == reflect.Struct
	key := b.kind
	if isNamed && len(b.labels) == 1 {
		key += ` "` + b.labels[0] + `"`
	}
	if attr := parent.body.Attributes[b.kind]; attr != nil {
		first[key] = attr.NameRange.Start.Line
	}
	// Headers may come in several blocks.
	if line, repeated := first[key]; repeated && b.kind != "header" {
		p.problems.addf(b.at, "this %s already has a block %s, on line %d: merge the two", parent.kind, key, line)
		return
	}
	first[key] = b.at.Start.Line
	switch {
	case inner.Kind() != reflect.Struct:
		p.decodeMap(b, target, path)
	case !isNamed:
		target.Set(p.newBlock(b, inner, path))
	case p.hasLabels(b, 1):
		if target.IsNil() {
			target.Set(reflect.MakeMap(target.Type()))
		}
		target.SetMapIndex(reflect.ValueOf(b.labels[0]), p.newBlock(b, inner, childPath(path, b.labels[0])))
	}
}

// appendBlock adds b to list, a slice of structs or of pointers to them.
func (p *parser) appendBlock(b block, list reflect.Value, path string) {
	if list.Len() == 0 {
		p.file.lines[path] = b.at.Start.Line
	}
	item := p.newBlock(b, innermost(list.Type()), itemPath(path, list.Len()))
	if list.Type().Elem().Kind() == reflect.Struct {
		item = item.Elem()
	}
	list.Set(reflect.Append(list, item))
}

// newBlock returns a pointer to a new t, filled from b.
func (p *parser) newBlock(b block, t reflect.Type, path string) reflect.Value {
	out := reflect.New(t)
	if label := jobGrammar().schemas[t].label; label == nil {
		p.hasLabels(b, 0)
	} else if p.hasLabels(b, 1) {
		out.Elem().FieldByIndex(label).SetString(b.labels[0])
	}
	p.decodeBody(b, out.Elem(), path)
	return out
}

func decodeNew[T any](p *parser, b block, path string) *T {
	return p.newBlock(b, reflect.TypeFor[T](), path).Interface().(*T)
}

func (p *parser) hasLabels(b block, want int) bool {
	switch {
	case len(b.labels) == want:
		return true
	case want == 0:
		p.problems.addf(b.at, "the %s block takes no name: remove %q", b.kind, b.labels[0])
	default:
		p.problems.addf(b.at, `the %s block needs one name, as in %s "NAME" {`, b.kind, b.kind)
	}
	return false
}

// decodeMap fills a map such as env, meta or config from the entries of a block.
func (p *parser) decodeMap(b block, out reflect.Value, path string) {
	p.hasLabels(b, 0)
	p.file.lines[path] = b.at.Start.Line
	for _, attr := range b.body.Attributes {
		p.file.lines[childPath(path, attr.Name)] = attr.NameRange.Start.Line
	}
	if out.Type().Elem().Kind() == reflect.Interface {
		for _, inner := range b.body.Blocks {
			p.file.lines[childPath(path, inner.Type)] = inner.TypeRange.Start.Line
		}
		out.Set(reflect.ValueOf(p.freeForm(b)))
		return
	}
	if out.IsNil() {
		out.Set(reflect.MakeMap(out.Type()))
	}
	for _, attr := range document.Attributes(b.body) {
		key, item := reflect.ValueOf(attr.Name), reflect.New(out.Type().Elem()).Elem()
		if !p.decodeValue(attr, b.scope, item) {
			continue
		}
		if earlier := out.MapIndex(key); earlier.Kind() == reflect.Slice {
			item = reflect.AppendSlice(earlier, item)
		}
		out.SetMapIndex(key, item)
	}
	for _, inner := range b.body.Blocks {
		p.problems.addf(inner.TypeRange, "the %s block holds only lines of NAME = VALUE, not a %s block", b.kind, inner.Type)
	}
}

// freeForm reads a block that has no schema. As in Nomad, an inner block
// becomes a list of objects, with one more such level for each label.
func (p *parser) freeForm(b block) map[string]any {
	out := map[string]any{}
	for _, attr := range document.Attributes(b.body) {
		value, ok := p.eval(attr.Expr, b.scope)
		if !ok {
			continue
		}
		plain, err := plainValue(value)
		if err != nil {
			p.problems.addf(attr.NameRange, "%s %v", attr.Name, err)
		}
		out[attr.Name] = plain
		if plain != nil && value.Type().IsObjectType() {
			out[attr.Name] = []any{plain}
		}
	}
	for _, inner := range p.children(b) {
		if attr := b.body.Attributes[inner.kind]; attr != nil {
			p.problems.addf(inner.at, "%q is already set on line %d", inner.kind, attr.NameRange.Start.Line)
			continue
		}
		item := p.freeForm(inner)
		for i := len(inner.labels) - 1; i >= 0; i-- {
			item = map[string]any{inner.labels[i]: []any{item}}
		}
		list, _ := out[inner.kind].([]any)
		out[inner.kind] = append(list, item)
	}
	return out
}

// finish completes a block with what Nomad's parser fills in.
func finish(out reflect.Value, inherited *inheritance) {
	switch out := out.Addr().Interface().(type) {
	case *structs.Job:
		for _, group := range out.TaskGroups {
			inherited.handTo(group.Tasks)
		}
	case *structs.TaskGroup:
		inherited.handTo(out.Tasks)
	default:
		fillParserDefaults(out)
	}
}
