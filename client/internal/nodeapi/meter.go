package nodeapi

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/berth-scheduler/berth/client/internal/alloc/runner"
	"github.com/berth-scheduler/berth/client/internal/driver"
	"github.com/berth-scheduler/berth/internal/base/retry"
)

const (
	// Processor use is measured over a span between these. The kernel counts in hundredths of a second.
	shortestSpan = 250 * time.Millisecond
	longestSpan  = 10 * time.Second
	// keepSamples is how long the samples of a run outlast the last look at it.
	keepSamples = time.Hour
)

// sample is a run at one moment.
type sample struct {
	at        time.Time
	processes map[int]driver.Usage
	totals    *driver.Totals // nil if the driver has no cgroups
}

func takeSample(ctx context.Context, run runner.TaskRun) (s sample, err error) {
	s.processes, err = run.Driver.Usage(ctx, run.ID)
	if metered, ok := run.Driver.(driver.Metered); ok && err == nil {
		s.totals = new(driver.Totals)
		*s.totals, err = metered.Totals(ctx, run.ID)
	}
	s.at = time.Now()
	return s, err
}

// idleSince reports whether a run has used no processor since an earlier sample. The zero sample is its start.
func (s sample) idleSince(earlier sample) bool {
	same := func(a, b driver.Usage) bool { return a.User == b.User && a.System == b.System }
	for pid, usage := range s.processes {
		if !same(usage, earlier.processes[pid]) {
			return false
		}
	}
	return s.totals == nil || earlier.totals != nil && same(s.totals.Usage, earlier.totals.Usage)
}

// followsOn reports whether all of a run's use since an earlier sample can be told. Without a cgroup, a process
// takes its figures with it when it ends, so a run that goes through busy processes must be measured over a short span.
func (s sample) followsOn(earlier sample) bool {
	if s.totals != nil {
		return true
	}
	for pid, usage := range s.processes {
		if _, known := earlier.processes[pid]; !known && usage.User+usage.System > 0 {
			return false
		}
	}
	return true
}

// span is two samples of a run.
type span struct{ before, after sample }

// meter samples a run only when asked, so tasks that nobody looks at cost nothing, and at most once
// in shortestSpan. It keeps the samples, so that only the first look at a busy task has to wait for a second one.
type meter struct {
	mu       sync.Mutex
	kept     map[string]span // by the run's ID; without before until there are two samples to compare
	prunedAt time.Time
}

func newMeter() *meter { return &meter{kept: map[string]span{}} }

// measure returns a span for each task that has ended within the last shortestSpan.
func (m *meter) measure(ctx context.Context, runs map[string]runner.TaskRun) (map[string]span, error) {
	spans := map[string]span{}
	for {
		for task, run := range runs {
			if _, done := spans[task]; done {
				continue
			}
			latest, err := m.latest(ctx, run)
			if err != nil {
				return nil, err
			}
			if !latest.before.at.IsZero() {
				spans[task] = latest
			}
		}
		if len(spans) == len(runs) {
			return spans, nil
		}
		if !retry.Sleep(ctx, shortestSpan) {
			return nil, ctx.Err()
		}
	}
}

func (m *meter) latest(ctx context.Context, run runner.TaskRun) (span, error) {
	m.mu.Lock()
	kept := m.kept[run.ID]
	m.mu.Unlock()
	if time.Since(kept.after.at) < shortestSpan {
		return kept, nil
	}
	now, err := takeSample(ctx, run)
	if err != nil {
		return span{}, err
	}
	next := span{after: now}
	awaited := kept.before.at.IsZero() // a request has taken the last sample in order to compare this one with it
	if now.at.Sub(kept.after.at) <= longestSpan && (awaited || now.followsOn(kept.after)) {
		next.before = kept.after
	} else if now.idleSince(kept.after) { // then it has used none in any part of that time
		next.before = now
		next.before.at = now.at.Add(-shortestSpan)
	}
	m.keep(run.ID, next)
	return next, nil
}

func (m *meter) keep(runID string, latest span) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if now := latest.after.at; now.Sub(m.prunedAt) > keepSamples {
		m.prunedAt = now
		maps.DeleteFunc(m.kept, func(_ string, kept span) bool { return now.Sub(kept.after.at) > keepSamples })
	}
	m.kept[runID] = latest
}
