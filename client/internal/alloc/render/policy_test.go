package render

import (
	"testing"
	"time"

	"github.com/shoenig/test/must"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func TestTheNodeGivesAndBoundsAWait(t *testing.T) {
	from := func(least time.Duration) *structs.Template {
		return &structs.Template{Wait: &structs.WaitConfig{Min: &least}}
	}
	must.Eq(t, Wait{}, Policy{}.waitFor(&structs.Template{}))
	must.Eq(t, Wait{2, 8}, Policy{}.waitFor(from(2)))
	policy := Policy{Wait: Wait{Min: 1}, Bounds: Wait{5, 30}}
	must.Eq(t, Wait{1, 4}, policy.waitFor(&structs.Template{}))
	must.Eq(t, Wait{5, 5}, policy.waitFor(from(1)))
	must.Eq(t, Wait{10, 30}, policy.waitFor(from(10)))
	must.Eq(t, Wait{30, 30}, policy.waitFor(from(40)))
}
