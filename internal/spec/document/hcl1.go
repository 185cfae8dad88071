package document

import (
	"bytes"
	"errors"
	"strings"

	"github.com/hashicorp/hcl/hcl/ast"
	"github.com/hashicorp/hcl/hcl/parser"
	hclstrconv "github.com/hashicorp/hcl/hcl/strconv"
	"github.com/hashicorp/hcl/hcl/token"
)

func parseHCL1(name string, text []byte) (Value, error) {
	if found := checkHCL1(text); found != nil {
		return Value{}, found.in(name)
	}
	file, err := parser.Parse(text)
	if err == nil {
		return fromHCL1(Position{name, 1}, file.Node)
	}
	at := Position{name, 1 + bytes.Count(bytes.TrimSpace(text), []byte("\n"))}
	if wrong, ok := errors.AsType[*parser.PosError](err); ok {
		at.Line = wrong.Pos.Line
		err = wrong.Err
	}
	const remedy = "put text in double quotes, write key = value, and close each bracket"
	// A message of the parser's that repeats the file's text has it in quotes, or after a position.
	if strings.ContainsAny(err.Error(), `'"0123456789`) {
		return Value{}, at.Errorf("this is not valid HCL: %s", remedy)
	}
	return Value{}, at.Errorf("this is not valid HCL (%v): %s", err, remedy)
}

func fromHCL1(at Position, node ast.Node) (Value, error) {
	switch node := node.(type) {
	case *ast.LiteralType:
		at.Line = node.Token.Pos.Line
		text, err := tokenText(at, node.Token)
		return Value{At: at, Text: text, Quoted: node.Token.Type == token.STRING}, err
	case *ast.ListType:
		result := Value{At: at, Shape: List}
		for _, element := range node.List {
			item, err := fromHCL1(at, element)
			if err != nil {
				return Value{}, err
			}
			result.Items = append(result.Items, item)
		}
		return result, nil
	case *ast.ObjectType:
		return fromHCL1(at, node.List)
	case *ast.ObjectList:
		result := Value{At: at, Shape: Object}
		for _, item := range node.Items {
			entry, err := fromHCL1Item(Position{at.Source, item.Pos().Line}, item)
			if err != nil {
				return Value{}, err
			}
			result.Fields = append(result.Fields, entry)
		}
		return result, nil
	}
	return Value{}, at.Errorf("a value is missing")
}

func fromHCL1Item(at Position, item *ast.ObjectItem) (Field, error) {
	names := make([]string, len(item.Keys))
	for i, key := range item.Keys {
		var err error
		names[i], err = tokenText(at, key.Token)
		if err != nil {
			return Field{}, err
		}
	}
	inner, err := fromHCL1(at, item.Val)
	return Field{names[0], Nest(names[1:], inner)}, err
}

func tokenText(at Position, t token.Token) (string, error) {
	switch t.Type {
	case token.STRING:
		text, err := hclstrconv.Unquote(t.Text)
		if err != nil {
			return "", at.Errorf("this is not a valid string: write a backslash as two")
		}
		return text, nil
	case token.HEREDOC:
		text, _ := t.Value().(string)
		return text, nil
	}
	return t.Text, nil
}
