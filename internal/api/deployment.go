package api

import "time"

// SearchDeployments is the kind of object that deployments are in a search.
const SearchDeployments = "deployment"

// Deployment is the rollout of one version of a job; see structs.Deployment.
type Deployment struct {
	ID                 string
	Namespace          string
	JobID              string
	JobVersion         uint64
	JobModifyIndex     uint64
	JobSpecModifyIndex uint64
	JobCreateIndex     uint64
	TaskGroups         map[string]*DeploymentState
	Status             string
	StatusDescription  string
	CreateIndex        uint64
	ModifyIndex        uint64
	CreateTime         int64
	ModifyTime         int64
}

// DeploymentState is one group's part of a deployment.
type DeploymentState struct {
	AutoRevert        bool
	AutoPromote       bool
	ProgressDeadline  time.Duration
	RequireProgressBy time.Time
	// WaitsForRoom is set while the deadline is lifted, since room is the only obstacle.
	WaitsForRoom    bool `json:",omitempty"`
	Promoted        bool
	PlacedCanaries  []string
	DesiredCanaries int
	DesiredTotal    int
	PlacedAllocs    int
	HealthyAllocs   int
	UnhealthyAllocs int
}

// AllocDeploymentStatus says whether an allocation has been found healthy.
type AllocDeploymentStatus struct {
	Healthy   *bool
	Timestamp time.Time
	Canary    bool
	Cause     string `json:",omitempty"` // why it is unhealthy
}

// DeploymentRequest is the body of PUT /v1/deployment/ACTION/:id. Each action reads its own fields.
type DeploymentRequest struct {
	DeploymentID           string
	All                    bool     `json:",omitempty"` // promote
	Groups                 []string `json:",omitempty"`
	PromotedAt             int64    `json:",omitempty"` // the servers use their own clock
	Pause                  bool     `json:",omitempty"`
	HealthyAllocationIDs   []string `json:",omitempty"` // allocation-health
	UnhealthyAllocationIDs []string `json:",omitempty"`
	Scope
}

// DeploymentUpdateResponse answers a DeploymentRequest.
type DeploymentUpdateResponse struct {
	EvalID                string
	EvalCreateIndex       uint64
	DeploymentModifyIndex uint64
	RevertedJobVersion    *uint64
	Index                 uint64
}

// JobRevertRequest is the body of PUT /v1/job/:id/revert.
type JobRevertRequest struct {
	JobID               string
	JobVersion          uint64
	EnforcePriorVersion *uint64
	Scope
}

// JobStabilityRequest is the body of PUT /v1/job/:id/stable.
type JobStabilityRequest struct {
	JobID      string
	JobVersion uint64
	Stable     bool
	Scope
}
