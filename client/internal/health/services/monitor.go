package services

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/berth-scheduler/berth/client/internal/health/allochealth"
	"github.com/berth-scheduler/berth/client/internal/health/check"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// The values of on_update, other than the default.
const (
	onUpdateIgnore         = "ignore"
	onUpdateIgnoreWarnings = "ignore_warnings"
)

const notRun = "waiting to run"

// monitor is one check, running or waiting for its task.
type monitor struct {
	spec *check.Spec
	check.State
	since time.Time
	stop  context.CancelFunc
	// strikes counts the failures in a row that check_restart holds against the task.
	strikes int
}

func (t *tracker) start(ctx context.Context, m *monitor) {
	ctx, m.stop = context.WithCancel(ctx)
	t.workers.Go(func() {
		check.Run(ctx, m.spec, func(result check.Result) {
			select {
			case t.results <- probed{m, result}:
			case <-ctx.Done():
			}
		})
	})
}

func (t *tracker) record(ctx context.Context, m *monitor, result check.Result) {
	if !slices.ContainsFunc(t.services, func(s *service) bool { return slices.Contains(s.monitors, m) }) {
		return // it was stopped meanwhile
	}
	before := m.Status
	result.Output = t.status.RedactOutput(result.Output)
	m.Add(m.spec, result)
	if m.Status != before {
		t.log.Debug("a check has changed", "check", m.spec.Name, "status", m.Status, "output", result.Output)
	}
	if !m.strike(result, t.upSince(m.spec.TaskName)) {
		return
	}
	allocID, reason := t.status.Alloc.ID, fmt.Sprintf("healthcheck: check %q unhealthy", m.spec.Name)
	t.log.Info("restarting because a check keeps failing", "task", m.spec.TaskName, "check", m.spec.Name, "output", result.Output)
	t.workers.Go(func() {
		if err := t.keeper.config.Restart(ctx, allocID, m.spec.TaskName, reason, true); err != nil && ctx.Err() == nil {
			t.log.Warn("cannot restart for a failing check", "check", m.spec.Name, "error", err)
		}
	})
}

// upSince returns since when a task, or else every main task, has been running. It is zero if one is not.
func (t *tracker) upSince(task string) time.Time {
	names, since := mainTasks(t.status.Group), allochealth.LastStart(t.status)
	if state := t.status.Report.TaskStates[task]; state != nil {
		names = []string{task}
		since = state.StartedAt
	}
	for _, name := range names {
		if t.status.Report.TaskStates[name].State == structs.TaskStatePending || t.status.Runs[name].Stopping {
			return time.Time{}
		}
	}
	return since
}

// strike reports whether a result, which has been added, calls for a restart.
func (m *monitor) strike(result check.Result, upSince time.Time) bool {
	policy := m.spec.CheckRestart
	switch {
	case policy == nil || policy.Limit == 0:
	case upSince.IsZero() || result.At.Before(upSince.Add(*policy.Grace)) || result.At.Before(m.since.Add(*policy.Grace)),
		m.Meets(policy.IgnoreWarnings),
		result.Status == structs.ServicePassing, result.Status == structs.ServiceWarning && policy.IgnoreWarnings:
		m.strikes = 0
	case result.Early:
	case m.strikes+1 < policy.Limit:
		m.strikes++
	default:
		m.strikes = 0
		return true
	}
	return false
}

// fault says what a deployment holds against the check, or returns "".
func (m *monitor) fault(service string) string {
	if m.spec.OnUpdate == onUpdateIgnore || !m.Resumed && m.Meets(m.spec.OnUpdate == onUpdateIgnoreWarnings) {
		return ""
	}
	title := fmt.Sprintf("check %q", m.spec.Name)
	if m.spec.Name == defaultCheckName(service) {
		title = "the " + m.spec.Type + " check"
	}
	return fmt.Sprintf("%s of service %q does not pass (%s)", title, service, cmp.Or(m.Last.Output, notRun))
}
