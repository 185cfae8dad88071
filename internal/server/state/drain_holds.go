package state

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/berth-scheduler/berth/internal/feature"
	"github.com/berth-scheduler/berth/internal/resource/ledger"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// DrainHolds returns what keeps a node's drain from finishing: a cause for each allocation that has yet to leave.
func (s *Snapshot) DrainHolds(node *structs.Node, now time.Time) (holds []structs.DrainHold) {
	if !node.Draining() {
		return nil
	}
	order := drainOrderOf(s.txn, node, now.UnixNano())
	finder := holdFinder{snapshot: s, node: node, order: order, groups: map[groupKey]structs.DrainHold{}}
	for _, alloc := range slices.Concat(order.ordinary, order.system, order.plugins) {
		holds = append(holds, heldBy(alloc, finder.holdOf(alloc)))
	}
	for _, data := range s.dataToLeave(node.ID) {
		holds = append(holds, heldBy(data.holder(), s.dataHold(data)))
	}
	return holds
}

func heldBy(alloc *structs.Allocation, hold structs.DrainHold) structs.DrainHold {
	hold.AllocID, hold.AllocName = alloc.ID, alloc.Name()
	hold.Namespace, hold.JobID = alloc.Namespace, alloc.JobID
	return hold
}

type groupKey struct {
	job   JobKey
	group string
}

type holdFinder struct {
	snapshot *Snapshot
	node     *structs.Node
	order    drainOrder
	groups   map[groupKey]structs.DrainHold // the replicas of a group share a cause
}

func holdf(cause structs.DrainCause, format string, args ...any) structs.DrainHold {
	return structs.DrainHold{Cause: cause, Message: fmt.Sprintf(format, args...)}
}

func (f *holdFinder) holdOf(alloc *structs.Allocation) structs.DrainHold {
	switch phase := alloc.Phase(); {
	case phase == structs.PhaseVacated:
		return detachHold(alloc)
	case phase == structs.PhaseEnded:
		return f.cleanupHold(alloc)
	case phase == structs.PhaseStopping:
		return holdf(structs.DrainStopping, "it is stopping")
	case f.node.Status == structs.NodeStatusDown || phase == structs.PhaseUnknown:
		hold := holdf(structs.DrainNodeSilent, "the node is silent, and the allocation may still be running there")
		hold.Remedy = "bring the node back, or use `berth node purge` once the machine is off"
		return hold
	case slices.Contains(f.order.plugins, alloc):
		return holdf(structs.DrainPluginInUse, "it runs a CSI plugin, which stops once its volumes are given back")
	case runsEverywhere(alloc.Job):
		return holdf(structs.DrainSystemJob, "system jobs stop once the other work has left")
	case feature.AwaitsUpgrade(alloc, f.node):
		return f.snapshot.upgradeHold(f.node, "it runs on, also past the deadline, since its data cannot be copied from this node yet")
	case alloc.Job.Type == structs.JobTypeBatch:
		return holdf(structs.DrainBatchRunning, "batch work may run until it ends, or until the drain's deadline")
	}
	key := groupKey{AllocJob(alloc), alloc.TaskGroup}
	if _, known := f.groups[key]; !known {
		f.groups[key] = f.serviceHold(key)
	}
	return f.groups[key]
}

func detachHold(alloc *structs.Allocation) structs.DrainHold {
	for _, volume := range alloc.Volumes {
		if volume.Stage.Outstanding() {
			return holdf(structs.DrainVolumeDetaching, "volume %q is being detached%s", volume.ID, detail(volume.Problem))
		}
	}
	return holdf(structs.DrainENIDetaching, "its ENI is being detached%s", detail(alloc.ENI.Problem))
}

// detail returns text as the end of a sentence, unless it is empty.
func detail(text string) string {
	if text == "" {
		return ""
	}
	return ": " + text
}

func (f *holdFinder) cleanupHold(alloc *structs.Allocation) structs.DrainHold {
	for _, volume := range alloc.Volumes {
		service := cmp.Or(f.node.CSINode(volume.Plugin), &structs.CSINodeService{Problem: "it is not running"})
		if ledger.Holds(alloc, volume.Stage) && service.Problem != "" {
			hold := holdf(structs.DrainPluginNotReady, "volume %q cannot be unmounted without plugin %q: %s",
				volume.ID, volume.Plugin, service.Problem)
			hold.Remedy = "start the plugin on the node; if it is a job, cancel the drain until it runs there again"
			return hold
		}
	}
	return holdf(structs.DrainCleaningUp, "its tasks have ended, and the node is undoing its networks and mounts")
}

// serviceHold says why the scheduler does not move a group's replicas.
func (f *holdFinder) serviceHold(key groupKey) structs.DrainHold {
	for eval := range f.snapshot.OpenEvals(key.job) {
		if failure := eval.FailedTGAllocs[key.group]; failure != nil {
			hold := holdf(structs.DrainNoRoom, "it stays until there is room elsewhere, or until the drain's deadline")
			hold.Reasons = failure.Reasons
			return hold
		}
	}
	hold := holdf(structs.DrainScheduling, "the scheduler is about to move it")
	for other := range f.snapshot.JobAllocs(key.job) {
		if other.TaskGroup != key.group || other.ToldToStop() || other.NextAllocation != "" {
			continue
		}
		switch {
		case other.Ended():
			hold = holdf(structs.DrainMaxParallel, "%s (%.8s) is %s, and counts against max_parallel until it is replaced",
				other.Name(), other.ID, other.ClientStatus)
			hold.Remedy = fmt.Sprintf("replace it now with `berth alloc stop %.8s`, or raise migrate's max_parallel", other.ID)
			return hold
		case other.Blocked() || other.NodeID != f.node.ID && f.lacksHealth(other):
			hold = holdf(structs.DrainAwaitingHealth, "it moves once %s (%.8s) has proved healthy%s",
				other.Name(), other.ID, detail(whyUnproven(other)))
		case other.NodeID != f.node.ID && hold.Cause == structs.DrainScheduling && f.whyOut(other) != "":
			hold = holdf(structs.DrainMaxParallel, "%s (%.8s) %s, and counts against max_parallel until it serves",
				other.Name(), other.ID, f.whyOut(other))
			hold.Remedy = "fix that replica, or raise migrate's max_parallel"
		}
	}
	return hold
}

// whyOut says why a replica counts against migrate's max_parallel, or returns "".
func (f *holdFinder) whyOut(alloc *structs.Allocation) string {
	if alloc.Rollout != nil && alloc.Rollout.Canary {
		return ""
	}
	return whyNotServing(alloc, f.snapshot.AllocServices(alloc.ID), alloc.Group().Migration().HealthCheck)
}

func (f *holdFinder) lacksHealth(alloc *structs.Allocation) bool {
	if _, awaited := alloc.AwaitsHealth(); awaited || alloc.Rollout == nil || alloc.Rollout.Healthy != nil {
		return awaited
	}
	deployment := f.snapshot.Deployment(alloc.Rollout.DeploymentID)
	return deployment != nil && deployment.Active()
}

func whyUnproven(alloc *structs.Allocation) string {
	for _, volume := range alloc.Volumes {
		if volume.Problem != "" {
			return fmt.Sprintf("its volume %q is not attached: %s", volume.ID, volume.Problem)
		}
	}
	_, awaited := alloc.AwaitsHealth()
	switch {
	case alloc.ENI != nil && alloc.ENI.Problem != "":
		return "its ENI is not attached: " + alloc.ENI.Problem
	case alloc.Disk.Copying():
		return "it is copying its data"
	case alloc.Blocked():
		return "it waits for another allocation to stop"
	case !awaited:
		return `its health_check is "manual", so an operator has to set its health`
	}
	return ""
}
