package state

// Tally is how a job is counted in its parent's summary and in the Backlog.
type Tally struct {
	Status   string
	ParentID string `msg:",omitempty"`
}

// Backlog counts the jobs that are pending: they wait, and nothing of them runs.
type Backlog struct{ Batch, Other int }

// settleJobs is called after each entry.
func (t *tx) settleJobs() {}

// forgetJob is called before a job is deleted.
func (t *tx) forgetJob(JobKey) {}
