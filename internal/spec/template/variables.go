package template

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"
)

// variableMeta is all of a variable but its items.
type variableMeta struct {
	Namespace, Path          string
	CreateIndex, ModifyIndex uint64
	CreateTime, ModifyTime   unixNanos
}

func (m variableMeta) String() string { return m.Path }

type unixNanos int64

func (n unixNanos) Time() time.Time { return time.Unix(0, int64(n)) }
func (n unixNanos) String() string  { return n.Time().String() }

type variable struct {
	variableMeta
	Items items
}

func (v *variable) Metadata() variableMeta { return v.variableMeta }

// items is what nomadVar returns.
type items map[string]item

// item prints as its value.
type item struct {
	Key, Value string
	parent     *variable
}

func (i item) String() string               { return i.Value }
func (i item) MarshalJSON() ([]byte, error) { return json.Marshal(i.Value) }
func (i item) MarshalText() ([]byte, error) { return []byte(i.Value), nil }
func (i item) Parent() *variable            { return i.parent }

func (i item) Metadata() variableMeta {
	if i.parent == nil {
		return variableMeta{}
	}
	return i.parent.variableMeta
}

func (all items) Keys() []string { return slices.Sorted(maps.Keys(all)) }

func (all items) Values() (values []string) {
	for _, key := range all.Keys() {
		values = append(values, all[key].Value)
	}
	return values
}

func (all items) Tuples() (tuples []struct{ K, V string }) {
	for _, key := range all.Keys() {
		tuples = append(tuples, struct{ K, V string }{key, all[key].Value})
	}
	return tuples
}

func (all items) ItemsMap() map[string]any {
	plain := make(map[string]any, len(all))
	for key, item := range all {
		plain[key] = item.Value
	}
	return plain
}

func (all items) Parent() *variable      { return all.anyItem().parent }
func (all items) Metadata() variableMeta { return all.anyItem().Metadata() }

func (all items) anyItem() item {
	for _, item := range all {
		return item
	}
	return item{}
}

// splitPath reads PATH[@NAMESPACE[.REGION]]. A cluster has one region.
func splitPath(text string) (path, namespace string) {
	path, place, _ := strings.Cut(strings.TrimSpace(text), "@")
	namespace, _, _ = strings.Cut(place, ".")
	return strings.TrimLeft(path, "/"), namespace
}

func (r *rendering) readVariable(text string) (items, outcome) {
	path, namespace := splitPath(text)
	path = strings.TrimRight(path, "/")
	if path == "" {
		return nil, notFound
	}
	var answer struct {
		variableMeta
		Items map[string]string
	}
	query := Query{Path: "var/" + (&url.URL{Path: path}).EscapedPath(), Namespace: namespace}
	result := get(r, fmt.Sprintf("variable %q", text), query, &answer)
	read := &variable{variableMeta: answer.variableMeta, Items: items{}}
	for key, value := range answer.Items {
		read.Items[key] = item{Key: key, Value: value, parent: read}
		r.secrets[value] = true
	}
	return read.Items, result
}

func (r *rendering) nomadVar(path string) items {
	read, result := r.readVariable(path)
	if result == notFound && path != "" {
		r.waitFor("variable %q", path)
	}
	return read
}

func (r *rendering) nomadVarExists(path string) bool {
	_, result := r.readVariable(path)
	return result == found
}

func (r *rendering) listVariables(args []string) (list []variableMeta, result outcome) {
	prefix, namespace := splitPath(strings.Join(args, ""))
	query := Query{Path: "vars", Namespace: namespace, Params: url.Values{"prefix": {prefix}}.Encode()}
	result = get(r, fmt.Sprintf("the list of variables under %q", prefix), query, &list)
	return list, result
}

func (r *rendering) nomadVarList(prefix ...string) []variableMeta {
	list, _ := r.listVariables(prefix)
	return list
}

// nomadVarListSafe waits rather than list nothing.
func (r *rendering) nomadVarListSafe(prefix ...string) []variableMeta {
	list, result := r.listVariables(prefix)
	if len(list) == 0 && result != unknown {
		r.waitFor("any variable under %q", strings.Join(prefix, ""))
	}
	return list
}
