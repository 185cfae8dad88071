package reconcile

import (
	"iter"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Health says how far an allocation serves. Whatever chooses replicas to stop takes the lowest first.
type Health uint8

// The degrees of health. Those above Failing take traffic.
const (
	Gone      Health = iota // told to stop, or on a node that is given up
	Ended                   // it failed or exited, and is not replaced yet
	Pending                 // it has yet to start, or its node is silent
	Failing                 // a task is restarting, or a service's checks fail now
	Unhealthy               // a rollout has found it unhealthy
	Unproven                // its health is not set yet
	Reproving               // an update in place has reset its health
	Serving
)

// Registry yields the services that an allocation has registered. It may be nil.
type Registry func(allocID string) iter.Seq[*structs.ServiceRegistration]

// HealthOf returns the health of an allocation whose node is up.
func (services Registry) HealthOf(alloc *structs.Allocation) Health {
	switch rollout := alloc.Rollout; {
	case alloc.ToldToStop():
		return Gone
	case alloc.Ended():
		return Ended
	case alloc.ClientStatus != structs.AllocClientRunning:
		return Pending
	case alloc.HasPendingTask(), services.failsChecks(alloc):
		return Failing
	case rollout == nil, isHealthy(alloc):
		return Serving
	case rollout.Healthy != nil:
		return Unhealthy
	case alloc.JobModifyIndex > alloc.CreateIndex:
		return Reproving
	}
	return Unproven
}

func (services Registry) failsChecks(alloc *structs.Allocation) bool {
	if services == nil || !hasServices(alloc.Group()) {
		return false
	}
	for registration := range services(alloc.ID) {
		if registration.Status == structs.ServiceCritical {
			return true
		}
	}
	return false
}

// unlisted reports whether an allocation has services, and has registered none.
func (services Registry) unlisted(alloc *structs.Allocation) bool {
	if services == nil || !hasServices(alloc.Group()) {
		return false
	}
	for range services(alloc.ID) {
		return false
	}
	return true
}

func hasServices(group *structs.TaskGroup) bool {
	for range group.AllServices() {
		return true
	}
	return false
}

func (r *reconciler) health(alloc *structs.Allocation) Health {
	if alloc.ClientStatus != structs.AllocClientUnknown && !alloc.Ended() && isDown(r.node(alloc.NodeID)) {
		return Gone
	}
	if r.lastHealth.of != alloc { // several rules ask, and services cost a look-up
		r.lastHealth.of, r.lastHealth.is = alloc, r.services.HealthOf(alloc)
	}
	return r.lastHealth.is
}

// isUnavailable reports whether a replica counts against a max_parallel because it does not
// serve now. healthCheck is the setting of the block that the max_parallel is in.
func (r *reconciler) isUnavailable(alloc *structs.Allocation, healthCheck string) bool {
	if health := r.health(alloc); health != Failing {
		return health < Failing
	}
	return alloc.HasPendingTask() || alloc.Group().HeedsChecks(healthCheck)
}

// proven reports whether an allocation runs, and was found healthy if it is part of a rollout.
func proven(alloc *structs.Allocation) bool {
	return alloc.ClientStatus == structs.AllocClientRunning && (alloc.Rollout == nil || isHealthy(alloc))
}

func isHealthy(alloc *structs.Allocation) bool {
	return alloc.Rollout != nil && alloc.Rollout.Healthy != nil && *alloc.Rollout.Healthy
}
