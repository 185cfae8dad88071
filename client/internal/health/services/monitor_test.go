package services

import (
	"testing"
	"time"

	"github.com/shoenig/test"
	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/client/internal/health/check"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func TestCheckRestart(t *testing.T) {
	// One result a second: passing, warning, critical or an early failure. The first two are within the grace.
	statuses := map[rune]string{'p': structs.ServicePassing, 'w': structs.ServiceWarning, 'c': structs.ServiceCritical, 'e': structs.ServiceCritical}
	for _, c := range []struct {
		results        string
		ignoreWarnings bool
		restartsAt     int
	}{{"cccc", false, 3}, {"cccpcc", false, 5}, {"ccceec", false, 5}, {"ppww", false, 3}, {"ppwwcc", true, 5}} {
		up := time.Unix(1000, 0)
		policy := &structs.CheckRestart{Limit: 2, Grace: new(2 * time.Second), IgnoreWarnings: c.ignoreWarnings}
		m := &monitor{spec: &check.Spec{ServiceCheck: structs.ServiceCheck{CheckRestart: policy}}, since: up}
		for i, letter := range c.results {
			result := check.Result{Status: statuses[letter], Early: letter == 'e', At: up.Add(time.Duration(i) * time.Second)}
			m.Add(m.spec, result)
			test.Eq(t, i == c.restartsAt, m.strike(result, up), test.Sprint(c, " at ", i))
		}
	}
}

func TestOnUpdate(t *testing.T) {
	for onUpdate, want := range map[string][2]bool{"require_healthy": {false, false}, "ignore_warnings": {true, false}, "ignore": {true, true}} {
		for i, status := range []string{structs.ServiceWarning, structs.ServiceCritical} {
			m := &monitor{spec: &check.Spec{ServiceCheck: structs.ServiceCheck{OnUpdate: onUpdate}}, State: check.State{Status: status}}
			test.Eq(t, want[i], m.fault("web") == "", test.Sprint(onUpdate, " ", status))
		}
	}
}

func TestAnOutboxKeepsWhatChangesDuringACall(t *testing.T) {
	box := newOutbox[string](make(chan struct{}, 1))
	box.post("a", "first")
	box.post("b", "only")
	sent := box.Due(10)
	box.post("a", "second")
	box.Acknowledge(sent)
	must.Eq(t, map[string]*string{"a": new("second")}, box.Due(10))

	sent = box.Due(10)
	box.retire("b")
	box.repeat()
	box.Acknowledge(sent)
	must.Eq(t, map[string]*string{"a": new("second")}, box.Due(10))
}
