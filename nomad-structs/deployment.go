package structs

import "time"

// Values of Deployment.Status.
const (
	DeploymentRunning    = "running"
	DeploymentPaused     = "paused"
	DeploymentSuccessful = "successful"
	DeploymentFailed     = "failed"
	DeploymentCancelled  = "cancelled"
)

// Deployment is the rollout of one version of a service job.
type Deployment struct {
	ID             string
	Namespace      string
	JobID          string
	JobVersion     uint64
	JobModifyIndex uint64
	JobCreateIndex uint64
	// TaskGroups has the groups that are rolled out at a pace.
	TaskGroups        map[string]DeploymentState
	Status            string
	StatusDescription string
	CreateIndex       uint64
	ModifyIndex       uint64
	CreateTime        int64 // Unix nanoseconds
	ModifyTime        int64
}

// DeploymentState is one group's part of a deployment.
type DeploymentState struct {
	AutoRevert       bool
	AutoPromote      bool
	ProgressDeadline time.Duration
	// RequireProgressBy is when the deployment fails unless another allocation has
	// become healthy, in Unix nanoseconds. 0 means never.
	RequireProgressBy int64
	// WaitsForRoom is set from when a deadline is lifted, since room is the only obstacle, until that changes.
	WaitsForRoom    bool `msg:",omitempty" level:"2"`
	Promoted        bool
	DesiredCanaries int
	DesiredTotal    int
	PlacedCanaries  []string
	PlacedAllocs    int
	// HealthyAllocs leaves out those that have since ended or been stopped.
	HealthyAllocs   int
	HealthyCanaries int
	UnhealthyAllocs int
}

// Active reports whether the deployment has yet to end.
func (d *Deployment) Active() bool {
	return d.Status == DeploymentRunning || d.Status == DeploymentPaused
}

// NeedsPromotion reports whether the group goes no further than its canaries for now.
func (s DeploymentState) NeedsPromotion() bool { return s.DesiredCanaries > 0 && !s.Promoted }

// Rollout is the part that an allocation has in a deployment, or in replacing
// an allocation of a draining node.
type Rollout struct {
	DeploymentID string `msg:",omitempty"` // empty for a drain
	Canary       bool   `msg:",omitempty"` // until it is promoted
	// Healthy is nil until the node or an operator sets it, at Time.
	Healthy *bool  `msg:",omitempty"`
	Time    int64  `msg:",omitempty"`
	Cause   string `msg:",omitempty"` // why it is unhealthy
}

// HealthPolicy says how a node decides on an allocation's health.
type HealthPolicy struct {
	// UseChecks asks for passing checks as well as running tasks.
	UseChecks       bool
	MinHealthyTime  time.Duration
	HealthyDeadline time.Duration
}

// AwaitsHealth reports whether the allocation's node is to report its health now, and how.
func (a *Allocation) AwaitsHealth() (HealthPolicy, bool) {
	if a.Rollout == nil || a.Rollout.Healthy != nil || a.ToldToStop() {
		return HealthPolicy{}, false
	}
	group := a.Group()
	if u := group.Update; a.Rollout.DeploymentID != "" && u != nil {
		return HealthPolicy{u.HealthCheck == "checks", *u.MinHealthyTime, u.HealthyDeadline}, u.HealthCheck != "manual"
	}
	m := group.Migration()
	return HealthPolicy{m.HealthCheck == "checks", *m.MinHealthyTime, m.HealthyDeadline}, true
}

// Migration returns the group's migrate block, or the default one. It is not to be changed.
func (g *TaskGroup) Migration() *MigrateStrategy {
	if g.Migrate == nil {
		return &defaultMigrate
	}
	return g.Migrate
}

// AllocHealth is a node's or an operator's report of whether an allocation in a rollout is healthy.
type AllocHealth struct {
	AllocID      string
	DeploymentID string // that of the Rollout that it is about
	Healthy      bool
	Cause        string
}
