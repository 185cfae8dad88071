package runner

import (
	"slices"

	"github.com/berth-scheduler/berth/client/internal/alloc/allocdir"
	"github.com/berth-scheduler/berth/client/internal/driver"
	"github.com/berth-scheduler/berth/internal/auth/consent"
	"github.com/berth-scheduler/berth/internal/spec/driver/drivers"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// checkConsent repeats the scheduler's check: references have their values now, and the node's settings may have changed.
func (r *Runner) checkConsent(spec *structs.Task, user string, config map[string]any) error {
	task := consent.TaskOf(spec, r.id)
	task.User, task.Config = user, config
	if task.User != "" && r.view(spec) != allocdir.InImage {
		if account, err := allocdir.LookupUser(task.User); err == nil {
			task.UID = account.Uid // a user can have several names
		}
	}
	if need := r.host.Consent.Refusal(slices.Concat(consent.DriverNeeds(spec.Driver), drivers.Needs(task))); need != nil {
		return driver.Permanent(need)
	}
	return nil
}

// warnOfLostConsent tells the operator now what the tasks' next start would.
func (r *Runner) warnOfLostConsent() {
	for _, spec := range r.Alloc.Group().Tasks {
		if r.Tasks[spec.Name].Run == "" {
			continue
		}
		env := r.environment(spec)
		if err := r.checkConsent(spec, env.Interpolate(spec.User), env.InterpolateConfig(spec.Config)); err != nil {
			r.log.Warn("a task runs on, but cannot start here again", "job", r.Alloc.JobID, "task", spec.Name, "error", err)
		}
	}
}
