package state

import structs "github.com/berth-scheduler/berth/nomad-structs"

// Tally is how a job is counted in its parent's summary and in the Backlog.
type Tally struct {
	Status   string
	ParentID string `msg:",omitempty"`
}

// Backlog counts the jobs that are pending: they wait, and nothing of them runs.
type Backlog struct{ Batch, Other int }

// Of returns the count that a type of job belongs to.
func (b *Backlog) Of(jobType string) *int {
	if isBatch(jobType) {
		return &b.Batch
	}
	return &b.Other
}

// PendingLike returns how many jobs are pending of the kind, batch or not, that a type belongs to.
func (s *Snapshot) PendingLike(jobType string) int { return *s.marks.Backlog.Of(jobType) }

// settleJobs brings up to date what follows from the jobs that an entry has changed.
func (t *tx) settleJobs() {
	// This may add a parent to t.jobs. Whether the loop then meets it makes no difference.
	for _, record := range t.jobs {
		if record.ChangeIndex != t.index {
			continue
		}
		job := record.Job()
		if tally := (Tally{record.Status(), job.ParentID}); tally != record.Tally {
			t.count(job, record.Tally, -1)
			t.count(job, tally, +1)
			record.Tally = tally
			t.summaryChanged(record)
		}
		if isParent(job) && job.JobModifyIndex == t.index {
			t.adoptChildren(record)
			t.updateSchedule(record)
		}
	}
}

// forgetJob is called before a job is deleted. Its parent goes on counting it as dead.
func (t *tx) forgetJob(key JobKey) {
	record := t.job(key)
	if record == nil {
		return
	}
	if record.Tally.Status != structs.JobStatusDead {
		t.count(record.Job(), record.Tally, -1)
		t.count(record.Job(), Tally{structs.JobStatusDead, record.Tally.ParentID}, +1)
	}
	t.deleteSchedule(key)
	if receipt := receipts.Find(t.txn, byJob, key.key()); receipt != nil {
		receipts.delete(t, receipt)
	}
}

func (t *tx) count(job *structs.Job, as Tally, change int) {
	if as.Status == structs.JobStatusPending {
		*t.marks.Backlog.Of(job.Type) += change
	}
	if as.ParentID == "" {
		return
	}
	key := JobKey{job.Namespace, as.ParentID}
	if parent := t.job(key); parent != nil && parent.Summary.Children != nil {
		parent = t.editJob(key)
		parent.Summary.Children = withChild(*parent.Summary.Children, as.Status, change)
		t.summaryChanged(parent)
	}
}

func withChild(children structs.JobChildrenSummary, status string, change int) *structs.JobChildrenSummary {
	switch status {
	case structs.JobStatusPending:
		children.Pending += change
	case structs.JobStatusRunning:
		children.Running += change
	case structs.JobStatusDead:
		children.Dead += change
	}
	return &children
}

// adoptChildren starts a new parent's count with what a purged one of its name has left.
func (t *tx) adoptChildren(parent *JobRecord) {
	if parent.Summary.Children != nil {
		return
	}
	for _, record := range t.jobs { // the table must be current before it is scanned
		jobs.Insert(t.txn, record)
	}
	key, children := parent.Key(), &structs.JobChildrenSummary{}
	for child := range jobs.Scan(t.txn, byID, append(nameKey(key.Namespace), key.ID+"/"...)) {
		if child.Tally.ParentID == key.ID {
			children = withChild(*children, child.Tally.Status, +1)
		}
	}
	parent.Summary.Children = children
}
