package runnable

import structs "github.com/berth-scheduler/berth/nomad-structs"

// rollout refuses what deployments cannot do.
func (r *review) rollout() {
	for _, group := range r.job.TaskGroups {
		update := group.Update
		switch {
		case update == nil || *update.Canary == 0:
		case r.job.Type != structs.JobTypeService:
			r.refuse(update.Canary, `a "canary" of a `+r.job.Type+" job"+notYet+": remove it, and use max_parallel with auto_revert")
		case *update.MaxParallel == 0:
			r.refuse(update.Canary, `a "canary" needs a deployment, and max_parallel = 0 turns that off: remove one of them`)
		}
	}
}
