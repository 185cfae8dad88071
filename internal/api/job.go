package api

import (
	"net/url"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// JobPath returns the path of a job, whose ID may hold any character.
func JobPath(id string) string { return "job/" + url.PathEscape(id) }

// Scope is what Nomad's tools add to the body of a write.
type Scope struct {
	Region    string `json:",omitempty"`
	Namespace string `json:",omitempty"`
	SecretID  string `json:",omitempty"`
}

// JobStub is a job in a list.
type JobStub struct {
	ID                string
	ParentID          string
	Name              string
	Namespace         string
	Datacenters       []string
	NodePool          string
	Type              string
	Priority          int
	Periodic          bool
	ParameterizedJob  bool
	Stop              bool
	Status            string
	StatusDescription string
	JobSummary        *structs.JobSummary
	Meta              map[string]string `json:",omitempty"` // with meta=true
	SubmitTime        int64
	CreateIndex       uint64
	ModifyIndex       uint64
	JobModifyIndex    uint64
}

// JobRequest is the body of PUT /v1/validate/job and /v1/job/:id/explain.
type JobRequest struct {
	Job *structs.Job
	Scope
}

// JobRegisterRequest is the body of PUT /v1/jobs.
type JobRegisterRequest struct {
	Job            *structs.Job
	Submission     *structs.JobSubmission `json:",omitempty"`
	EnforceIndex   bool                   `json:",omitempty"`
	JobModifyIndex uint64                 `json:",omitempty"`
	PreserveCounts bool                   `json:",omitempty"`
	EvalPriority   int                    `json:",omitempty"`
	PolicyOverride bool                   `json:",omitempty"` // there are no Sentinel policies to override
	Scope
}

// JobWriteResponse answers a request to register, scale, evaluate or stop a job.
type JobWriteResponse struct {
	EvalID          string
	EvalCreateIndex uint64
	JobModifyIndex  uint64
	Warnings        string // one a line
	Index           uint64
}

// JobParseRequest is the body of PUT /v1/jobs/parse.
type JobParseRequest struct {
	JobHCL       string
	Variables    string // the text of a variable file
	Canonicalize bool
}

// JobValidateResponse answers PUT /v1/validate/job.
type JobValidateResponse struct {
	DriverConfigValidated bool
	ValidationErrors      []string
	Error                 string
	Warnings              string
}

// JobSubmission answers GET /v1/job/:id/submission.
type JobSubmission struct {
	structs.JobSubmission
	JobID          string
	Namespace      string
	Version        uint64
	JobModifyIndex uint64
}

// JobEvaluateRequest is the body of PUT /v1/job/:id/evaluate.
type JobEvaluateRequest struct {
	JobID       string
	EvalOptions struct{ ForceReschedule bool }
	Scope
}

// JobScaleRequest is the body of PUT /v1/job/:id/scale.
type JobScaleRequest struct {
	Count          *int              // nil only records an event
	Target         map[string]string // "Group", and optionally "Job" and "Namespace"
	Message        string
	Error          bool
	Meta           map[string]any
	PolicyOverride bool
	JobModifyIndex uint64 // if not 0, what the job's must be
	Scope
}

// JobScaleStatus answers GET /v1/job/:id/scale.
type JobScaleStatus struct {
	JobID          string
	Namespace      string
	JobCreateIndex uint64
	JobModifyIndex uint64
	JobStopped     bool
	TaskGroups     map[string]*GroupScaleStatus
}

// GroupScaleStatus counts one group's replicas.
type GroupScaleStatus struct {
	Desired   int
	Placed    int
	Running   int
	Healthy   int
	Unhealthy int
	Events    []ScaleEvent // newest first
}

// ScaleEvent records a request to scale a group.
type ScaleEvent struct {
	Count         *int
	PreviousCount int
	Message       string
	Error         bool
	Meta          map[string]any
	EvalID        string
	Time          int64
	CreateIndex   uint64
}

// JobExplanation answers /v1/job/:id/explain.
type JobExplanation struct {
	JobID     string
	Namespace string
	Groups    []GroupExplanation // in the job's order
}

// GroupExplanation says how many of a group's replicas wait, and why.
type GroupExplanation struct {
	Name    string
	Wanted  int
	Waiting int
	// Reasons leads from all nodes down to none. It is empty if there is room.
	Reasons []structs.RuledOut
	// Holds says why replicas that lack no node are not as the job asks.
	Holds []Hold `json:",omitempty"`
	// Room and Node answer the parameters room and node.
	Room *Room    `json:",omitempty"`
	Node *NodeFit `json:",omitempty"`
}
