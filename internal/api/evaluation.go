package api

import (
	"time"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Evaluation is an evaluation, alone or in a list.
type Evaluation struct {
	ID                string
	Namespace         string
	JobID             string
	JobModifyIndex    uint64
	Type              string
	Priority          int
	TriggeredBy       string
	NodeID            string
	DeploymentID      string
	Status            string
	StatusDescription string
	WaitUntil         time.Time `json:",omitzero"`
	PreviousEval      string
	BlockedEval       string
	FailedTGAllocs    map[string]*structs.AllocMetric
	QueuedAllocations map[string]int
	RelatedEvals      []*Evaluation `json:",omitempty"` // with related=true
	SnapshotIndex     uint64
	CreateIndex       uint64
	ModifyIndex       uint64
	CreateTime        int64
	ModifyTime        int64
}
