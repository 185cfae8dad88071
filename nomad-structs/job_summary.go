package structs

// JobSummary counts a job's allocations by group and status.
type JobSummary struct {
	JobID       string
	Namespace   string
	Summary     map[string]TaskGroupSummary
	CreateIndex uint64
	ModifyIndex uint64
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
