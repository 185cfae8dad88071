package match

import (
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/base/pattern"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func FuzzOperands(f *testing.F) {
	f.Add("1.2.3-rc.1+b", ">= 1.2.3-beta, != 2.0.0")
	f.Add("1.2.3.4", "~> 1.2, < 99999999999999999999")
	f.Add("a, b,c", "c,a")
	f.Add("NaN", "1e999")
	f.Add("aB\n", `()()()()()(?i)^(?P<n>a|(c*?)){1,2}([^\d])+(?m:$)`)
	f.Fuzz(func(t *testing.T, left, right string) {
		if strings.HasPrefix(right, "${") {
			right = " " + right
		}
		node := &structs.Node{Meta: map[string]string{"left": left, "right": right}}
		holds := func(operator string) bool {
			literal := Compile("${meta.left}", operator, right).Holds(node)
			must.Eq(t, literal, Compile("${meta.left}", operator, "${meta.right}").Holds(node), must.Sprint(operator))
			return literal
		}
		must.NotEq(t, holds("="), holds("!="))
		must.NotEq(t, holds("<"), holds(">="))
		must.NotEq(t, holds(">"), holds("<="))
		must.True(t, !holds(structs.ConstraintSetContainsAll) || holds(structs.ConstraintSetContainsAny))
		must.True(t, against(structs.ConstraintSetContainsAll, right)(left+","+right))
		compiled, err := pattern.Compile(right)
		must.Eq(t, err == nil && compiled.MatchString(left), holds(structs.ConstraintRegex))
		holds(structs.ConstraintVersion)
		holds(structs.ConstraintSemver)
	})
}

func TestLongOperandsStayCheap(t *testing.T) {
	must.False(t, against(structs.ConstraintRegex, strings.Repeat("(a?)", 30_000))("a"))
	must.Zero(t, shared(strings.Repeat("a,", 500_000)+"a", strings.Repeat("b,", 500_000)))
}
