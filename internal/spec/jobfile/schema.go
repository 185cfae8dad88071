package jobfile

import (
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/berth-scheduler/berth/internal/spec/document"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// schema is what a block may hold, by the hcl tags of its type.
type schema struct {
	label  []int // the index of the field that takes the block's label, if it has one
	attrs  map[string]reflect.StructField
	blocks map[string]reflect.StructField
}

// grammar is the schema of every block, and for each name the blocks that may hold it.
type grammar struct {
	schemas map[reflect.Type]*schema
	homes   map[string][]string
}

var jobGrammar = sync.OnceValue(func() *grammar {
	g := &grammar{schemas: map[reflect.Type]*schema{}, homes: map[string][]string{}}
	g.add("job", reflect.TypeFor[structs.Job]())
	return g
})

func (g *grammar) add(kind string, t reflect.Type) {
	s := &schema{attrs: map[string]reflect.StructField{}, blocks: map[string]reflect.StructField{}}
	g.schemas[t] = s
	for field := range t.Fields() {
		name, option, _ := strings.Cut(field.Tag.Get("hcl"), ",")
		switch {
		case name == "":
			continue
		case option == "label":
			s.label = field.Index
			continue
		case option == "block":
			s.blocks[name] = field
			if inner := innermost(field.Type); inner.Kind() == reflect.Struct {
				g.add(name, inner)
			}
		default:
			s.attrs[name] = field
		}
		if !slices.Contains(g.homes[name], kind) {
			g.homes[name] = append(g.homes[name], kind)
		}
	}
}

func innermost(t reflect.Type) reflect.Type {
	for t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice || t.Kind() == reflect.Map {
		t = t.Elem()
	}
	return t
}

// advice ends the message about a name that the block does not have.
func (s *schema) advice(name string) string {
	names := slices.Concat(slices.Sorted(maps.Keys(s.attrs)), slices.Sorted(maps.Keys(s.blocks)))
	homes := jobGrammar().homes[name]
	const fewHomes, fewNames = 4, 10
	var otherwise string
	if len(names) > 0 && len(names) <= fewNames {
		otherwise = ": it takes " + strings.Join(names, ", ")
	}
	if len(homes) > 0 && len(homes) <= fewHomes {
		otherwise = ": it belongs in the " + strings.Join(homes, " or ") + " block"
	}
	return document.DidYouMean(name, names, otherwise)
}
