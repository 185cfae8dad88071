package jobcheck

import (
	"slices"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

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
		case hasOwnByIndex(group):
			r.refuse(update.Canary, `a "canary" runs beside the replica of its index, so it cannot have that one's sticky address `+
				"or per_alloc CSI volume: remove canary")
		case group.KeepsDisk():
			r.warn(update.Canary, `a "canary" runs beside the replica of its index, so it starts with an empty ephemeral disk, `+
				"and that one's data is not kept after the promotion: remove canary to keep it")
		}
	}
}

func hasOwnByIndex(group *structs.TaskGroup) bool {
	for _, volume := range group.Volumes {
		if volume.PerAlloc && volume.Type == "csi" {
			return true
		}
	}
	return slices.ContainsFunc(group.Networks, func(n *structs.NetworkResource) bool { return n.AddressRequest().Sticky })
}
