package feature

import (
	"testing"

	"github.com/shoenig/test/must"
)

type leaf struct {
	Old string
	New string `level:"2"`
}

type tree struct {
	Name     string
	Pointer  *leaf
	List     []leaf
	ByValue  map[string]leaf
	Nested   map[string][]*leaf
	Children []*tree
	Extra    []string `level:"2"`
	Skipped  *leaf    `msg:"-"`
}

func TestNeedsAndStripReachEveryField(t *testing.T) {
	shapes := map[string]func(leaf) *tree{
		"pointer":     func(l leaf) *tree { return &tree{Pointer: &l} },
		"list":        func(l leaf) *tree { return &tree{List: []leaf{{}, l}} },
		"map":         func(l leaf) *tree { return &tree{ByValue: map[string]leaf{"a": {}, "b": l}} },
		"map of list": func(l leaf) *tree { return &tree{Nested: map[string][]*leaf{"a": {nil, &l}}} },
		"recursive":   func(l leaf) *tree { return &tree{Children: []*tree{{Children: []*tree{{Pointer: &l}}}}} },
	}
	for name, shape := range shapes {
		t.Run(name, func(t *testing.T) {
			old, value := shape(leaf{Old: "x"}), shape(leaf{Old: "x", New: "y"})
			must.Eq(t, Need{Level: First}, Needs(old))
			must.Eq(t, Need{2, "leaf.New"}, Needs(value))
			Strip(value, 2)
			must.Eq(t, shape(leaf{Old: "x", New: "y"}), value)
			Strip(value, First)
			must.Eq(t, old, value)
		})
	}
}

func TestOnlyStoredFieldsHaveALevel(t *testing.T) {
	must.Eq(t, Need{Level: First}, Needs(&tree{Skipped: &leaf{New: "y"}}))
	must.Eq(t, Need{2, "tree.Extra"}, Needs(&tree{Extra: []string{"y"}}))
}

func TestFieldThatWasStoredButRefusedNeedsALaterLevel(t *testing.T) {
	type task struct {
		Refused int `usable:"2"`
	}
	must.Eq(t, Need{Level: First}, Needs(&task{}))
	must.Eq(t, Need{2, "task.Refused"}, Needs([]task{{}, {Refused: 1}}))
}
