package httpapi

import (
	"fmt"
	"testing"

	"github.com/hashicorp/go-bexpr/grammar"
	"github.com/shoenig/test/must"
	"pgregory.net/rapid"
)

func TestStringFiltersAgreeWithBexpr(t *testing.T) {
	type entry struct{ A, B string }
	text := rapid.StringMatching(`[x1]{0,2}`)
	var expression func(t *rapid.T, depth int) string
	expression = func(t *rapid.T, depth int) string {
		if depth > 0 {
			format := rapid.SampledFrom([]string{"%s and %s", "%s or %s", "not (%s) or %s"}).Draw(t, "operator")
			return fmt.Sprintf(format, expression(t, depth-1), expression(t, 0))
		}
		format := rapid.SampledFrom([]string{
			"%s == %q", "%s != %q", "%s contains %q", "%s not contains %q", "%[2]q in %[1]s", "%[2]q not in %[1]s", `"/%s" == 1%s`,
		}).Draw(t, "comparison")
		operand := text.Draw(t, "operand")
		if format[0] == '"' {
			operand = ""
		}
		return fmt.Sprintf(format, rapid.SampledFrom([]string{"A", "B"}).Draw(t, "field"), operand)
	}
	list := listing[entry]{forms: []func(entry) any{asStored[entry]}}
	rapid.Check(t, func(t *rapid.T) {
		filter, item := expression(t, rapid.IntRange(0, 2).Draw(t, "depth")), entry{text.Draw(t, "A"), text.Draw(t, "B")}
		tree, err := grammar.Parse("", []byte(filter))
		must.NoError(t, err)
		general, err := list.generalFilter(filter)
		must.NoError(t, err)
		want, err := general(item)
		must.NoError(t, err)
		got, err := list.stringFilter(tree, item)(item)
		must.NoError(t, err)
		must.Eq(t, want, got, must.Sprint(filter))
	})
}
