package dns

import (
	"context"
	"fmt"
	"slices"
	"testing"

	"github.com/shoenig/test"
	"github.com/shoenig/test/must"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func instances(count int) (all []*structs.ServiceRegistration) {
	for i := range count {
		all = append(all, &structs.ServiceRegistration{Address: fmt.Sprintf("10.0.%d.%d", i/200, i%200), Port: 80})
	}
	return all
}

func TestAnAnswerCostsWhatItHolds(t *testing.T) {
	for _, text := range []string{"A web.service.berth", "AAAA web.service.berth", "SRV web.service.berth", "A blue.web.service.berth"} {
		cost := func(count int) float64 {
			all, query := instances(count), question(text)
			s := &Server{lookup: func(context.Context, string, string) (structs.KnownService, error) {
				return structs.KnownService{Instances: all}, nil
			}}
			return testing.AllocsPerRun(20, func() { s.respond(t.Context(), query, origin{network: "udp"}) })
		}
		test.LessEq(t, cost(300)+5, cost(10_000), test.Sprint(text))
	}
}

func TestAnAnswerFollowsEachChange(t *testing.T) {
	all := instances(1)
	s := &Server{lookup: func(context.Context, string, string) (structs.KnownService, error) {
		return structs.KnownService{Instances: all}, nil
	}}
	ask := func() string {
		return fmt.Sprint(s.respond(t.Context(), question("A web.service.berth"), origin{}).Answer)
	}
	must.StrContains(t, ask(), "10.0.0.0")
	all = instances(2)[1:]
	must.StrContains(t, ask(), "10.0.0.1")
	all = nil
	must.Eq(t, "[]", ask())
}

func TestShuffledYieldsEveryOrder(t *testing.T) {
	orders := map[string]bool{}
	for range 2000 {
		order := slices.Collect(shuffled([]byte("abcd")))
		orders[string(order)] = true
		slices.Sort(order)
		must.Eq(t, "abcd", string(order))
	}
	must.MapLen(t, 24, orders)
}
