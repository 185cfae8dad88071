package planner

import (
	"cmp"
	"slices"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/server/controller/timer"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// setRollout takes update=PARALLEL[,CANARIES[,revert|promote|manual]], plugin=TYPE and volume=SOURCE[,MODE].
func setRollout(t *testing.T, group *structs.TaskGroup, key string, parts []string) {
	switch key {
	case "update":
		group.Update = &structs.UpdateStrategy{
			MaxParallel: new(number(t, parts[0])), AutoRevert: new(parts[2] == "revert"), AutoPromote: new(parts[2] == "promote"),
		}
		if parts[2] == "manual" {
			group.Update.HealthCheck = parts[2]
		}
		if parts[1] != "" {
			group.Update.Canary = new(number(t, parts[1]))
		}
	case "plugin":
		group.Tasks[0].CSIPluginConfig = &structs.TaskCSIPluginConfig{ID: "disks", Type: parts[0]}
	case "volume":
		addVolume(group, parts[0], parts[1])
	default:
		t.Fatalf("unknown job setting %q", key)
	}
}

// reportHealth sets a running allocation's health. With env=bad it is unhealthy, and with env=slow it gets none.
func (w *world) reportHealth(alloc *structs.Allocation) bool {
	version := alloc.Group().Tasks[0].Env["V"]
	if _, awaited := alloc.AwaitsHealth(); !awaited || version == "slow" {
		return false
	}
	w.passVerdict(alloc, version != "bad")
	return true
}

func (w *world) passVerdict(alloc *structs.Allocation, healthy bool) {
	reports := []structs.AllocHealth{{AllocID: alloc.ID, DeploymentID: alloc.Rollout.DeploymentID, Healthy: healthy}}
	must.NoError(w.t, w.apply(&state.ReportHealth{Time: w.now.UnixNano(), NodeID: alloc.NodeID, Reports: reports}).Err)
}

// enforceDeadlines does as the leader does, and reports whether anything was due.
func (w *world) enforceDeadlines() bool {
	due := new(timer.Watch).Due(w.store.Snapshot(), w.now, w.stamp)
	for _, command := range due {
		must.NoError(w.t, w.apply(command).Err)
	}
	return len(due) > 0
}

// laterCommandFor is commandFor for deployments, drains, preemption and attachments.
func (w *world) laterCommandFor(verb string, args []string) state.Command {
	deployment := func() string {
		if record := w.store.Snapshot().Job(keyOf(args[0])); record != nil {
			return record.Deployment
		}
		return ""
	}
	switch verb {
	case "promote":
		return &state.PromoteDeployment{Stamp: w.stamp(), ID: deployment()}
	case "pause", "resume":
		return &state.PauseDeployment{Stamp: w.stamp(), ID: deployment(), Pause: verb == "pause"}
	case "fail":
		return &state.FailDeployment{Stamp: w.stamp(), ID: deployment()}
	case "revert":
		return &state.RevertJob{Stamp: w.stamp(), Job: keyOf(args[0]), Version: uint64(number(w.t, args[1]))}
	case "drain": // with a deadline in seconds, or of an hour
		limit := time.Hour
		if len(args) > 1 {
			limit = seconds(w.t, args[1])
		}
		return &state.DrainNode{Stamp: w.stamp(), NodeID: nodeID(args[0]), Drain: &structs.Drain{Deadline: w.now.Add(limit).UnixNano()}}
	case "drain-but-system":
		return &state.DrainNode{Stamp: w.stamp(), NodeID: nodeID(args[0]), Drain: &structs.Drain{IgnoreSystemJobs: true}}
	case "deadlines":
		w.enforceDeadlines()
	case "undrain":
		return &state.DrainNode{Stamp: w.stamp(), NodeID: nodeID(args[0]), MarkEligible: true}
	case "preempt":
		return &state.SetPreemption{Preemption: structs.Preemption{System: true, Service: args[0] == "on", Batch: args[0] == "on"}}
	case "volume":
		return &state.PutVolume{Volume: volumeOf(args[0], args[1:]...)}
	case "deleting":
		return &state.MarkVolumeDeleting{Volume: state.VolumeKey(keyOf(args[0])), Deleting: args[1] == "on"}
	case "detach": // the first volume of the job's only allocation
		alloc := slices.Collect(w.store.Snapshot().JobAllocs(keyOf(args[0])))[0]
		claim := structs.AllocatedVolume{Name: alloc.Volumes[0].Name, Stage: structs.AttachUndone}
		return &state.UpdateVolumeClaim{Time: w.now.UnixNano(), AllocID: alloc.ID, Volume: claim}
	case "terminate":
		return &state.VacateNode{Stamp: w.stamp(), NodeID: nodeID(args[0])}
	case "instance":
		return &state.SetCloudCapacity{Nodes: []state.NodeCapacity{{
			NodeID: nodeID(args[0]), InstanceID: "i-" + args[0], Capacity: structs.CloudCapacity{Slots: int64(number(w.t, args[1])), SlotsShared: true},
		}}}
	case "full":
		return &state.RefuseAttachment{Stamp: w.stamp(), AllocID: w.live(args[0]).ID, Full: true, Plugin: "disks"}
	case "healthy": // every allocation of the job whose health is awaited
		for _, alloc := range slices.Collect(w.store.Snapshot().JobAllocs(keyOf(args[0]))) {
			if _, awaited := alloc.AwaitsHealth(); awaited {
				w.passVerdict(alloc, true)
			}
		}
	case structs.ServicePassing, structs.ServiceCritical, "restarting":
		for _, name := range args {
			w.ail(w.live(name), verb)
		}
	case "provider":
		w.slowProvider = args[0] == "slow"
	default:
		w.t.Fatalf("unknown action %q", verb)
	}
	return nil
}

// checkDeployments compares the running counts with a recount.
func (w *world) checkDeployments(snapshot *state.Snapshot, allocs []*structs.Allocation) {
	for d := range snapshot.Deployments("") {
		if !d.Active() {
			continue
		}
		if record := snapshot.Job(state.DeploymentJob(d)); record.Deployment != d.ID || record.Job().JobModifyIndex != d.JobModifyIndex {
			w.t.Fatalf("%+v is active, but not its job's latest", d)
		}
		for name, part := range d.TaskGroups {
			healthy := 0
			for _, alloc := range allocs {
				if r := alloc.Rollout; r != nil && r.DeploymentID == d.ID && alloc.TaskGroup == name && r.Healthy != nil && *r.Healthy && isLive(alloc) {
					healthy++
				}
			}
			if healthy != part.HealthyAllocs {
				w.t.Fatalf("deployment %s counts %d healthy allocations of group %s, and has %d", d.ID, part.HealthyAllocs, name, healthy)
			}
		}
	}
}

// checkPace holds that a plan replaces no more of a service's sound replicas than
// max_parallel allows, beside those that are not sound already.
func (w *world) checkPace(before *state.Snapshot, plan state.Plan) {
	record := before.Job(plan.Job)
	if record == nil || record.Job().Type != structs.JobTypeService {
		return
	}
	deployment := cmp.Or(plan.Deployment, before.Deployment(record.Deployment))
	if deployment == nil || deployment.JobModifyIndex != plan.JobModifyIndex || deployment.Status == structs.DeploymentSuccessful {
		return
	}
	stopped, replaced := map[string]structs.StopCause{}, map[string]bool{}
	for _, stop := range plan.Stops {
		stopped[stop.AllocID] = causeOf(stop)
	}
	for _, group := range plan.Groups {
		for _, placement := range group.Placements {
			replaced[placement.Previous] = true
		}
	}
	taken, unsound := map[string]int{}, map[string]int{}
	for alloc := range before.JobAllocs(plan.Job) {
		why, stops := stopped[alloc.ID]
		switch r := alloc.Rollout; {
		case replaced[alloc.ID] && why == structs.StopUpdated:
			taken[alloc.TaskGroup]++
		case stops || !isLive(alloc) || w.wasUnknown[alloc.ID] || r == nil || r.Healthy != nil && *r.Healthy:
		case alloc.JobModifyIndex == plan.JobModifyIndex || slices.Contains(plan.Updates, alloc.ID):
			unsound[alloc.TaskGroup]++
		}
	}
	for name, part := range deployment.TaskGroups {
		if taken[name] > 0 {
			must.True(w.t, deployment.Status == structs.DeploymentRunning && !part.NeedsPromotion(), must.Sprint(plan.Job, " is updated while it is held"))
			must.LessEq(w.t, *record.Job().LookupTaskGroup(name).Update.MaxParallel, taken[name]+unsound[name], must.Sprint(plan.Job, " is updated too fast"))
		}
	}
}

// checkNothingHangs holds once every deadline has passed: drains are over, and a
// deployment that has placed anything only waits for its promotion, or for room.
func (w *world) checkNothingHangs() {
	snapshot := w.store.Snapshot()
	for node := range snapshot.Nodes("") {
		must.False(w.t, node.Draining(), must.Sprintf("%s still drains", node.Name))
	}
	for d := range snapshot.Deployments("") {
		for name, part := range d.TaskGroups {
			queued := snapshot.Job(state.DeploymentJob(d)).Summary.Summary[name].Queued
			idle := part.WaitsForRoom && queued > 0 || part.PlacedAllocs == 0 || part.HealthyAllocs >= part.DesiredTotal || part.NeedsPromotion()
			must.True(w.t, d.Status != structs.DeploymentRunning || idle || part.RequireProgressBy > w.now.UnixNano(), must.Sprintf("%+v hangs", d))
		}
	}
}
