package config

import (
	"errors"
	"strings"

	"github.com/hashicorp/hcl/hcl/ast"
	"github.com/hashicorp/hcl/hcl/parser"
	hclstrconv "github.com/hashicorp/hcl/hcl/strconv"
	"github.com/hashicorp/hcl/hcl/token"

	"github.com/berth-scheduler/berth/internal/spec/document"
)

// parseHCL reads version 1 of HCL, in which Nomad's agent files are written.
func parseHCL(path string, text []byte) (value, error) {
	if fault := document.CheckHCL1(text); fault != nil {
		return value{}, origin{path, fault.Line}.errorf("%s", fault.Cause)
	}
	file, err := parser.Parse(text)
	if err != nil {
		at := origin{path, 0}
		if wrong, ok := errors.AsType[*parser.PosError](err); ok {
			at.line = wrong.Pos.Line
			err = wrong.Err
		}
		if strings.Contains(err.Error(), "IDENT") {
			return value{}, at.errorf("this is not valid HCL (%w): put text in double quotes", err)
		}
		return value{}, at.errorf("this is not valid HCL: %w", err)
	}
	return fromHCL(origin{path, 1}, file.Node)
}

func fromHCL(at origin, node ast.Node) (value, error) {
	switch node := node.(type) {
	case *ast.LiteralType:
		at.line = node.Token.Pos.Line
		text, err := tokenText(at, node.Token)
		return value{at: at, text: text}, err
	case *ast.ListType:
		result := value{at: at, shape: list}
		for _, element := range node.List {
			item, err := fromHCL(at, element)
			if err != nil {
				return value{}, err
			}
			result.items = append(result.items, item)
		}
		return result, nil
	case *ast.ObjectType:
		return fromHCL(at, node.List)
	case *ast.ObjectList:
		result := value{at: at, shape: object}
		for _, item := range node.Items {
			entry, err := fromHCLItem(origin{at.source, item.Pos().Line}, item)
			if err != nil {
				return value{}, err
			}
			result.fields = append(result.fields, entry)
		}
		return result, nil
	}
	return value{}, at.errorf("a value is missing")
}

func fromHCLItem(at origin, item *ast.ObjectItem) (field, error) {
	names := make([]string, len(item.Keys))
	for i, key := range item.Keys {
		var err error
		names[i], err = tokenText(at, key.Token)
		if err != nil {
			return field{}, err
		}
	}
	inner, err := fromHCL(at, item.Val)
	return field{names[0], nest(names[1:], inner)}, err
}

func tokenText(at origin, t token.Token) (string, error) {
	switch t.Type {
	case token.STRING:
		text, err := hclstrconv.Unquote(t.Text)
		if err != nil {
			return "", at.errorf("%s is not a valid string: write a backslash as two", t.Text)
		}
		return text, nil
	case token.HEREDOC:
		text, _ := t.Value().(string)
		return text, nil
	}
	return t.Text, nil
}
