package structs

import "slices"

// HasPendingTask reports whether a task that should run throughout has yet to start, or waits to be restarted.
func (a *Allocation) HasPendingTask() bool {
	group := a.Group()
	return group != nil && slices.ContainsFunc(group.Tasks, func(task *Task) bool {
		state := a.TaskStates[task.Name]
		return state != nil && state.State == TaskStatePending && (task.Lifecycle == nil || task.Lifecycle.Sidecar)
	})
}

// NeedsPromotion reports whether any group goes no further than its canaries for now.
func (d *Deployment) NeedsPromotion() bool {
	for _, part := range d.TaskGroups {
		if part.NeedsPromotion() {
			return true
		}
	}
	return false
}
