package command

import (
	"bytes"
	"encoding/json"
	"fmt"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/gohcl"
	"github.com/hashicorp/hcl/v2/hclsyntax"

	"github.com/berth-scheduler/berth/internal/syntax"
)

// parse reads the file of a namespace or a node pool.
func (k scopeKind) parse(name string, text []byte, asJSON bool) (wanted scope, err error) {
	if asJSON || syntax.StartsLikeJSON(text) {
		decoder := json.NewDecoder(bytes.NewReader(text))
		decoder.DisallowUnknownFields()
		if err := decoder.Decode(&wanted); err != nil {
			return wanted, fmt.Errorf("%s: %w", name, err)
		}
		return wanted, nil
	}
	if fault := syntax.CheckHCL2(text); fault != nil {
		return wanted, fmt.Errorf("%s:%d: %s", name, fault.Line, fault.Cause)
	}
	file, problems := hclsyntax.ParseConfig(text, name, hcl.InitialPos)
	if !problems.HasErrors() {
		wanted, problems = k.decode(file.Body)
	}
	if problems.HasErrors() {
		return wanted, problems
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
	}
	problems := gohcl.DecodeBody(body, nil, &file)
	return scope{Name: file.Name, Description: file.Description, Meta: file.Meta.values()}, problems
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
