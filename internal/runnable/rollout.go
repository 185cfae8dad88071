package runnable

import (
	"reflect"
	"sync"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const allAtOnce = "a changed group is replaced all at once"

// defaults is a group with empty update and migrate blocks, filled in. Nomad's
// API client and servers add just these to a job whose author wrote neither.
var defaults = sync.OnceValue(func() *structs.TaskGroup {
	group := &structs.TaskGroup{Update: &structs.UpdateStrategy{}, Migrate: &structs.MigrateStrategy{}}
	(&structs.Job{TaskGroups: []*structs.TaskGroup{group}}).Canonicalize()
	return group
})

// rollout warns once of default policies, and refuses any other that asks for a pace.
func (r *review) rollout() {
	var firstDefault any
	accept := func(block any) {
		if firstDefault == nil {
			firstDefault = block
		}
	}
	for _, group := range r.job.TaskGroups {
		if reflect.DeepEqual(group.Update, defaults().Update) {
			accept(group.Update)
		} else if group.Update != nil {
			r.update(group.Update)
		}
		if reflect.DeepEqual(group.Migrate, defaults().Migrate) {
			accept(group.Migrate)
		} else if group.Migrate != nil {
			r.refuse(group.Migrate, `the "migrate" block`+notYet+": remove it")
		}
	}
	if firstDefault != nil {
		r.warn(firstDefault, `the default "update" and "migrate" values have no effect: `+allAtOnce+", not one allocation at a time")
	}
}

func (r *review) update(update *structs.UpdateStrategy) {
	const instead = ": " + allAtOnce + ", so "
	switch {
	case *update.MaxParallel != 0:
		r.refuse(update.MaxParallel, `a rolling "update"`+notYet+instead+"set max_parallel = 0 or remove the block")
	case *update.Canary != 0:
		r.refuse(update.Canary, `a "canary"`+notYet+instead+"remove it")
	case *update.AutoRevert:
		r.refuse(update.AutoRevert, `"auto_revert"`+notYet+instead+"remove it")
	}
}
