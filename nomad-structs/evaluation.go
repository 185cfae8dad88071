package structs

import "time"

// Values of Evaluation.Status.
const (
	EvalStatusPending  = "pending"
	EvalStatusBlocked  = "blocked"
	EvalStatusComplete = "complete"
	EvalStatusCanceled = "canceled"
)

// Values of Evaluation.TriggeredBy.
const (
	EvalTriggerJobRegister       = "job-register"
	EvalTriggerJobDeregister     = "job-deregister"
	EvalTriggerJobScaling        = "job-scaling"
	EvalTriggerNodeUpdate        = "node-update"
	EvalTriggerAllocStop         = "alloc-stop"
	EvalTriggerAllocFailure      = "alloc-failure"
	EvalTriggerReconnect         = "reconnect"
	EvalTriggerDisconnectTimeout = "max-disconnect-timeout"
	EvalTriggerQueuedAllocs      = "queued-allocs"
	EvalTriggerDeployment        = "deployment-watcher"
	EvalTriggerNodeDrain         = "node-drain"
	EvalTriggerPreemption        = "preemption"
)

// Evaluation is a request to bring a job's allocations in line with the job,
// and the record of how that went. A job has at most one that is blocked.
type Evaluation struct {
	ID             string
	Namespace      string
	JobID          string
	JobModifyIndex uint64
	Type           string
	Priority       int
	TriggeredBy    string
	NodeID         string `msg:",omitempty"`
	DeploymentID   string `msg:",omitempty"`

	Status            string
	StatusDescription string    `msg:",omitempty"`
	WaitUntil         time.Time `msg:",omitempty"`
	PreviousEval      string    `msg:",omitempty"`
	BlockedEval       string    `msg:",omitempty"`

	// FailedTGAllocs says, by group, why replicas wait.
	FailedTGAllocs    map[string]*AllocMetric `msg:",omitempty"`
	QueuedAllocations map[string]int          `msg:",omitempty"`

	SnapshotIndex uint64 // the state that the scheduler saw
	CreateIndex   uint64
	ModifyIndex   uint64
	CreateTime    int64 // Unix nanoseconds
	ModifyTime    int64
}

// Open reports whether the scheduler has yet to finish with the evaluation.
func (e *Evaluation) Open() bool {
	return e.Status == EvalStatusPending || e.Status == EvalStatusBlocked
}

// AllocMetric accounts for every node when a group's replicas find no place.
type AllocMetric struct {
	// Reasons leads from all nodes down to none, in the order of the checks.
	// The other fields say the same in the form that Nomad's tools print.
	Reasons []RuledOut

	NodesEvaluated     int
	NodesInPool        int
	NodesAvailable     map[string]int // by datacenter
	NodesFiltered      int
	ClassFiltered      map[string]int
	ConstraintFiltered map[string]int
	NodesExhausted     int
	ClassExhausted     map[string]int
	DimensionExhausted map[string]int
	CoalescedFailures  int // the number of waiting replicas, less one
}

// RuledOut counts the nodes that one check turned down.
type RuledOut struct {
	Reason  Reason
	Subject string // what the check was about, such as a network mode
	Nodes   int
	Message string // the cause
	Remedy  string
}
