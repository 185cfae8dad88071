package state

import (
	"cmp"

	"github.com/hashicorp/go-memdb"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// CheckVersion reports whether a job would be refused for its namespace and
// what that allows, its node pool, a change of type, or limits.
func (s *Snapshot) CheckVersion(job *structs.Job, limits JobLimits) error {
	var current *structs.Job
	if record := s.Job(JobKey{job.Namespace, job.ID}); record != nil {
		current = record.Job()
	}
	if err := checkPlace(s.read(), job, current); err != nil || onlyShrinks(job, current) {
		return err
	}
	return cmp.Or(checkNamespaceRules(s.Namespace(job.Namespace), job), limits.Check(job), s.marks.checkOversubscription(job))
}

func checkPlace(txn *memdb.Txn, job, current *structs.Job) error {
	switch {
	case namespaces.get(txn, nameKey(job.Namespace)) == nil:
		return errkind.New(errkind.Invalid, "job %q is in namespace %q, which does not exist: create it with `berth namespace apply`", job.ID, job.Namespace)
	case nodePools.get(txn, nameKey(job.NodePool)) == nil:
		return errkind.New(errkind.Invalid, "job %q is in node pool %q, which does not exist: start a node in it, or create it with `berth node pool apply`", job.ID, job.NodePool)
	case current != nil && current.Type != job.Type:
		return errkind.New(errkind.Invalid, "job %q cannot change from type %q to %q: purge it first with `berth job stop -purge`", job.ID, current.Type, job.Type)
	case current != nil && isParent(current) != isParent(job):
		return errkind.New(errkind.Invalid, "job %q cannot become, or cease to be, periodic or parameterized: purge it first with `berth job stop -purge`", job.ID)
	}
	return nil
}

// liveJob returns a job that matches and is not dead, if there is one.
func (t *tx) liveJob(matches func(*structs.Job) bool) *structs.Job {
	for _, record := range t.jobs { // the table must be current before it is scanned
		jobs.put(t.txn, record)
	}
	for record := range jobs.scan(t.txn, byID, nil) {
		if matches(record.Job()) && record.Status() != structs.JobStatusDead {
			return record.Job()
		}
	}
	return nil
}

// PutNamespace creates or replaces a namespace.
type PutNamespace struct{ Namespace *structs.Namespace }

func (*PutNamespace) kind() commandKind { return kindPutNamespace }

func (c *PutNamespace) apply(t *tx) error {
	c.Namespace.CreateIndex = t.index
	c.Namespace.ModifyIndex = t.index
	t.marks.Namespaces = t.index
	if old := namespaces.get(t.txn, nameKey(c.Namespace.Name)); old != nil {
		c.Namespace.CreateIndex = old.CreateIndex
	}
	namespaces.put(t.txn, c.Namespace)
	return nil
}

// DeleteNamespace removes a namespace whose jobs are all dead.
type DeleteNamespace struct{ Name string }

func (*DeleteNamespace) kind() commandKind { return kindDeleteNamespace }

func (c *DeleteNamespace) apply(t *tx) error {
	old := namespaces.get(t.txn, nameKey(c.Name))
	switch {
	case old == nil:
		return errkind.New(errkind.NotFound, "namespace not found")
	case c.Name == structs.DefaultNamespace:
		return errkind.New(errkind.Invalid, "the default namespace cannot be deleted")
	}
	if job := t.liveJob(func(j *structs.Job) bool { return j.Namespace == c.Name }); job != nil {
		return errkind.New(errkind.Conflict, "namespace %q still has job %q: stop its jobs first", c.Name, job.ID)
	}
	if err := t.checkNoVariables(c.Name); err != nil {
		return err
	}
	if err := t.checkNoVolumes(c.Name); err != nil {
		return err
	}
	namespaces.delete(t.txn, old)
	t.marks.Namespaces = t.index
	return nil
}

// PutNodePool creates or replaces a node pool.
type PutNodePool struct{ Pool *structs.NodePool }

func (*PutNodePool) kind() commandKind { return kindPutNodePool }

func (c *PutNodePool) apply(t *tx) error {
	if err := checkNotBuiltIn(c.Pool.Name); err != nil {
		return err
	}
	t.putNodePool(c.Pool)
	return nil
}

func checkNotBuiltIn(pool string) error {
	if pool == structs.DefaultNodePool || pool == structs.NodePoolAll {
		return errkind.New(errkind.Invalid, "node pool %q is built in and cannot be changed", pool)
	}
	return nil
}

func (t *tx) putNodePool(pool *structs.NodePool) {
	pool.CreateIndex = t.index
	pool.ModifyIndex = t.index
	t.marks.NodePools = t.index
	if old := nodePools.get(t.txn, nameKey(pool.Name)); old != nil {
		pool.CreateIndex = old.CreateIndex
	}
	nodePools.put(t.txn, pool)
}

// DeleteNodePool removes a node pool without nodes or live jobs.
type DeleteNodePool struct{ Name string }

func (*DeleteNodePool) kind() commandKind { return kindDeleteNodePool }

func (c *DeleteNodePool) apply(t *tx) error {
	old := nodePools.get(t.txn, nameKey(c.Name))
	if old == nil {
		return errkind.New(errkind.NotFound, "node pool not found")
	}
	if err := checkNotBuiltIn(c.Name); err != nil {
		return err
	}
	for record := range nodes.scan(t.txn, byID, nil) {
		if record.Node.NodePool == c.Name {
			return errkind.New(errkind.Conflict, "node pool %q still has node %q: move its nodes to another pool first", c.Name, record.Node.Name)
		}
	}
	if job := t.liveJob(func(j *structs.Job) bool { return j.NodePool == c.Name }); job != nil {
		return errkind.New(errkind.Conflict, "node pool %q still has job %q: stop its jobs first", c.Name, job.ID)
	}
	nodePools.delete(t.txn, old)
	t.marks.NodePools = t.index
	return nil
}
