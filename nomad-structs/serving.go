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

// HeedsChecks reports whether a critical service holds up an update or a migrate block with that health_check.
// It does not if the service may be one that the group does not want waited for.
func (g *TaskGroup) HeedsChecks(healthCheck string) bool {
	for _, service := range g.AllServices() {
		if slices.ContainsFunc(service.Checks, func(check *ServiceCheck) bool { return check.OnUpdate == "ignore" }) {
			return false
		}
	}
	return healthCheck == "checks"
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
