package document

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/convert"
)

// PositionOf returns where a piece of HCL2 starts.
func PositionOf(r hcl.Range) Position { return Position{r.Filename, r.Start.Line} }

// FromDiagnostic rewrites an error of HCL's. It is placed at fallback if it has no position of its own.
func FromDiagnostic(diagnostic *hcl.Diagnostic, fallback hcl.Range) Problem {
	detail, _, _ := strings.Cut(diagnostic.Detail, "\ngoroutine ")
	message := diagnostic.Summary + ": " + strings.Join(strings.Fields(detail), " ")
	if diagnostic.Summary == "Invalid number literal" {
		message = "this is not a number: put addresses and versions in double quotes"
	}
	return Problem{PositionOf(*cmp.Or(diagnostic.Subject, &fallback)), message}
}

// ParseBody parses HCL2 whose expressions the caller evaluates. It reports only the first
// syntax error, since later ones follow from it.
func ParseBody(name string, text []byte) (*hclsyntax.Body, error) {
	// A heredoc's closing marker counts only before a line break.
	text = append(slices.Clip(text), '\n')
	if found := checkHCL2(text); found != nil {
		return nil, found.in(name)
	}
	file, diagnostics := hclsyntax.ParseConfig(text, name, hcl.InitialPos)
	if diagnostics.HasErrors() {
		return nil, FromDiagnostic(diagnostics[0], hcl.Range{Filename: name})
	}
	return file.Body.(*hclsyntax.Body), nil
}

// ParseExpression is ParseBody for a single expression.
func ParseExpression(name string, text []byte) (hclsyntax.Expression, error) {
	if found := checkHCL2(text); found != nil {
		return nil, found.in(name)
	}
	expression, diagnostics := hclsyntax.ParseExpression(text, name, hcl.InitialPos)
	if diagnostics.HasErrors() {
		return nil, FromDiagnostic(diagnostics[0], hcl.Range{Filename: name})
	}
	return expression, nil
}

// Attributes lists the attributes of body in the order of the file.
func Attributes(body *hclsyntax.Body) []*hclsyntax.Attribute {
	return slices.SortedFunc(maps.Values(body.Attributes), func(a, b *hclsyntax.Attribute) int {
		return a.SrcRange.Start.Byte - b.SrcRange.Start.Byte
	})
}

func parseHCL2(name string, text []byte) (Value, error) {
	body, err := ParseBody(name, text)
	if err != nil {
		return Value{}, err
	}
	if found := checkPlain(body); found != nil {
		return Value{}, found.in(name)
	}
	return fromBody(Position{name, 1}, body)
}

func fromBody(at Position, body *hclsyntax.Body) (Value, error) {
	object := Value{At: at, Shape: Object}
	for _, attribute := range Attributes(body) {
		at := PositionOf(attribute.NameRange)
		evaluated, diagnostics := attribute.Expr.Value(nil)
		if diagnostics.HasErrors() {
			return Value{}, at.Errorf("%s is not a plain value (%s): put text in double quotes", attribute.Name, diagnostics[0].Summary)
		}
		value := fromCty(at, evaluated)
		items, _ := hcl.ExprList(attribute.Expr) // none unless the list is written out
		for i, item := range items {
			value.Items[i].At = PositionOf(item.Range())
		}
		object.Fields = append(object.Fields, Field{attribute.Name, value})
	}
	for _, block := range body.Blocks {
		inner, err := fromBody(PositionOf(block.TypeRange), block.Body)
		if err != nil {
			return Value{}, err
		}
		object.Fields = append(object.Fields, Field{block.Type, Nest(block.Labels, inner)})
	}
	return object, nil
}

func fromCty(at Position, value cty.Value) Value {
	v := Value{At: at}
	switch t := value.Type(); {
	case value.IsNull() || !value.IsKnown():
		v.Shape = Null
	case t.IsPrimitiveType():
		text, _ := convert.Convert(value, cty.String) // every primitive converts
		v.Text = text.AsString()
		v.Quoted = t == cty.String
	case t.IsObjectType() || t.IsMapType():
		v.Shape = Object
		for key, member := range value.Elements() {
			v.Fields = append(v.Fields, Field{key.AsString(), fromCty(at, member)})
		}
	default:
		v.Shape = List
		for _, item := range value.Elements() {
			v.Items = append(v.Items, fromCty(at, item))
		}
	}
	return v
}
