package server

import (
	"context"
	"fmt"
	"time"
	_ "time/tzdata" // for servers whose host has no time zones

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/feature"
	"github.com/berth-scheduler/berth/internal/server/controller"
	"github.com/berth-scheduler/berth/internal/server/state"
)

const (
	// maxLaunchSleep bounds how late a launch is after the clock was set forward.
	maxLaunchSleep   = time.Minute
	launchRetryPause = 5 * time.Second
)

// launchTimes remembers when each schedule is next due, since a row never changes.
type launchTimes map[*state.Schedule]time.Time

// launchPeriodicJobs is the leader's task to launch periodic jobs when they are due.
func (s *Server) launchPeriodicJobs(ctx context.Context) {
	var times launchTimes
	controller.Loop{Store: s.store, Topic: state.LaunchesTopic}.Run(ctx, func(ctx context.Context) (time.Time, error) {
		snapshot := s.store.Snapshot()
		times = times.of(snapshot)
		return s.launchDue(ctx, snapshot, times), nil // a backoff for one job would delay the others
	})
}

func (known launchTimes) of(snapshot *state.Snapshot) launchTimes {
	times := make(launchTimes, len(known))
	for schedule := range snapshot.Schedules() {
		due, ok := known[schedule]
		if !ok {
			due = snapshot.Job(schedule.Job).Job().Periodic.Next(time.Unix(0, schedule.Through))
		}
		times[schedule] = due
	}
	return times
}

// launchDue makes the launches that are due, and returns when to look again.
func (s *Server) launchDue(ctx context.Context, snapshot *state.Snapshot, times launchTimes) time.Time {
	now := time.Now()
	wake := now.Add(maxLaunchSleep)
	var held error
	// All are proposed before any is awaited, so that they share commits.
	outcomes := map[state.JobKey]func() (*state.Result, error){}
	for schedule, due := range times {
		switch {
		case due.IsZero():
		case due.After(now):
			wake = earlier(wake, due)
		default:
			job := snapshot.Job(schedule.Job).Job()
			if err := snapshot.CheckVersion(job, snapshot.JobLimits()); err != nil && snapshot.Has(feature.JobAdmission) {
				held = fmt.Errorf("job %q: %w", job.ID, err) // each refusal would cost an entry in the log
				continue
			}
			outcomes[schedule.Job] = s.propose(ctx, &state.LaunchJob{Stamp: state.NewStamp(), Schedule: *schedule, Due: due.UnixNano()})
		}
	}
	for key, outcome := range outcomes {
		if result, err := outcome(); err == nil && result.EvalID == "" {
			s.log.Info("skipped a periodic launch, since an earlier one has not finished", "namespace", key.Namespace, "job", key.ID)
		} else if err != nil && errkind.KindOf(err) != errkind.Conflict {
			held = err
		}
	}
	if held != nil && ctx.Err() == nil {
		s.log.Warn("a periodic launch is delayed", "error", held)
		wake = earlier(wake, now.Add(launchRetryPause))
	}
	return wake
}

func earlier(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}
