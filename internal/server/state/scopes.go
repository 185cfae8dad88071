package state

import (
	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/server/state/table"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func checkPlace(txn *table.Txn, job, current *structs.Job) error {
	switch {
	case Namespaces.Get(txn, nameKey(job.Namespace)) == nil:
		return errkind.New(errkind.Invalid, "job %q is in namespace %q, which does not exist: create it with `berth namespace apply`",
			job.ID, job.Namespace)
	case NodePools.Get(txn, nameKey(job.NodePool)) == nil:
		return errkind.New(errkind.Invalid,
			"job %q is in node pool %q, which does not exist: start a node in it, or create it with `berth node pool apply`",
			job.ID, job.NodePool)
	case current != nil && current.Type != job.Type:
		return errkind.New(errkind.Invalid, "job %q cannot change from type %q to %q: purge it first with `berth job stop -purge`",
			job.ID, current.Type, job.Type)
	case current != nil && isParent(current) != isParent(job):
		return errkind.New(errkind.Invalid,
			"job %q cannot become, or cease to be, periodic or parameterized: purge it first with `berth job stop -purge`", job.ID)
	}
	return nil
}

// liveJob returns a job that matches and is not dead, if there is one.
func (t *tx) liveJob(matches func(*structs.Job) bool) *structs.Job {
	for _, record := range t.jobs { // the table must be current before it is scanned
		jobs.Insert(t.txn, record)
	}
	for record := range jobs.Scan(t.txn, byID, nil) {
		if matches(record.Job()) && record.Status() != structs.JobStatusDead {
			return record.Job()
		}
	}
	return nil
}
