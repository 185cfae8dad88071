package objectfile

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/spec/document"
	"github.com/berth-scheduler/berth/internal/spec/document/rule"
)

// Variable is the file of `var put`. Its errors never quote a value.
var Variable = Kind[api.Variable]{
	Syntax: document.HCL1, Keys: variableKeys, Otherwise: "secrets go inside items { ... }",
	Computed: []string{"CreateIndex", "CreateTime", "ModifyTime"},
}

func variableKeys(variable *api.Variable) rule.Keys {
	return rule.Keys{
		"namespace": rule.Text(&variable.Namespace), "path": rule.Text(&variable.Path),
		"modify_index": rule.Set(&variable.ModifyIndex, func(text string) (uint64, error) {
			index, err := strconv.ParseUint(text, 10, 64)
			if err != nil {
				return 0, errors.New("write a whole number")
			}
			return index, nil
		}),
		"lock": rule.Optional(&variable.Lock, func(lock *api.VariableLock) rule.Keys {
			return rule.Keys{"id": rule.Text(&lock.ID), "ttl": rule.Text(&lock.TTL), "lock_delay": rule.Text(&lock.LockDelay)}
		}),
		"items": rule.Once(func(d *rule.Decoder, key string, v document.Value) {
			items, _ := v.Members()
			for _, item := range items {
				if item.Shape == document.Null { // the secret would be lost silently
					d.Failf(item.At, "the item %q is null: give it a string, or remove it", item.Name)
				}
			}
			rule.TextMap(&variable.Items)(d, key, v)
		}),
	}
}

// FormatVariable returns HCL that Variable reads back.
func FormatVariable(variable *api.Variable) string {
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
