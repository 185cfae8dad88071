package state

import (
	"cmp"
	"iter"
	"maps"
	"slices"

	"github.com/berth-scheduler/berth/internal/server/state/table"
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

	NetworkPolicyEvents EventTopic = "NetworkPolicy"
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
	// It is nil for a deletion that a resumed stream had missed.
	Row     any
	Deleted bool
}

// eventRules says which events the changes to a table make.
type eventRules[T any] struct {
	topic EventTopic
	// written and deleted are the events' types. Where that is empty there is no event.
	written, deleted string
	// refine, if set, completes an event. old is nil for a new row, and the cause may be nil.
	refine func(e *Event, cause Command, old, row *T)
	// modifyIndex returns the index of a row's last change.
	modifyIndex func(*T) uint64
}

var jobEvents = &eventRules[JobRecord]{
	topic: JobEvents, deleted: "JobDeregistered",
	modifyIndex: func(r *JobRecord) uint64 { return r.Summary.ModifyIndex },
	refine: func(e *Event, cause Command, old, record *JobRecord) {
		e.Type = jobEventType(cause, old, record)
		if e.Deleted {
			e.Type = cmp.Or(typeOfCause(cause), "JobDeregistered")
		}
	},
}

var allocEvents = &eventRules[structs.Allocation]{
	topic:       AllocEvents,
	modifyIndex: func(a *structs.Allocation) uint64 { return a.ModifyIndex },
	refine: func(e *Event, cause Command, old, alloc *structs.Allocation) {
		e.FilterKeys = []string{alloc.JobID, ""}
		if alloc.Rollout != nil {
			e.FilterKeys[1] = alloc.Rollout.DeploymentID
		}
		if !e.Deleted {
			e.Type = allocEventType(cause, old, alloc)
		}
	},
}

var evalEvents = &eventRules[structs.Evaluation]{
	topic: EvalEvents, written: "EvaluationUpdated",
	modifyIndex: func(e *structs.Evaluation) uint64 { return e.ModifyIndex },
	refine: func(e *Event, cause Command, old, eval *structs.Evaluation) {
		e.FilterKeys = []string{eval.JobID, eval.DeploymentID}
		if old == nil {
			e.Type = cmp.Or(typeOfCause(cause), e.Type)
		}
	},
}

var deploymentEvents = &eventRules[structs.Deployment]{
	topic:       DeploymentEvents,
	modifyIndex: func(d *structs.Deployment) uint64 { return d.ModifyIndex },
	refine: func(e *Event, cause Command, _, d *structs.Deployment) {
		e.FilterKeys = []string{d.JobID}
		if !e.Deleted {
			e.Type = deploymentEventType(cause)
		}
	},
}

var nodeEvents = &eventRules[NodeRecord]{
	topic: NodeEvents, deleted: "NodeDeregistration",
	modifyIndex: func(r *NodeRecord) uint64 { return r.Node.ModifyIndex },
	refine: func(e *Event, _ Command, old, record *NodeRecord) {
		e.Row = record.Node
		if !e.Deleted {
			e.Type = nodeEventType(old, record.Node)
		}
	},
}

// EventTopic returns the topic of the events of a table that has any.
func (t *Table[T]) EventTopic() EventTopic { return t.events.topic }

func batchOf(entry Entry, changes table.Changes) *Batch {
	batch := &Batch{Index: entry.Index}
	for _, change := range changes {
		event := tablesByName[change.Table].eventOf(entry.Command, change.Before, change.After)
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
func (t *Table[T]) eventOf(cause Command, before, after any) Event {
	if t.events == nil {
		return Event{}
	}
	e := Event{Topic: t.events.topic, Type: t.events.written, Row: cmp.Or(after, before), Deleted: after == nil}
	if e.Deleted {
		e.Type = t.events.deleted
	}
	row := e.Row.(*T)
	e.Namespace, e.Key = t.identify(row)
	if t.events.refine != nil {
		old, _ := before.(*T)
		t.events.refine(&e, cause, old, row)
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
	case *ReportHealth, *ReportHealthBatch:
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

// changedSince stands in for events that were not kept: it has one for each of some
// deletions, and for each row that was last changed at or after an index, if they are wanted.
func (s *Snapshot) changedSince(from uint64, deletions []deletion, wanted func(*Event) bool) []*Batch {
	batches := map[uint64]*Batch{}
	add := func(index uint64, event Event) {
		if !wanted(&event) {
			return
		}
		if batches[index] == nil {
			batches[index] = &Batch{Index: index}
		}
		batches[index].Events = append(batches[index].Events, event)
	}
	for _, d := range deletions {
		add(d.index, d.event)
	}
	for _, rows := range allTables {
		for index, row := range rows.modifyIndexes(s.txn) {
			if index < from {
				index = s.marks.Restored // a restore changes every row, and keeps its older index
			}
			if index >= from {
				add(index, rows.eventOf(nil, nil, row))
			}
		}
	}
	return slices.SortedFunc(maps.Values(batches), func(a, b *Batch) int { return cmp.Compare(a.Index, b.Index) })
}

// modifyIndexes yields the rows of a table that has events, each with the index of its last change.
func (t *Table[T]) modifyIndexes(txn *table.Txn) iter.Seq2[uint64, any] {
	return func(yield func(uint64, any) bool) {
		if t.events == nil {
			return
		}
		for row := range t.Scan(txn, byID, nil) {
			if !yield(t.events.modifyIndex(row), row) {
				return
			}
		}
	}
}
