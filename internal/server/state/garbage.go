package state

import (
	"cmp"
	"iter"
	"slices"
	"time"

	"github.com/berth-scheduler/berth/internal/feature"
	"github.com/berth-scheduler/berth/internal/resource/ipam"
	"github.com/berth-scheduler/berth/internal/server/state/table"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// collectLimit bounds the IDs in one Collect.
const collectLimit = 4096

// Retention is how long finished things are kept. The zero value keeps nothing.
type Retention struct {
	Jobs       time.Duration
	Evals      time.Duration // and allocations
	BatchEvals time.Duration // the same, for batch and sysbatch jobs
	Nodes      time.Duration
	Tokens     time.Duration
	// Deployments, if set, takes the place of Evals and FailedEvals for deployments.
	Deployments time.Duration
	// FailedJobs and FailedEvals take the place of Jobs and Evals for what has failed, if they are longer.
	FailedJobs, FailedEvals time.Duration
}

// ofJobWith is how long an ended allocation keeps its dead job.
func (r Retention) ofJobWith(alloc *structs.Allocation) time.Duration {
	if wentWrong(alloc) {
		return max(r.Jobs, r.FailedJobs)
	}
	return r.Jobs
}

func (r Retention) ofAlloc(alloc *structs.Allocation) time.Duration {
	if wentWrong(alloc) && !isBatch(alloc.Job.Type) {
		return max(r.Evals, r.FailedEvals)
	}
	return r.ofEvals(alloc.Job.Type)
}

func (r Retention) ofDeployment(d *structs.Deployment) time.Duration {
	if d.Status == structs.DeploymentFailed {
		return cmp.Or(r.Deployments, max(r.Evals, r.FailedEvals))
	}
	return cmp.Or(r.Deployments, r.Evals)
}

// wentWrong reports whether an operator may want to know why an allocation ended.
func wentWrong(alloc *structs.Allocation) bool {
	unhealthy := alloc.Rollout != nil && alloc.Rollout.Healthy != nil && !*alloc.Rollout.Healthy
	return unhealthy || alloc.ClientStatus == structs.AllocClientFailed || alloc.ClientStatus == structs.AllocClientLost
}

func (r Retention) ofEvals(jobType string) time.Duration {
	if isBatch(jobType) {
		return r.BatchEvals
	}
	return r.Evals
}

func isBatch(jobType string) bool {
	return jobType == structs.JobTypeBatch || jobType == structs.JobTypeSysBatch
}

// Collect removes what is finished. It passes over whatever has come back to life.
type Collect struct {
	Time        int64
	Jobs        []DeadJob // each with all of its allocations and evaluations
	Allocs      []string
	Evals       []string
	Nodes       []string
	Tokens      []string
	Deployments []string
}

// DeadJob names a job as it was when it was found dead.
type DeadJob struct {
	Job         JobKey
	ChangeIndex uint64
}

func (c *Collect) size() int {
	return len(c.Jobs) + len(c.Allocs) + len(c.Evals) + len(c.Nodes) + len(c.Tokens) + len(c.Deployments)
}

func (c *Collect) apply(t *tx) error {
	for _, dead := range c.Jobs {
		if record := t.job(dead.Job); record != nil && record.ChangeIndex == dead.ChangeIndex {
			t.deleteAllocs(slices.Collect(allocs.Scan(t.txn, byJob, dead.Job.key())))
			t.deleteEvals(slices.Collect(evals.Scan(t.txn, byJob, dead.Job.key())))
			t.deleteJob(dead.Job, c.Time)
		}
	}
	t.deleteAllocs(allocs.getAll(t.txn, c.Allocs))
	t.deleteEvals(evals.getAll(t.txn, c.Evals))
	t.deleteDeployments(deployments.getAll(t.txn, c.Deployments))
	for _, record := range nodes.getAll(t.txn, c.Nodes) {
		if isVacant(t.txn, record.Node) {
			t.deleteNode(record)
		}
	}
	if len(c.Nodes) > 0 {
		t.serveWaitingNodes(c.Time)
	}
	for _, record := range Tokens.getAll(t.txn, c.Tokens) {
		Tokens.delete(t, record)
	}
	return nil
}

func (t *tx) deleteAllocs(list []*structs.Allocation) {
	released := where(slices.Values(list), func(alloc *structs.Allocation) bool { return alloc.Released })
	for alloc := range released {
		allocs.delete(t, alloc)
		t.noteAlloc(alloc, AllocDeleted)
		t.awaited.count(alloc, nil)
		t.noteCollected(AllocJob(alloc))
	}
	leaveCohorts(t.txn, released)
}

func (t *tx) deleteEvals(list []*structs.Evaluation) {
	for _, eval := range list {
		if !eval.Open() {
			evals.delete(t, eval)
			t.noteCollected(EvalJob(eval))
		}
	}
}

// noteCollected wakes those who watch a job of which a row is deleted.
func (t *tx) noteCollected(key JobKey) {
	if t.has(feature.CollectionWakesJob) {
		t.editJob(key)
	}
}

// isVacant reports whether a node is down and is known to hold nothing.
func isVacant(txn *table.Txn, node *structs.Node) bool {
	return node.Status == structs.NodeStatusDown && !node.Unheard && isEmpty(holders(txn, node.ID))
}

func isEmpty[T any](rows iter.Seq[T]) bool {
	for range rows {
		return false
	}
	return true
}

// Garbage returns the commands that remove what has been finished for long enough.
// Nothing that holds a resource is ever garbage, nor what leads a successor to its data.
func (s *Snapshot) Garbage(now time.Time, keep Retention) []*Collect {
	sweep := sweep{Snapshot: s, now: now, keep: keep}
	sweep.findData()
	sweep.jobs()
	sweep.allocsAndEvals()
	for d := range s.Deployments("") { // the latest stays, or its version would be rolled out again
		if key := DeploymentJob(d); s.Job(key).Deployment != d.ID && sweep.older(d.ModifyTime, keep.ofDeployment(d)) {
			batch := sweep.batch()
			batch.Deployments = append(batch.Deployments, d.ID)
		}
	}
	for node := range s.Nodes("") {
		_, awaited := sweep.dataNodes[node.ID]
		if !awaited && sweep.older(node.StatusUpdatedAt*int64(time.Second), keep.Nodes) && isVacant(s.txn, node) {
			batch := sweep.batch()
			batch.Nodes = append(batch.Nodes, node.ID)
		}
	}
	for record := range s.Tokens("") {
		if expiry := record.Token.ExpirationTime; expiry != nil && now.Sub(*expiry) >= keep.Tokens {
			batch := sweep.batch()
			batch.Tokens = append(batch.Tokens, record.Token.AccessorID)
		}
	}
	return sweep.batches
}

type sweep struct {
	*Snapshot
	now     time.Time
	keep    Retention
	batches []*Collect

	// dataAllocs lead to data that a successor may take, and dataNodes have data that one is to copy.
	dataAllocs, dataNodes Set[string]
}

func (s *sweep) findData() {
	for record := range s.Jobs(AllNamespaces, "") {
		for _, data := range s.keptData(record) {
			for _, alloc := range data.chain {
				s.dataAllocs.Add(alloc.ID)
			}
			if data.leaves {
				s.dataNodes.Add(data.holder().NodeID)
			}
		}
	}
}

func (s *sweep) batch() *Collect {
	if len(s.batches) == 0 || s.batches[len(s.batches)-1].size() >= collectLimit {
		s.batches = append(s.batches, &Collect{Time: s.now.UnixNano()})
	}
	return s.batches[len(s.batches)-1]
}

// older treats no retention as none, whatever the clock of an earlier leader said.
func (s *sweep) older(unixNano int64, retention time.Duration) bool {
	return retention == 0 || s.now.Sub(time.Unix(0, unixNano)) >= retention
}

func (s *sweep) jobs() {
	for record := range s.Jobs(AllNamespaces, "") {
		if s.isDead(record) {
			batch := s.batch()
			batch.Jobs = append(batch.Jobs, DeadJob{record.Key(), record.ChangeIndex})
		}
	}
}

// isDead spares a service that is only scaled to zero, or out of attempts, and any
// job with a sticky address or, unless it is batch work, with a sticky disk.
func (s *sweep) isDead(record *JobRecord) bool {
	job := record.Job()
	meantToRun := !job.Stop && !isBatch(job.Type)
	if record.Status() != structs.JobStatusDead || record.OpenEvals > 0 || meantToRun || !s.older(job.SubmitTime, s.keep.Jobs) {
		return false
	}
	stopped := *job
	stopped.Stop = true
	for alloc := range s.JobAllocs(record.Key()) {
		_, hasData := s.dataAllocs[alloc.ID]
		if !alloc.Released || hasData && !isBatch(job.Type) || !s.older(alloc.ModifyTime, s.keep.ofJobWith(alloc)) {
			return false
		}
	}
	return isEmpty(where(s.KeptAddresses(record.Key()), func(claim *structs.AddressClaim) bool { return ipam.Keeps(&stopped, claim) }))
}

func (s *sweep) allocsAndEvals() {
	var cited Set[string]
	unreplaced := s.awaitingReplacement()
	for alloc := range s.Allocs("") {
		_, awaits := unreplaced[alloc.ID]
		_, hasData := s.dataAllocs[alloc.ID]
		if alloc.Released && !awaits && !hasData && s.older(alloc.ModifyTime, s.keep.ofAlloc(alloc)) && !s.standsForReplica(alloc) {
			batch := s.batch()
			batch.Allocs = append(batch.Allocs, alloc.ID)
		} else {
			cited.Add(alloc.EvalID)
		}
	}
	for eval := range s.Evals("") {
		if _, kept := cited[eval.ID]; !kept && !eval.Open() && s.older(eval.ModifyTime, s.keep.ofEvals(eval.Type)) {
			batch := s.batch()
			batch.Evals = append(batch.Evals, eval.ID)
		}
	}
}

// standsForReplica reports whether the scheduler would run a replica again, or
// forget its failures, if this ended allocation were gone.
func (s *sweep) standsForReplica(alloc *structs.Allocation) bool {
	record := s.Job(AllocJob(alloc))
	if record == nil || record.Job().Stop || alloc.ToldToStop() {
		return false
	}
	if alloc.Job.Type == structs.JobTypeSystem && s.Node(alloc.NodeID) == nil {
		return false
	}
	return alloc.ClientStatus == structs.AllocClientFailed || alloc.JobModifyIndex == record.Job().JobModifyIndex
}

// awaitingReplacement returns the last allocation of each replica in groups that wait for room.
// A replacement takes its version and its attempts from that one, and a rollout counts it as down.
func (s *sweep) awaitingReplacement() (ids Set[string]) {
	type replicaSlot struct {
		group, nodeID string
		index         int
		canary        bool
	}
	for record := range s.Jobs(AllNamespaces, "") {
		if record.OpenEvals == 0 || record.Job().Stop {
			continue
		}
		last := map[replicaSlot]*structs.Allocation{}
		for alloc := range s.JobAllocs(record.Key()) {
			key := replicaSlot{group: alloc.TaskGroup, index: alloc.Index, canary: alloc.Rollout != nil && alloc.Rollout.Canary}
			if alloc.Job.Type == structs.JobTypeSystem {
				key.nodeID = alloc.NodeID
			}
			if other := last[key]; other == nil || other.CreateIndex < alloc.CreateIndex {
				last[key] = alloc
			}
		}
		for key, alloc := range last {
			nodeExists := key.nodeID == "" || s.Node(key.nodeID) != nil
			if alloc.NextAllocation == "" && record.Summary.Summary[key.group].Queued > 0 && nodeExists {
				ids.Add(alloc.ID)
			}
		}
	}
	return ids
}
