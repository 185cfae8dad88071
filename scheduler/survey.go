package scheduler

import (
	"slices"

	structs "github.com/berth-scheduler/berth/nomad-structs"
	"github.com/berth-scheduler/berth/scheduler/internal/place"
	"github.com/berth-scheduler/berth/scheduler/internal/reconcile"
)

// surveyLimit bounds the replicas that a survey tries out. A job's groups share it.
const surveyLimit = 10_000

// Survey asks about the cluster as it would be after a plan. It does not change the plan.
type Survey struct {
	Room   bool   // how many more replicas would fit
	NodeID string // if set, whether that node would take a replica
}

// Findings is what a Survey found for one group.
type Findings struct {
	// Room is nil for a group that waits, or that runs on every node.
	Room *Room
	Node *NodeFinding
}

// Room says how far one group could grow, without evictions, if the others did not.
type Room struct {
	More    int
	AtLeast bool // the count was given up at More
	// Limits are the reasons for which the next replica would wait.
	Limits []structs.RuledOut
}

// NodeFinding is about one node.
type NodeFinding struct {
	Replicas int // that it has, or gets from the plan
	// Obstacle keeps the first waiting replica off the node or, if none waits, one more.
	// It is nil if nothing does, and for a node that has its share of a system job.
	Obstacle *structs.RuledOut
}

func (b *builder) survey(session *place.Session, request Request, groups []pending) {
	everywhere := len(groups) > 0 && (request.Job.Type == structs.JobTypeSystem || request.Job.Type == structs.JobTypeSysBatch)
	for _, group := range groups {
		found, placer := &group.outcome.Findings, session.Group(group.target.get(), nil, 0)
		if nodeID := request.Survey.NodeID; nodeID != "" {
			has, obstacle := placer.CheckNode(nodeID, b.nextReplica(group, nodeID))
			if everywhere && has >= *group.spec.Count {
				obstacle = nil
			}
			found.Node = &NodeFinding{has, obstacle}
		}
		if request.Survey.Room && !everywhere && group.outcome.Queued == 0 {
			more, limits := placer.Room(max(surveyLimit/len(groups), 1), slices.Collect(group.changes.Outdated()))
			found.Room = &Room{More: more, AtLeast: limits == nil, Limits: limits}
		}
	}
}

// nextReplica returns the first that waits and might go to a node, or else one beyond the count.
func (b *builder) nextReplica(group pending, nodeID string) *reconcile.Replica {
	placed := map[int]bool{}
	for _, alloc := range b.plan.Place {
		if alloc.TaskGroup == group.spec.Name {
			placed[alloc.Index] = true
		}
	}
	for replica := range group.changes.Replicas() {
		if replica.Copies == 0 && (replica.NodeID == nodeID || replica.NodeID == "" && !placed[replica.Index]) {
			return &replica
		}
	}
	if replica := b.firstUnplaced[group.spec.Name]; replica != nil {
		return replica
	}
	return &reconcile.Replica{Index: *group.spec.Count}
}
