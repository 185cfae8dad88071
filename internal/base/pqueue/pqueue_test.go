package pqueue

import (
	"cmp"
	"slices"
	"testing"

	"github.com/shoenig/test/must"
	"pgregory.net/rapid"
)

func TestAgreesWithASortedList(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		model := rapid.SliceOf(rapid.Int()).Draw(t, "initial")
		queue := New(func(a, b int) bool { return a > b }, slices.Clone(model))
		queue.Reorder(cmp.Less[int])
		for _, n := range rapid.SliceOf(rapid.Int()).Draw(t, "later") {
			slices.Sort(model)
			if n%2 == 0 && len(model) > 0 {
				must.Eq(t, model[0], queue.Peek())
				queue.ReplaceFirst(n)
				model[0] = n
			} else {
				queue.Push(n)
				model = append(model, n)
			}
		}
		for _, want := range slices.Sorted(slices.Values(model)) {
			must.Eq(t, want, queue.Pop())
		}
		must.Zero(t, queue.Len())
	})
}
