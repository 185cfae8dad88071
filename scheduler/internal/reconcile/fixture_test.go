package reconcile

import (
	"fmt"
	"iter"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

var now = time.Unix(1_800_000_000, 0)

// fixture is one group of one job, on the nodes a, b and c.
type fixture struct {
	Context
	allocs     []*structs.Allocation
	nodes      map[string]*structs.Node
	infeasible string
}

// newFixture returns a job whose replicas all run. The ID of each is its node's and its index.
func newFixture(jobType string, count int, edits ...func(*structs.TaskGroup)) *fixture {
	f := &fixture{Context: Context{Now: now}, nodes: map[string]*structs.Node{}}
	for _, id := range []string{"a", "b", "c"} {
		f.nodes[id] = &structs.Node{ID: id, Status: structs.NodeStatusReady, SchedulingEligibility: structs.NodeEligible}
	}
	group := &structs.TaskGroup{Name: "g", Count: &count, Tasks: []*structs.Task{{Name: "t", Driver: "exec"}}}
	f.Job = &structs.Job{ID: "web", Type: jobType, TaskGroups: []*structs.TaskGroup{group}}
	f.change(edits...)
	for index := range count {
		f.run(string(rune('a'+index%3)), index)
	}
	return f
}

// change makes a new version of the job.
func (f *fixture) change(edits ...func(*structs.TaskGroup)) {
	f.Job = f.Job.Copy()
	for _, edit := range edits {
		edit(f.Job.TaskGroups[0])
	}
	f.Job.Canonicalize()
	f.Job.JobModifyIndex += 100
}

func (f *fixture) run(nodeID string, index int) *structs.Allocation {
	group := structs.GroupPlacements{TaskGroup: "g"}
	alloc := group.Allocation(&structs.Placement{ID: fmt.Sprint(nodeID, index), NodeID: nodeID, Index: index}, f.Job)
	alloc.ClientStatus = structs.AllocClientRunning
	alloc.CreateIndex = f.Job.JobModifyIndex + uint64(len(f.allocs))
	f.allocs = append(f.allocs, alloc)
	return alloc
}

// deploy begins a deployment of the job's version.
func (f *fixture) deploy(status string, canaries int) {
	part := structs.DeploymentState{DesiredTotal: *f.Job.TaskGroups[0].Count, DesiredCanaries: canaries}
	f.Deployment = &structs.Deployment{ID: "d", Status: status, TaskGroups: map[string]structs.DeploymentState{"g": part}}
}

func count(n int) func(*structs.TaskGroup) { return func(g *structs.TaskGroup) { g.Count = &n } }

func newTasks(g *structs.TaskGroup) { g.Tasks[0].Env = map[string]string{"V": "2"} }

func maxParallel(n int) func(*structs.TaskGroup) {
	return func(g *structs.TaskGroup) { g.Update = &structs.UpdateStrategy{MaxParallel: &n} }
}

func fail(alloc *structs.Allocation, ago time.Duration) {
	alloc.ClientStatus = structs.AllocClientFailed
	alloc.EndTime = now.Add(-ago).UnixNano()
}

func (f *fixture) Feasible(id string) bool               { return id != f.infeasible }
func (f *fixture) UsesPlugin(_, _ string) bool           { return false }
func (f *fixture) MissesPlugin(*structs.Allocation) bool { return false }

func (f *fixture) IsCandidate(id string) bool {
	return f.nodes[id] != nil && f.nodes[id].Schedulable() && f.Feasible(id)
}

func (f *fixture) Candidates() iter.Seq[*structs.Node] {
	return func(yield func(*structs.Node) bool) {
		for _, id := range slices.Sorted(maps.Keys(f.nodes)) {
			if f.IsCandidate(id) && !yield(f.nodes[id]) {
				return
			}
		}
	}
}

// LeastPreferred has no preferences, so the highest indexes go.
func (f *fixture) LeastPreferred(candidates Candidates, count int) []bool {
	return append(make([]bool, len(candidates.On)-count), slices.Repeat([]bool{true}, count)...)
}

var causeNames = map[structs.StopCause]string{
	structs.StopNotNeeded: "not needed", structs.StopUpdated: "updated", structs.StopMigrated: "migrated",
	structs.StopRescheduled: "rescheduled", structs.StopReplaced: "replaced", structs.StopNodeDown: "node down",
	structs.StopDuplicate: "duplicate", structs.StopCanaryDropped: "canary dropped", structs.StopNodeInfeasible: "infeasible",
	structs.StopNodeFault: "node fault", structs.StopJobStopped: "job stopped",
}

// decisions reconciles the group, and lists the changes.
func (f *fixture) decisions() string {
	context := f.Context
	context.Summary, context.Effort = NewSummary(f.Job), math.MaxInt
	context.Node = func(id string) *structs.Node { return f.nodes[id] }
	for _, alloc := range f.allocs {
		context.Summary.Put(alloc)
	}
	group := context.Group(f.Job, f.Job.TaskGroups[0], func() Nodes { return f })
	group.CatchUp()
	changes := group.Changes(3, false)
	var lines []string
	add := func(format string, args ...any) { lines = append(lines, fmt.Sprintf(format, args...)) }
	for stop := range changes.Stops() {
		add("%s %s (%s)", map[bool]string{false: "stop", true: "lose"}[stop.Lost], stop.Alloc.ID, causeNames[stop.Cause])
	}
	for alloc := range changes.Updates() {
		add("update %s", alloc.ID)
	}
	postponements, _ := changes.Postponements(func(string, time.Time) bool { return false }, math.MaxInt)
	for _, postponed := range postponements {
		add("postpone %s by %v", postponed.Alloc.ID, postponed.Until.Sub(now))
	}
	for replica := range changes.Replicas() {
		add("%s", describe(&replica))
	}
	if changes.Unlisted > 0 {
		add("%d more", changes.Unlisted)
	}
	for _, cause := range slices.Sorted(maps.Keys(changes.Holds)) {
		add("%s %d", cause, changes.Holds[cause])
	}
	return strings.Join(lines, ", ")
}

func describe(replica *Replica) string {
	text := fmt.Sprint("place ", replica.NodeID, replica.Index)
	if replica.Canary() {
		text += " as canary"
	}
	if replica.Retained {
		text += " at the old version"
	}
	if replica.Predecessor != nil {
		text += " after " + replica.Predecessor.ID
	} else if replica.Previous != nil {
		text += " for " + replica.Previous.ID
	}
	if replica.Because != 0 {
		text += " (" + causeNames[replica.Because] + ")"
	}
	return text
}
