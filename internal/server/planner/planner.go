package planner

import (
	"cmp"
	"errors"
	"iter"
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/berth-scheduler/berth/internal/base/uuid"
	"github.com/berth-scheduler/berth/internal/feature"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
	"github.com/berth-scheduler/berth/scheduler"
)

const (
	// A plan changes at most planLimit allocations. A larger job then goes to
	// the back of the queue, so that it holds up no other.
	planLimit = 1000
	// A batch is closed once it changes as many, or has taken batchPasses jobs.
	batchPasses = 128
	// batchEffort closes it too, after a millisecond or two of examining nodes.
	batchEffort = 8000
)

// Planner decides what the leader commits next. It has no goroutines, clock or
// I/O, so a test can drive it step by step.
type Planner struct {
	log      hclog.Logger
	random   *rand.ChaCha8
	term     uint64
	sequence uint64

	snapshot *state.Snapshot
	// cluster is snapshot plus the placements in flight.
	cluster        *scheduler.Cluster
	stale          state.Set[string] // nodes on which a rejected plan had reserved
	staleAddresses state.Set[netip.Addr]
	staleVolumes   state.Set[state.VolumeKey]
	pending        []*pendingBatch
	queue          *jobQueue
	sharing        sharing
	summaries      summaries
}

// pendingBatch is a batch in flight, whose outcome is not known yet.
type pendingBatch struct {
	sequence uint64
	jobs     []*queuedJob
	plans    []*scheduler.Plan
}

// New returns the planner of a new leader, which knows only the state.
func New(snapshot *state.Snapshot, term uint64, seed [32]byte, log hclog.Logger) *Planner {
	p := &Planner{
		log: log, random: rand.NewChaCha8(seed), term: term, sequence: snapshot.PlanSequence(),
		snapshot: snapshot, cluster: viewOf(snapshot), queue: newJobQueue(), summaries: newSummaries(),
	}
	var open []*structs.Evaluation
	for eval := range snapshot.Evals("") {
		if eval.Open() {
			open = append(open, eval)
		}
	}
	slices.SortStableFunc(open, byAge)
	for _, eval := range open {
		p.request(state.EvalJob(eval))
	}
	for record := range snapshot.Jobs(state.AllNamespaces, "") {
		deployment := snapshot.Deployment(record.Deployment)
		if followsNodes(record.Job()) || deployment != nil && deployment.Active() || exceedsCount(record) {
			p.request(record.Key())
		}
	}
	for node := range snapshot.Nodes("") {
		if node.Draining() {
			for alloc := range snapshot.Holders(node.ID) {
				p.request(state.AllocJob(alloc))
			}
		}
	}
	return p
}

// followsNodes reports whether any change of nodes queues a job. A sysbatch
// job is for the nodes of the moment, unless it has to wait.
func followsNodes(job *structs.Job) bool {
	return job != nil && !job.Stop && job.Type == structs.JobTypeSystem
}

// exceedsCount reports whether a service runs replicas beyond its count, which stop as others begin to serve.
func exceedsCount(record *state.JobRecord) bool {
	job := record.Job()
	return job.Type == structs.JobTypeService && slices.ContainsFunc(job.TaskGroups, func(group *structs.TaskGroup) bool {
		counts := record.Summary.Summary[group.Name]
		return counts.Starting+counts.Running > *group.Count
	})
}

func (p *Planner) request(key state.JobKey) {
	priority := 0
	for eval := range p.snapshot.OpenEvals(key) {
		priority = max(priority, eval.Priority)
	}
	size := unsized
	if record := p.snapshot.Job(key); record != nil {
		priority = cmp.Or(priority, record.Job().Priority)
		size = sizeOf(record.Job())
	}
	p.queue.request(key, priority, size)
}

func sizeOf(job *structs.Job) jobSize {
	if job.Type == structs.JobTypeSystem || job.Type == structs.JobTypeSysBatch {
		return unsized
	}
	replicas := 0
	for _, group := range job.TaskGroups {
		replicas += *group.Count
	}
	if replicas > smallJob {
		return bulk
	}
	return small
}

// Observe brings the view up to date, and wakes the jobs that the changes may help.
func (p *Planner) Observe(snapshot *state.Snapshot, changes state.Changes) error {
	if changes.Reset {
		return errors.New("the state was replaced")
	}
	if policies := state.NetworkPolicies.Topic(); snapshot.IndexOf(policies) != p.snapshot.IndexOf(policies) {
		p.cluster.SetPolicies(snapshot.PolicySet())
	}
	p.snapshot = snapshot
	p.cluster.SetFeatureLevel(snapshot.Level())
	p.summaries.observe(changes.Allocs)
	for id := range changes.Nodes {
		p.stale.Add(id)
	}
	for id := range changes.Freed {
		p.stale.Add(id)
	}
	if len(p.stale) > 0 {
		nodeIDs := slices.Sorted(maps.Keys(p.stale)) // in a fixed order, so that a seed replays
		p.reload(nodeIDs)
		p.queue.wake(p.cluster, nodeIDs, len(changes.Nodes) > 0)
		p.stale = nil
	}
	for address := range changes.Addresses {
		p.staleAddresses.Add(address)
	}
	if change := p.cluster.TakeOccupancyChange(); change != scheduler.OccupancySame {
		p.queue.wakeForAddresses(p.cluster, change == scheduler.OccupancyShrank, true)
	}
	if changes.Pools || len(p.staleAddresses) > 0 {
		p.reloadAddresses(changes.Pools)
		p.queue.wakeForAddresses(p.cluster, true, changes.Pools)
	}
	for volume := range changes.Volumes {
		p.staleVolumes.Add(volume)
	}
	if changes.Rules || len(p.staleVolumes) > 0 {
		p.queue.wakeForVolumes(p.staleVolumes, changes.Rules)
		p.staleVolumes = nil
	}
	p.queue.wakeBlocked(changes.Vacated)
	p.queue.wakePaced(changes.HealthChanged, changes.Unproven)
	for _, key := range changes.Evaluated {
		p.request(key)
	}
	return nil
}

// SetServers replaces the servers' own addresses, which no allocation gets. Observe must follow it.
func (p *Planner) SetServers(addresses []netip.Addr) { p.cluster.SetServers(addresses) }

// unapplied yields the placements that are in the view but not yet in the snapshot.
func (p *Planner) unapplied() iter.Seq[*structs.Allocation] {
	return func(yield func(*structs.Allocation) bool) {
		for _, batch := range p.pending {
			if batch.sequence <= p.snapshot.PlanSequence() {
				continue
			}
			for _, plan := range batch.plans {
				for _, alloc := range plan.Place {
					if !yield(alloc) {
						return
					}
				}
			}
		}
	}
}

func (p *Planner) reloadAddresses(all bool) {
	if all {
		p.cluster.SetPools(slices.Collect(p.snapshot.IPPools("")), p.snapshot.AddressClaims())
	}
	for address := range p.staleAddresses {
		p.cluster.SetAddress(address, p.snapshot.AddressClaim(address))
	}
	p.staleAddresses = nil
	for alloc := range p.unapplied() {
		p.cluster.ClaimAddresses(alloc)
	}
}

func (p *Planner) reload(nodeIDs []string) {
	inFlight := map[string][]*structs.Allocation{}
	for alloc := range p.unapplied() {
		if _, stale := p.stale[alloc.NodeID]; stale {
			inFlight[alloc.NodeID] = append(inFlight[alloc.NodeID], alloc)
		}
	}
	for _, id := range nodeIDs {
		node := p.snapshot.Node(id)
		if node != p.cluster.Node(id) {
			p.summaries.recheckNode(p.snapshot, id)
		}
		if node != nil {
			holders := slices.AppendSeq(inFlight[id], p.snapshot.Holders(id))
			p.wakeUpgraded(node, holders)
			p.cluster.SetNode(node, holders)
			p.wakePlugins(node, holders)
		} else {
			p.cluster.RemoveNode(id)
		}
	}
}

// Busy reports whether a job can be scheduled now.
func (p *Planner) Busy() bool {
	return p.queue.busy() && (!p.queue.bulkIsNext() || !p.sharing.holdsBulk())
}

// NextAlarm returns when a job next needs a pass for a delayed evaluation.
func (p *Planner) NextAlarm() (time.Time, bool) { return p.queue.nextAlarm() }

// NextBatch plans for the next jobs in line, and returns what there is to
// commit, or nil. Each batch must be answered with Committed, in order.
func (p *Planner) NextBatch(now time.Time) *state.CommitPlans {
	p.queue.wakeDue(now)
	var plans []state.Plan
	batch := &pendingBatch{sequence: p.sequence + 1}
	size, limit := 0, p.sharing.limit(now)
	var unfinished []*queuedJob
	lowest := 0                          // a priority below that of an unfinished pass could take the room that it is about to ask for
	p.pending = append(p.pending, batch) // so that each pass sees the placements of those before it
	effortEnd, urgent := p.cluster.Effort()+batchEffort, !p.queue.onlyOutdated()
	for passes := 0; passes < batchPasses && size < limit; passes++ {
		if urgent && plans != nil && p.queue.onlyOutdated() { // real work is not kept waiting for explanations
			break
		}
		if p.queue.bulkIsNext() && (p.sharing.lastSmall == batch.sequence || !p.sharing.admitBulk()) {
			break
		}
		job := p.queue.next(p.cluster, effortEnd, lowest)
		if job == nil {
			break
		}
		wasSmall := job.size == small
		plan, entry := p.runPass(job, now, limit)
		job.size = unsized
		if plan.Unfinished || plan.Size() > smallJob {
			job.size = bulk
		}
		if plan.Unfinished {
			unfinished = append(unfinished, job)
			lowest = job.priority
			size += limit / 2
			continue
		}
		if entry == nil {
			p.queue.finish(job, false)
			continue
		}
		p.cluster.Reserve(plan)
		size += plan.Size()
		if wasSmall {
			p.sharing.notePlan(batch.sequence, now)
		}
		plans = append(plans, *entry)
		batch.jobs, batch.plans = append(batch.jobs, job), append(batch.plans, plan)
	}
	for _, job := range unfinished { // only now, so that each gets one slice
		p.queue.suspend(job)
	}
	if plans == nil {
		p.pending = p.pending[:len(p.pending)-1]
		return nil
	}
	p.sequence = batch.sequence
	return &state.CommitPlans{Term: p.term, Sequence: p.sequence, SnapshotIndex: p.snapshot.Index(), Time: now.UnixNano(), Plans: plans}
}

// runPass schedules one job. The entry is nil if there is nothing to record.
func (p *Planner) runPass(queued *queuedJob, now time.Time, limit int) (*scheduler.Plan, *state.Plan) {
	pass := pass{key: queued.key, record: p.snapshot.Job(queued.key), level: p.snapshot.Level(), now: now, newID: p.newID}
	var job *structs.Job // a parent is scheduled for what a purged job of its name has left
	if pass.record != nil {
		job = pass.record.Runnable()
		pass.deployment = p.snapshot.Deployment(pass.record.Deployment)
	}
	pass.plan = p.scheduleChanges(queued.key, scheduler.Request{Job: job, Now: now, Limit: limit})
	if pass.plan.Unfinished {
		return pass.plan, nil
	}
	for range p.snapshot.KeptBeyondCount(queued.key, job, pass.plan.Deferred) {
		pass.freesAddresses = true
		break
	}
	entry := pass.entry(slices.SortedStableFunc(p.snapshot.OpenEvals(queued.key), byAge), p.snapshot.Index())
	if entry != nil && p.snapshot.Has(feature.DeferredCountKeepsAddresses) {
		entry.Deferred = pass.plan.Deferred
	}
	queued.paced, queued.watchesUnproven = pass.plan.Paced, pass.plan.WatchesUnproven
	p.queue.note(queued, pass.plan.Need(), followsNodes(pass.job()), pass.alarm)
	return pass.plan, entry
}

func (p *Planner) schedule(key state.JobKey, request scheduler.Request) *scheduler.Plan {
	return scheduler.Schedule(p.cluster, p.complete(key, request))
}

// complete fills in a request from the state.
func (p *Planner) complete(key state.JobKey, request scheduler.Request) scheduler.Request {
	job := request.Job
	if request.Summary == nil {
		request.Allocs = slices.Collect(p.snapshot.JobAllocs(key))
	}
	request.Kept = func(group string, from int) iter.Seq[*structs.AddressClaim] {
		return p.snapshot.KeptFrom(key, group, from)
	}
	request.Services = p.snapshot.AllocServices
	if request.DryRun == nil {
		request.Followups = func(id string, until time.Time) bool {
			eval := p.snapshot.Eval(id)
			return serves(eval, until) && eval.Open()
		}
	}
	if record := p.snapshot.Job(key); record != nil {
		request.Deployment = p.snapshot.Deployment(record.Deployment)
	}
	request.Volume = p.volumesOf(key.Namespace)
	if preemption, _ := p.snapshot.Preemption(); job != nil && preemption.Allows(job.Type) {
		request.Holders = func(nodeID string) []*structs.Allocation { return slices.Collect(p.snapshot.Holders(nodeID)) }
	}
	_, _ = p.random.Read(request.Seed[:]) // cannot fail
	return request
}

// volumesOf looks volumes up for one pass, with the claims that are in flight.
func (p *Planner) volumesOf(namespace string) func(string) (*structs.CSIVolume, []*structs.Allocation) {
	var inFlight map[string][]*structs.Allocation
	return func(id string) (*structs.CSIVolume, []*structs.Allocation) {
		if inFlight == nil {
			inFlight = map[string][]*structs.Allocation{}
			for alloc := range p.unapplied() {
				for _, claim := range alloc.Volumes {
					if alloc.Namespace == namespace {
						inFlight[claim.ID] = append(inFlight[claim.ID], alloc)
					}
				}
			}
		}
		return p.snapshot.Volume(namespace, id), append(p.snapshot.VolumeHolders(namespace, id), inFlight[id]...)
	}
}

func (p *Planner) newID() string {
	var raw [16]byte
	_, _ = p.random.Read(raw[:]) // cannot fail
	return uuid.Format(raw)
}

// Committed takes the result of the oldest batch in flight. Observe must follow it
// before the next batch is planned.
//
// Plans that were built on a rejected one stand: the state machine checked
// them against the real ledger, and reloading the nodes wakes whatever waited
// for room that the rejected plan seemed to take.
func (p *Planner) Committed(result *state.Result) {
	batch := p.pending[0]
	p.pending = slices.Delete(p.pending, 0, 1)
	p.sharing.committed = batch.sequence
	evictable := p.queue.evictsUpTo()
	for i, job := range batch.jobs {
		for _, alloc := range batch.plans[i].Place {
			// While it was in flight, it could not be preempted, and its predecessor's room seemed about to be free.
			if alloc.Job.Priority <= evictable || evictable > 0 && alloc.WaitsFor != "" {
				p.stale.Add(alloc.NodeID)
			}
		}
		cause, rejected := result.Rejected[i]
		if rejected {
			p.log.Debug("planning again", "namespace", job.key.Namespace, "job", job.key.ID, "cause", cause)
			for _, alloc := range batch.plans[i].Place {
				p.stale.Add(alloc.NodeID)
				for _, address := range alloc.Addresses {
					p.staleAddresses.Add(address.Address.Addr())
				}
				for _, claim := range alloc.Volumes {
					p.staleVolumes.Add(state.VolumeKey{Namespace: alloc.Namespace, ID: claim.ID})
				}
			}
		}
		p.queue.finish(job, rejected || batch.plans[i].More)
	}
}
