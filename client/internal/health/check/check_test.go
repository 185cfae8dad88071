package check

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shoenig/test"
	"github.com/shoenig/test/must"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func TestThresholds(t *testing.T) {
	// A letter for each result and status: passing, warning, critical, an early failure, or undecided.
	statuses := map[rune]string{'p': structs.ServicePassing, 'w': structs.ServiceWarning, 'c': structs.ServiceCritical, 'e': structs.ServiceCritical}
	for _, c := range []struct {
		block         structs.ServiceCheck
		resumed       bool
		results, want string
	}{
		{results: "eepcwp", want: "--pcwp"},
		{block: structs.ServiceCheck{SuccessBeforePassing: 2}, results: "pcppcp", want: "-ccpcc"},
		{block: structs.ServiceCheck{FailuresBeforeCritical: 3}, results: "cpccpccc", want: "-ppppppc"},
		{block: structs.ServiceCheck{FailuresBeforeCritical: 3, FailuresBeforeWarning: 1}, results: "cpcccp", want: "-pwwcp"},
		{block: structs.ServiceCheck{InitialStatus: structs.ServicePassing}, results: "eec", want: "ppc"},
		{block: structs.ServiceCheck{SuccessBeforePassing: 5}, resumed: true, results: "ppcp", want: "ppcc"},
	} {
		spec := &Spec{ServiceCheck: c.block}
		state := NewState(spec, c.resumed)
		var got strings.Builder
		for _, letter := range c.results {
			state.Add(spec, Result{Status: statuses[letter], Early: letter == 'e'})
			got.WriteByte((state.Status + "-")[0])
		}
		test.Eq(t, c.want, got.String(), test.Sprint(c.results))
	}
}

func TestProbesComeEarlyOnlyUntilTheFirstSuccess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 25*time.Second)
		defer cancel()
		began, seen := time.Now(), []string{}
		probe := func(context.Context) Result {
			if since := time.Since(began); since > 200*time.Millisecond && since < 5*time.Second {
				return Result{Status: structs.ServicePassing}
			}
			return Result{Status: structs.ServiceCritical}
		}
		run(ctx, &Spec{ServiceCheck: structs.ServiceCheck{Interval: 10 * time.Second, Timeout: time.Second}}, probe,
			func(r Result) { seen = append(seen, fmt.Sprint(r.At.Sub(began), " ", r.Early)) })
		must.Eq(t, []string{"0s false", "100ms true", "250ms true", "10s false", "20s false"}, seen)
	})
}
