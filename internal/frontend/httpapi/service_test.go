package httpapi

import (
	"slices"
	"strconv"
	"testing"

	"github.com/shoenig/test/must"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func TestAChoiceOutlastsTheLossOfOtherInstances(t *testing.T) {
	var all []*structs.ServiceRegistration
	for i := range 10 {
		all = append(all, &structs.ServiceRegistration{ID: strconv.Itoa(i)})
	}
	firsts := map[string]bool{}
	for key := range 100 {
		ranked := choose(slices.Clone(all), 99, strconv.Itoa(key))
		must.Len(t, 10, ranked)
		firsts[ranked[0].ID] = true
		rest := slices.DeleteFunc(slices.Clone(all), func(s *structs.ServiceRegistration) bool { return s == ranked[1] })
		must.Eq(t, []*structs.ServiceRegistration{ranked[0], ranked[2]}, choose(rest, 2, strconv.Itoa(key)))
	}
	must.MapLen(t, 10, firsts)
}
