package ipam

import (
	"testing"

	"github.com/shoenig/test/must"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func TestWhoMayTakeAnAddress(t *testing.T) {
	for name, test := range map[string]struct {
		old  *structs.AddressClaim
		want bool
	}{
		"free":                          {nil, true},
		"cooling":                       {&structs.AddressClaim{Index: 1, FreeAt: 1}, true},
		"kept for the replica":          {&structs.AddressClaim{Kept: true}, true},
		"kept for another":              {&structs.AddressClaim{Index: 1, Kept: true}, false},
		"held by the predecessor":       {&structs.AddressClaim{AllocID: "predecessor", Kept: true}, true},
		"held by an earlier allocation": {&structs.AddressClaim{AllocID: "earlier", Kept: true}, false},
		"held by the predecessor, but kept for another": {&structs.AddressClaim{AllocID: "predecessor", Index: 1, Kept: true}, false},
	} {
		must.Eq(t, test.want, MayTake(test.old, &structs.AddressClaim{}, "predecessor"), must.Sprint(name))
	}
}
