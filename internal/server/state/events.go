package state

import (
	"cmp"
	"iter"
	"maps"
	"slices"

	"github.com/hashicorp/go-memdb"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

//msgp:ignore Batch Event EventTopic

// EventTopic is the kind of thing that an event is about. Topics and types have Nomad's names.
type EventTopic string

// The topics of events.
const (
	JobEvents        EventTopic = "Job"
	AllocEvents      EventTopic = "Allocation"
	EvalEvents       EventTopic = "Evaluation"
	DeploymentEvents EventTopic = "Deployment"
	ServiceEvents    EventTopic = "Service"
	NodeEvents       EventTopic = "Node"
	NodePoolEvents   EventTopic = "NodePool"
	VolumeEvents     EventTopic = "CSIVolume"
	PolicyEvents     EventTopic = "ACLPolicy"
	TokenEvents      EventTopic = "ACLToken"
)

// Batch is the events of one entry of the log. It is shared and must not be changed.
type Batch struct {
	Index  uint64
	Events []Event
}

// Event is a change to one row.
type Event struct {
	Topic      EventTopic
	Type       string
	Key        string
	Namespace  string   // empty for what is in none
	FilterKeys []string // the other keys by which a subscriber can ask for it
	// Row is as the change left it or, if Deleted, as it last was. It is a
	// *JobRecord, or a pointer to the topic's type in package structs.
	Row     any
	Deleted bool
}

func batchOf(entry Entry, changes memdb.Changes) *Batch {
	batch := &Batch{Index: entry.Index}
	for _, change := range changes {
		event := eventOf(entry.Command, change.Before, change.After)
		if event.Type != "" {
			batch.Events = append(batch.Events, event)
		}
	}
	// Some rows are written in the order of a map, and servers should agree.
	slices.SortFunc(batch.Events, func(a, b Event) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Key, b.Key))
	})
	return batch
}

// eventOf returns the event of a change between two rows, of which one may be
// nil, as may the cause. It has no Type if the change is of no interest.
func eventOf(cause Command, before, after any) Event {
	e := Event{Row: cmp.Or(after, before), Deleted: after == nil}
	either := func(written, deleted string) string {
		if e.Deleted {
			return deleted
		}
		return written
	}
	switch row := e.Row.(type) {
	case *JobRecord:
		old, _ := before.(*JobRecord)
		e.Topic, e.Key, e.Namespace = JobEvents, row.Key().ID, row.Key().Namespace
		e.Type = either(jobEventType(cause, old, row), cmp.Or(typeOfCause(cause), "JobDeregistered"))
	case *structs.Allocation:
		old, _ := before.(*structs.Allocation)
		e.Topic = AllocEvents
		e.Key = row.ID
		e.Namespace = row.Namespace
		e.FilterKeys = []string{row.JobID, ""}
		if row.Rollout != nil {
			e.FilterKeys[1] = row.Rollout.DeploymentID
		}
		e.Type = either(allocEventType(cause, old, row), "")
	case *structs.Evaluation:
		e.Topic = EvalEvents
		e.Key = row.ID
		e.Namespace = row.Namespace
		e.FilterKeys = []string{row.JobID, row.DeploymentID}
		e.Type = either("EvaluationUpdated", "")
		if before == nil {
			e.Type = cmp.Or(typeOfCause(cause), e.Type)
		}
	case *structs.Deployment:
		e.Topic = DeploymentEvents
		e.Key = row.ID
		e.Namespace = row.Namespace
		e.FilterKeys = []string{row.JobID}
		e.Type = either(deploymentEventType(cause), "")
	case *structs.ServiceRegistration:
		e.Topic = ServiceEvents
		e.Key = row.ID
		e.Namespace = row.Namespace
		e.FilterKeys = []string{row.JobID, row.ServiceName}
		e.Type = either("ServiceRegistration", "ServiceDeregistration")
	case *NodeRecord:
		old, _ := before.(*NodeRecord)
		e.Topic, e.Key, e.Row, e.Type = NodeEvents, row.Node.ID, row.Node, either(nodeEventType(old, row.Node), "NodeDeregistration")
	case *structs.NodePool:
		e.Topic, e.Key, e.Type = NodePoolEvents, row.Name, either("NodePoolUpserted", "NodePoolDeleted")
	case *structs.CSIVolume:
		e.Topic = VolumeEvents
		e.Key = row.ID
		e.Namespace = row.Namespace
		e.FilterKeys = []string{row.ID, row.PluginID}
		e.Type = either("CSIVolumeRegistered", "CSIVolumeDeregistered")
	case *structs.ACLPolicy:
		e.Topic, e.Key, e.Type = PolicyEvents, row.Name, either("ACLPolicyUpserted", "ACLPolicyDeleted")
	case *TokenRecord:
		e.Topic, e.Key, e.Row, e.Type = TokenEvents, row.Token.AccessorID, row.Token, either("ACLTokenUpserted", "ACLTokenDeleted")
	}
	return e
}

// typeOfCause returns the type that a command lends to the events of jobs and evaluations, or "".
func typeOfCause(cause Command) string {
	switch cause.(type) {
	case *RegisterJob, *ScaleJob, *RevertJob, *DispatchJob, *LaunchJob, *ForceLaunch:
		return "JobRegistered"
	case *StopJob:
		return "JobDeregistered"
	case *Collect:
		return "JobBatchDeregistered"
	}
	return ""
}

func jobEventType(cause Command, old, record *JobRecord) string {
	_, planned := cause.(*CommitPlans)
	switch newVersion := old == nil || old.Job() != record.Job(); {
	case newVersion && record.Job().Stop:
		return "JobDeregistered"
	case newVersion:
		return "JobRegistered"
	case old.Status() == record.Status():
		return ""
	case planned:
		return "PlanResult"
	}
	return cmp.Or(typeOfCause(cause), "AllocationUpdated")
}

func allocEventType(cause Command, old, alloc *structs.Allocation) string {
	if _, planned := cause.(*CommitPlans); planned {
		return "PlanResult"
	}
	if old != nil && old.DesiredStatus != alloc.DesiredStatus {
		return "AllocationUpdateDesiredStatus"
	}
	return "AllocationUpdated"
}

func deploymentEventType(cause Command) string {
	switch cause.(type) {
	case *CommitPlans:
		return "PlanResult"
	case *PromoteDeployment:
		return "DeploymentPromotion"
	case *ReportHealth:
		return "DeploymentAllocHealth"
	}
	return "DeploymentStatusUpdate"
}

func nodeEventType(old *NodeRecord, node *structs.Node) string {
	switch {
	case old == nil:
	case old.Node.Draining() != node.Draining():
		return "NodeDrain"
	case old.Node.SchedulingEligibility != node.SchedulingEligibility:
		return "NodeEligibility"
	case old.Node.Status != node.Status:
		return "NodeStreamEvent"
	}
	return "NodeRegistration"
}

// changedSince stands in for events that were not kept: it has one for each
// wanted row that was last changed at or after an index, and none for deletions.
func (s *Snapshot) changedSince(from uint64, wanted func(*Event) bool) []*Batch {
	batches, txn := map[uint64]*Batch{}, s.read()
	for _, rows := range []iter.Seq2[uint64, any]{
		indexed(txn, jobs, func(r *JobRecord) uint64 { return r.Summary.ModifyIndex }),
		indexed(txn, allocs, func(a *structs.Allocation) uint64 { return a.ModifyIndex }),
		indexed(txn, evals, func(e *structs.Evaluation) uint64 { return e.ModifyIndex }),
		indexed(txn, deployments, func(d *structs.Deployment) uint64 { return d.ModifyIndex }),
		indexed(txn, registrations, func(r *structs.ServiceRegistration) uint64 { return r.ModifyIndex }),
		indexed(txn, nodes, func(r *NodeRecord) uint64 { return r.Node.ModifyIndex }),
		indexed(txn, nodePools, func(p *structs.NodePool) uint64 { return p.ModifyIndex }),
		indexed(txn, volumes, func(v *structs.CSIVolume) uint64 { return v.ModifyIndex }),
		indexed(txn, policies, func(p *structs.ACLPolicy) uint64 { return p.ModifyIndex }),
		indexed(txn, tokens, func(r *TokenRecord) uint64 { return r.Token.ModifyIndex }),
	} {
		for index, row := range rows {
			if index < from {
				index = s.marks.Restored // a restore changes every row, and keeps its older index
			}
			if index < from {
				continue
			}
			if event := eventOf(nil, nil, row); wanted(&event) {
				if batches[index] == nil {
					batches[index] = &Batch{Index: index}
				}
				batches[index].Events = append(batches[index].Events, event)
			}
		}
	}
	return slices.SortedFunc(maps.Values(batches), func(a, b *Batch) int { return cmp.Compare(a.Index, b.Index) })
}

// indexed yields a table's rows, each with the index of its last change.
func indexed[T any](txn *memdb.Txn, t table[T], index func(*T) uint64) iter.Seq2[uint64, any] {
	return func(yield func(uint64, any) bool) {
		for row := range t.scan(txn, byID, nil) {
			if !yield(index(row), row) {
				return
			}
		}
	}
}
