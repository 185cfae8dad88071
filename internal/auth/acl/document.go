package acl

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/hashicorp/hcl/hcl/ast"
	"github.com/hashicorp/hcl/hcl/parser"
	"github.com/hashicorp/hcl/hcl/strconv"
	"github.com/hashicorp/hcl/hcl/token"

	"github.com/berth-scheduler/berth/internal/spec/document"
)

// entry is a key with its value, alike for HCL and JSON. The label of an HCL
// block is a key inside that block, as it is in JSON.
type entry struct {
	key   string
	line  int
	shape shape
	text  string
	inner []entry // of a block or a list
}

type shape uint8

const (
	otherShape shape = iota
	textShape
	listShape
	blockShape
)

func (e entry) problem(format string, args ...any) error {
	return fmt.Errorf("line %d: %s", e.line, fmt.Sprintf(format, args...))
}

// readDocument reads HCL of the first version, as Nomad does for policies, or JSON.
func readDocument(source string) (entry, error) {
	if strings.HasPrefix(strings.TrimSpace(source), "{") {
		return readJSON(source)
	}
	if fault := document.CheckHCL1([]byte(source)); fault != nil {
		return entry{}, entry{line: fault.Line}.problem("%s", fault.Cause)
	}
	file, err := parser.Parse([]byte(source))
	if located, ok := errors.AsType[*parser.PosError](err); ok {
		return entry{}, entry{line: located.Pos.Line}.problem("%v", located.Err)
	} else if err != nil {
		return entry{}, fmt.Errorf("line %d: %w", strings.Count(strings.TrimSpace(source), "\n")+1, err)
	}
	return fromHCL(file.Node, 1), nil
}

func fromHCL(node ast.Node, line int) entry {
	e := entry{line: line}
	switch node := node.(type) {
	case *ast.ObjectType:
		return fromHCL(node.List, line)
	case *ast.ObjectList:
		e.shape = blockShape
		for _, item := range node.Items {
			e.inner = append(e.inner, fromHCLItem(item.Keys, item.Val))
		}
	case *ast.ListType:
		e.shape = listShape
		for _, item := range node.List {
			e.inner = append(e.inner, fromHCL(item, item.Pos().Line))
		}
	case *ast.LiteralType:
		if node.Token.Type == token.STRING {
			e.shape, e.text = textShape, unquote(node.Token)
		}
	}
	return e
}

func fromHCLItem(keys []*ast.ObjectKey, value ast.Node) entry {
	e := entry{line: keys[0].Pos().Line, shape: blockShape}
	if len(keys) > 1 {
		e.inner = []entry{fromHCLItem(keys[1:], value)}
	} else {
		e = fromHCL(value, e.line)
	}
	e.key = unquote(keys[0].Token)
	return e
}

func unquote(t token.Token) string {
	if text, err := strconv.Unquote(t.Text); err == nil {
		return text
	}
	return t.Text
}

type jsonReader struct {
	*json.Decoder
	source string
	// line is that of the offset counted.
	line    int
	counted int64
}

func readJSON(source string) (entry, error) {
	reader := &jsonReader{Decoder: json.NewDecoder(strings.NewReader(source)), source: source, line: 1}
	if wrong, ok := errors.AsType[*json.SyntaxError](json.Unmarshal([]byte(source), new(json.RawMessage))); ok {
		return entry{}, entry{line: reader.lineAt(wrong.Offset)}.problem("this is not JSON: %v", wrong)
	}
	return reader.value()
}

func (r *jsonReader) lineAt(offset int64) int {
	r.line += strings.Count(r.source[r.counted:offset], "\n")
	r.counted = offset
	return r.line
}

func (r *jsonReader) value() (entry, error) {
	first, err := r.Token()
	e := entry{line: r.lineAt(r.InputOffset())}
	switch first {
	case json.Delim('{'):
		e.shape = blockShape
	case json.Delim('['):
		e.shape = listShape
	default:
		if text, ok := first.(string); ok {
			e.shape, e.text = textShape, text
		}
		return e, err
	}
	for r.More() {
		var key entry
		if e.shape == blockShape {
			key, err = r.value()
			if err != nil {
				return e, err
			}
		}
		inner, err := r.value()
		if err != nil {
			return e, err
		}
		inner.key = key.text
		e.inner = append(e.inner, inner)
	}
	_, err = r.Token()
	return e, err
}

// members returns the keys of a block, which may be written as a list of blocks.
func (e entry) members() ([]entry, error) {
	if e.shape == blockShape {
		return e.inner, nil
	}
	var members []entry
	for _, part := range e.inner {
		if part.shape != blockShape {
			return nil, e.problem("%s must be a block", e.key)
		}
		members = append(members, part.inner...)
	}
	if e.shape != listShape {
		return nil, e.problem("%s must be a block", e.key)
	}
	return members, nil
}
