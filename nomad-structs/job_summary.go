package structs

// JobSummary counts a job's allocations by group and status.
type JobSummary struct {
	JobID     string
	Namespace string
	Summary   map[string]TaskGroupSummary
	// Children is set for a periodic or parameterized job.
	Children    *JobChildrenSummary `msg:",omitempty"`
	CreateIndex uint64
	ModifyIndex uint64
}

// JobChildrenSummary counts the jobs that were launched or dispatched from
// another, by status. Dead includes those that have been collected.
type JobChildrenSummary struct {
	Pending int
	Running int
	Dead    int
}

// TaskGroupSummary counts one group's allocations. Queued replicas have none yet.
type TaskGroupSummary struct {
	Queued   int
	Starting int
	Running  int
	Complete int
	Failed   int
	Lost     int
	Unknown  int
}
