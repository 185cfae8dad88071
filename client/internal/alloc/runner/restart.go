package runner

import (
	"fmt"
	"time"

	"github.com/berth-scheduler/berth/internal/base/retry"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const (
	reasonWithinPolicy  = "Restart within policy"
	reasonDelayed       = "Exceeded allowed attempts, applying a delay"
	reasonNoRestarts    = "Policy allows no restarts"
	reasonUnrecoverable = "Error was unrecoverable"
	reasonStopped       = "The allocation is stopped"
	reasonRebuilt       = "The allocation is set up again"
)

// runsForever reports whether a task is restarted even after exit code 0.
func runsForever(job *structs.Job, spec *structs.Task) bool {
	if hook(spec) != hookMain {
		return isSidecar(spec)
	}
	return !isBatch(job)
}

func isBatch(job *structs.Job) bool {
	return job.Type == structs.JobTypeBatch || job.Type == structs.JobTypeSysBatch
}

// nextAttempt counts a restart against the policy, and says whether and when it happens.
func (t *task) nextAttempt(policy *structs.RestartPolicy, now time.Time) (delay time.Duration, reason string, allowed bool) {
	if t.WindowStart.IsZero() || now.After(t.WindowStart.Add(policy.Interval)) {
		t.WindowStart, t.Attempts = now, 0
	}
	t.Attempts++
	switch {
	case t.Attempts <= *policy.Attempts:
		return retry.Jitter(*policy.Delay), reasonWithinPolicy, true
	case policy.Mode == structs.RestartPolicyModeDelay:
		return t.WindowStart.Add(policy.Interval).Sub(now), reasonDelayed, true
	case *policy.Attempts == 0:
		return 0, reasonNoRestarts, false
	}
	return 0, fmt.Sprintf("Exceeded allowed attempts %d in interval %v and mode is %q", *policy.Attempts, policy.Interval, policy.Mode), false
}

func (r *Runner) restartOrFail(spec *structs.Task, t *task) {
	if r.stopped() {
		// Only a poststop task gets here, and it must not hold resources for ever.
		r.giveUp(t, reasonStopped)
	} else if delay, reason, allowed := t.nextAttempt(spec.RestartPolicy, time.Now()); allowed {
		r.restart(t, delay, reason)
	} else {
		r.giveUp(t, reason)
	}
}

func (r *Runner) restart(t *task, delay time.Duration, reason string) {
	now := time.Now()
	t.State = structs.TaskStatePending
	t.NotBefore = now.Add(delay)
	t.LastRestart = now
	t.Restarts++
	r.emit(t, restartingEvent(delay, reason))
}

func (r *Runner) giveUp(t *task, reason string) {
	r.fail(t, event(eventNotRestarting, reason, "restart_reason", reason))
}
