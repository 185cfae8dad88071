// Package varspec reads and writes Nomad's variable specification files. Its
// errors never quote a value.
package varspec

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/hcl/hcl/ast"
	"github.com/hashicorp/hcl/hcl/parser"
	hclstrconv "github.com/hashicorp/hcl/hcl/strconv"
	"github.com/hashicorp/hcl/hcl/token"

	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/base/suggest"
	"github.com/berth-scheduler/berth/internal/spec/document"
)

// Parse reads a specification, as from textfile. It is JSON if it starts with a
// brace. Otherwise it is HCL of the first version, in which ${...} is plain text.
func Parse(filename string, text []byte) (*api.Variable, error) {
	check, parse := document.CheckHCL1, parseHCL
	if document.StartsLikeJSON(text) {
		check = document.CheckJSON
		parse = parseJSON
	}
	if fault := check(text); fault != nil {
		return nil, fmt.Errorf("%s:%d: %s", filename, fault.Line, fault.Cause)
	}
	variable := &api.Variable{}
	if problem := parse(text, variable); problem != nil {
		return nil, fmt.Errorf("%s:%d: %s", filename, problem.line, problem.message)
	}
	return variable, nil
}

type problem struct {
	line    int
	message string
}

func problemAt(node ast.Node, format string, args ...any) *problem {
	return &problem{node.Pos().Line, fmt.Sprintf(format, args...)}
}

func parseJSON(text []byte, into *api.Variable) *problem {
	at := func(offset int64, message string) *problem {
		return &problem{1 + bytes.Count(text[:min(offset, int64(len(text)))], []byte("\n")), message}
	}
	if wrong, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(text, new(json.RawMessage))); ok {
		return at(wrong.Offset, "this is not JSON: look for a missing quote, comma or brace, or one too many")
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(into)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return at(wrong.Offset, "a value has the wrong type: Items is an object of strings, and the indexes and times are numbers")
	}
	if err != nil {
		return at(0, strings.TrimPrefix(err.Error(), "json: ")+`: secrets go inside {"Items": {...}}`)
	}
	decoder = json.NewDecoder(bytes.NewReader(text))
	if slip := findSlip(decoder, "", ""); slip != "" {
		return at(decoder.InputOffset(), slip)
	}
	return nil
}

// findSlip reads the valid value of key, within parent. It stops at what encoding/json
// lets pass: a repeated key, and a null item, which would be stored as an empty secret.
func findSlip(decoder *json.Decoder, parent, key string) string {
	open, _ := decoder.Token()
	if open == nil && strings.EqualFold(parent, "Items") {
		return fmt.Sprintf("the item %q is null: give it a string, or remove it", key)
	}
	if _, nested := open.(json.Delim); !nested {
		return ""
	}
	seen := map[string]bool{}
	for decoder.More() {
		var member string
		if open == json.Delim('{') {
			name, _ := decoder.Token()
			member, _ = name.(string)
			if seen[member] {
				return fmt.Sprintf("%q is set twice: remove one", member)
			}
			seen[member] = true
		}
		if slip := findSlip(decoder, key, member); slip != "" {
			return slip
		}
	}
	_, _ = decoder.Token() // the closing bracket
	return ""
}

func parseHCL(text []byte, into *api.Variable) *problem {
	file, err := parser.Parse(text)
	if err != nil {
		line := 1 + bytes.Count(bytes.TrimSpace(text), []byte("\n"))
		if located, ok := errors.AsType[*parser.PosError](err); ok {
			line = located.Pos.Line
		}
		return &problem{line, `this is not HCL: write key = "value" with straight quotes, and close each brace`}
	}
	return eachSetting(file.Node.(*ast.ObjectList), func(key string, item *ast.ObjectItem) *problem {
		var failure *problem
		switch key {
		case "namespace":
			into.Namespace, failure = textOf(key, item)
		case "path":
			into.Path, failure = textOf(key, item)
		case "modify_index":
			index, _ := textOf(key, item)
			into.ModifyIndex, err = strconv.ParseUint(index, 10, 64)
			if err != nil {
				failure = problemAt(item, "modify_index must be a whole number")
			}
		case "create_index", "create_time", "modify_time": // the server sets them
		case "items":
			into.Items, failure = itemsOf(item)
		default:
			remedy := ": secrets go inside items { ... }"
			if meant := suggest.Closest(key, []string{"namespace", "path", "modify_index", "items"}); meant != "" {
				remedy = fmt.Sprintf("; did you mean %q?", meant)
			}
			failure = problemAt(item, "unknown key %q%s", key, remedy)
		}
		return failure
	})
}

func eachSetting(list *ast.ObjectList, read func(key string, item *ast.ObjectItem) *problem) *problem {
	seen := map[string]bool{}
	for _, item := range list.Items {
		key, _ := unquote(item.Keys[0].Token)
		switch {
		case len(item.Keys) > 1:
			return problemAt(item, "%s takes no label", key)
		case seen[key]:
			return problemAt(item, "%s is set twice: remove one", key)
		}
		seen[key] = true
		if failure := read(key, item); failure != nil {
			return failure
		}
	}
	return nil
}

func itemsOf(block *ast.ObjectItem) (map[string]string, *problem) {
	object, ok := block.Val.(*ast.ObjectType)
	if !ok {
		return nil, problemAt(block, `items must be a block: write items { key = "value" }`)
	}
	items := map[string]string{}
	return items, eachSetting(object.List, func(key string, item *ast.ObjectItem) (failure *problem) {
		items[key], failure = textOf(key, item)
		return failure
	})
}

func textOf(key string, item *ast.ObjectItem) (string, *problem) {
	if literal, ok := item.Val.(*ast.LiteralType); ok {
		if text, ok := unquote(literal.Token); ok {
			return text, nil
		}
	}
	return "", problemAt(item, "the value of %s must be a string", key)
}

// unquote keeps a number as it is written.
func unquote(t token.Token) (string, bool) {
	switch t.Type {
	case token.HEREDOC:
		text, ok := t.Value().(string)
		return text, ok
	case token.STRING:
		text, err := hclstrconv.Unquote(t.Text)
		return text, err == nil
	}
	return t.Text, true
}

// FormatHCL returns a specification that Parse reads back.
func FormatHCL(variable *api.Variable) string {
	var b strings.Builder
	fmt.Fprintf(&b, "namespace    = %s\npath         = %s\n", quote(variable.Namespace), quote(variable.Path))
	fmt.Fprintf(&b, "modify_index = %d # a put succeeds only while this is the variable's index\n\nitems {\n", variable.ModifyIndex)
	for _, key := range slices.Sorted(maps.Keys(variable.Items)) {
		fmt.Fprintf(&b, "  %s = %s\n", quote(key), quote(variable.Items[key]))
	}
	return b.String() + "}\n"
}

// quote hides ${ from the parser, which reads no escapes until the closing brace.
// It also refuses a bare U+FFFD.
func quote(text string) string {
	return strings.NewReplacer("${", `\u0024{`, "\uFFFD", `\ufffd`).Replace(strconv.Quote(text))
}
