package api

import (
	"time"

	"github.com/berth-scheduler/berth/internal/api/jobdiff"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// JobPlanRequest is the body of PUT /v1/job/:id/plan.
type JobPlanRequest struct {
	Job            *structs.Job
	Diff           bool
	PolicyOverride bool `json:",omitempty"` // there are no Sentinel policies to override
	Scope
}

// JobPlanResponse is what running a job would do.
type JobPlanResponse struct {
	JobModifyIndex     uint64 // of the stored job; 0 if there is none
	Diff               *jobdiff.JobDiff
	Annotations        PlanAnnotations
	FailedTGAllocs     map[string]*structs.AllocMetric
	NextPeriodicLaunch time.Time // zero if there is none
	Warnings           string
	Index              uint64
}

// PlanAnnotations sums a plan up by group.
type PlanAnnotations struct {
	DesiredTGUpdates map[string]DesiredUpdates
}

// DesiredUpdates counts what a plan means for one group's replicas.
type DesiredUpdates struct {
	Ignore            int
	Place             int
	Stop              int
	InPlaceUpdate     int
	DestructiveUpdate int
	Migrate           int
	Canary            int
	Preemptions       int
}

// JobVersionsResponse answers GET /v1/job/:id/versions.
type JobVersionsResponse struct {
	Versions []*structs.Job // newest first
	Diffs    []*jobdiff.JobDiff
}
