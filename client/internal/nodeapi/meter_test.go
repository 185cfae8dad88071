package nodeapi

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/client/internal/alloc/runner"
	"github.com/berth-scheduler/berth/client/internal/driver"
)

// burner is a driver whose one process has used what it is told.
type burner struct {
	driver.Driver
	used func() time.Duration
}

func (b *burner) Usage(context.Context, string) (map[int]driver.Usage, error) {
	return map[int]driver.Usage{1: {User: b.used()}}, nil
}

func TestOnlyTheFirstLookAtABusyTaskWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, start := newMeter(), time.Now()
		task := &burner{used: func() time.Duration { return 0 }}
		look := func(after, wait time.Duration, percent float64) {
			t.Helper()
			time.Sleep(after)
			asked := time.Now()
			spans, err := m.measure(t.Context(), map[string]runner.TaskRun{"t": {Driver: task, ID: "run"}})
			must.NoError(t, err)
			must.Eq(t, wait, time.Since(asked))
			must.Eq(t, percent, usageBetween(spans["t"].before, spans["t"].after, 1000).ResourceUsage.CPU.Percent)
		}
		look(0, 0, 0)
		task.used = func() time.Duration { return time.Since(start) / 2 }
		look(time.Minute, shortestSpan, 50)
		look(time.Millisecond, 0, 50)
		look(2*time.Second, 0, 50)

		// An old sample does not dilute the figure.
		total := task.used() + time.Second
		task.used = func() time.Duration { return total }
		look(time.Minute, shortestSpan, 0)
		look(time.Minute, 0, 0)
	})
}

// relay is a driver whose run is one busy process after another, each for a second.
type relay struct {
	driver.Driver
	start time.Time
}

func (r relay) Usage(context.Context, string) (map[int]driver.Usage, error) {
	age := time.Since(r.start)
	return map[int]driver.Usage{1: {}, 2 + int(age/time.Second): {User: age % time.Second}}, nil
}

func TestShortLivedProcessesAreNotSpreadOverTheTimeBetweenLooks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, runs := newMeter(), map[string]runner.TaskRun{"t": {Driver: relay{start: time.Now()}, ID: "run"}}
		time.Sleep(100 * time.Millisecond)
		for range 3 {
			spans, err := m.measure(t.Context(), runs)
			must.NoError(t, err)
			must.Eq(t, 100, usageBetween(spans["t"].before, spans["t"].after, 1000).ResourceUsage.CPU.Percent)
			time.Sleep(5 * time.Second)
		}
	})
}
