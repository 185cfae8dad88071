package access

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/gohcl"
	"github.com/hashicorp/hcl/v2/hclsyntax"

	"github.com/berth-scheduler/berth/internal/spec/document"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// parse reads the file of a namespace or a node pool.
func (k scopeKind) parse(name string, text []byte, asJSON bool) (wanted scope, err error) {
	if asJSON || document.StartsLikeJSON(text) {
		return parseScopeJSON(name, text)
	}
	if fault := document.CheckHCL2(text); fault != nil {
		return wanted, fmt.Errorf("%s:%d: %s", name, fault.Line, fault.Cause)
	}
	file, problems := hclsyntax.ParseConfig(text, name, hcl.InitialPos)
	if problems.HasErrors() {
		return wanted, problems
	}
	if fault := document.CheckPlain(file.Body.(*hclsyntax.Body)); fault != nil {
		return wanted, fmt.Errorf("%s:%d: %s", name, fault.Line, fault.Cause)
	}
	wanted, problems = k.decode(file.Body)
	if problems.HasErrors() {
		return wanted, problems
	}
	return wanted, nil
}

func parseScopeJSON(name string, text []byte) (wanted scope, err error) {
	if fault := document.CheckJSON(text); fault != nil {
		return wanted, fmt.Errorf("%s:%d: %s", name, fault.Line, fault.Cause)
	}
	lineAt := func(offset int64) int { return 1 + bytes.Count(text[:max(offset-1, 0)], []byte("\n")) }
	// A decoder would pass over whatever follows the first value.
	if wrong, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(text, new(json.RawMessage))); ok {
		return wanted, fmt.Errorf("%s:%d: this is not valid JSON: %w", name, lineAt(wrong.Offset), wrong)
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	err = decoder.Decode(&wanted)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return wanted, fmt.Errorf("%s:%d: %s cannot be this %s", name, lineAt(wrong.Offset), cmp.Or(wrong.Field, "the file"), wrong.Value)
	} else if err != nil {
		return wanted, fmt.Errorf("%s: %w", name, err)
	}
	return wanted, nil
}

type metaBlock struct {
	Values map[string]string `hcl:",remain"`
}

func (m *metaBlock) values() map[string]string {
	if m == nil {
		return nil
	}
	return m.Values
}

func decodeNamespace(body hcl.Body) (scope, hcl.Diagnostics) {
	var file struct {
		Name        string     `hcl:"name"`
		Description string     `hcl:"description,optional"`
		Meta        *metaBlock `hcl:"meta,block"`

		Capabilities *structs.NamespaceCapabilities          `hcl:"capabilities,block"`
		Pools        *structs.NamespaceNodePoolConfiguration `hcl:"node_pool_config,block"`
	}
	problems := gohcl.DecodeBody(body, nil, &file)
	return scope{
		Name: file.Name, Description: file.Description, Meta: file.Meta.values(),
		Capabilities: file.Capabilities, NodePoolConfiguration: file.Pools,
	}, problems
}

func decodeNodePool(body hcl.Body) (scope, hcl.Diagnostics) {
	var file struct {
		Pool struct {
			Name        string     `hcl:"name,label"`
			Description string     `hcl:"description,optional"`
			Meta        *metaBlock `hcl:"meta,block"`
		} `hcl:"node_pool,block"`
	}
	problems := gohcl.DecodeBody(body, nil, &file)
	return scope{Name: file.Pool.Name, Description: file.Pool.Description, Meta: file.Pool.Meta.values()}, problems
}
