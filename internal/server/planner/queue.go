package planner

import (
	"cmp"
	"slices"
	"time"

	"github.com/berth-scheduler/berth/internal/base/pqueue"
	"github.com/berth-scheduler/berth/internal/server/state"
	"github.com/berth-scheduler/berth/scheduler"
)

// maxCandidates bounds the nodes remembered for a woken job. Past it, the job simply runs.
const maxCandidates = 8

// urgency is why a job needs a scheduling pass.
type urgency uint8

const (
	idle     urgency = iota
	outdated         // only its explanation may have changed; it yields to real work
	mayFit           // one of its candidate nodes had room for it
	required
)

const (
	// smallJob is the most replicas that a small job has, and the most changes in a plan that is not bulk work.
	smallJob = 64
	// bulkDelay is how many later arrivals of its priority may pass bulk work that is in line.
	bulkDelay = 1000
)

// jobSize is how much work a job's next pass is expected to be.
type jobSize uint8

const (
	unsized jobSize = iota
	small
	bulk
)

// queuedJob is what the planner remembers of a job between passes.
type queuedJob struct {
	key      state.JobKey
	priority int
	arrival  uint64 // kept while the job is blocked, so that it is served before newer ones
	// arrivedAt is the arrival that the job gets back once its pass has had its last slice, and otherwise 0.
	arrivedAt uint64

	size            jobSize
	urgency         urgency
	position        uint64 // tells the job's current place in the queue from abandoned ones
	inFlight        bool
	paced           bool // it waits for its allocations' health to be set
	watchesUnproven bool // and for allocations without that to begin or cease to serve
	clusterChanged  bool // a node or a pool changed since its last pass

	need         *scheduler.Need
	candidates   []string // the nodes that may have room for it
	addressFreed bool     // an address may be free for it
	alarm        time.Time
}

// queueItem is a job in line. A job whose urgency changes is queued again, and its old item is skipped.
type queueItem struct {
	job               *queuedJob
	outdated          bool
	priority          int
	arrival, position uint64
}

func (a queueItem) before(b queueItem) bool {
	switch {
	case a.outdated != b.outdated:
		return b.outdated
	case a.priority != b.priority:
		return a.priority > b.priority
	}
	return a.arrival < b.arrival
}

type alarm struct {
	job *queuedJob
	at  time.Time
}

// jobQueue decides which job is scheduled next. A job has one pass at a time.
type jobQueue struct {
	jobs       map[state.JobKey]*queuedJob
	blocked    state.Set[*queuedJob]
	preemptors state.Set[*queuedJob] // those of blocked that may evict
	everywhere state.Set[*queuedJob] // jobs that follow the set of nodes
	line       pqueue.Queue[queueItem]
	alarms     pqueue.Queue[alarm]
	arrivals   uint64
}

func newJobQueue() *jobQueue {
	return &jobQueue{
		jobs:   map[state.JobKey]*queuedJob{},
		line:   pqueue.New(queueItem.before, nil),
		alarms: pqueue.New(func(a, b alarm) bool { return a.at.Before(b.at) }, nil),
	}
}

func (q *jobQueue) busy() bool { return q.line.Len() > 0 }

// onlyOutdated reports whether nothing but explanations is left to do.
func (q *jobQueue) onlyOutdated() bool { return !q.busy() || q.line.Peek().outdated }

func (q *jobQueue) bulkIsNext() bool { return q.busy() && q.line.Peek().job.size == bulk }

func (q *jobQueue) inFlight(key state.JobKey) bool {
	job := q.jobs[key]
	return job != nil && job.inFlight
}

// request queues a job.
func (q *jobQueue) request(key state.JobKey, priority int, size jobSize) {
	job := q.jobs[key]
	if job == nil {
		job = &queuedJob{key: key}
		q.jobs[key] = job
	}
	job.size = size
	if job.urgency == idle && job.need == nil {
		q.sendToBack(job)
	}
	if priority > 0 && priority != job.priority {
		job.priority = priority
		job.urgency = idle // so that it is queued again
	}
	q.raise(job, required)
}

func (q *jobQueue) sendToBack(job *queuedJob) {
	q.arrivals++
	job.arrival = q.arrivals
}

func (q *jobQueue) raise(job *queuedJob, to urgency) {
	from := job.urgency
	job.urgency = max(from, to)
	if !job.inFlight && from < min(to, mayFit) {
		q.enqueue(job)
	}
}

func (q *jobQueue) enqueue(job *queuedJob) {
	job.position++
	arrival := job.arrival
	if job.size == bulk && job.need == nil { // one that waits for room keeps its place
		arrival += bulkDelay
	}
	q.line.Push(queueItem{job, job.urgency == outdated, job.priority, arrival, job.position})
}

// wake reacts to nodes on which there may be more room. clusterChanged says that a
// node's fingerprints or status changed too.
func (q *jobQueue) wake(cluster *scheduler.Cluster, nodeIDs []string, clusterChanged bool) {
	if len(q.blocked) == 0 {
		nodeIDs = nil
	}
	openings := cluster.Openings(nodeIDs)
	if openings.Empty() && !clusterChanged {
		return
	}
	for job := range q.blocked {
		if job.urgency != required {
			q.offer(job, &openings)
		}
		if clusterChanged {
			job.clusterChanged = true
			q.raise(job, outdated)
		}
	}
	if clusterChanged {
		for job := range q.everywhere {
			q.raise(job, required)
		}
	}
}

// offer queues a job if one of the nodes may take it.
func (q *jobQueue) offer(job *queuedJob, openings *scheduler.Openings) {
	for id := range job.need.Among(openings) {
		if slices.Contains(job.candidates, id) {
			continue
		}
		job.candidates = append(job.candidates, id)
		if len(job.candidates) > maxCandidates {
			q.raise(job, required)
			return
		}
		q.raise(job, mayFit)
	}
}

// wakeForAddresses reacts to a change in who has which address, and to changed pools.
// If none was freed, it can help only a replica that may take its predecessor's.
func (q *jobQueue) wakeForAddresses(cluster *scheduler.Cluster, freed, poolsChanged bool) {
	for job := range q.blocked {
		if (freed || job.need.Inherits()) && cluster.MayAddress(job.need) {
			job.addressFreed = true
			q.raise(job, mayFit)
		}
		if poolsChanged {
			job.clusterChanged = true
			q.raise(job, outdated)
		}
	}
}

// wakeForVolumes reacts to claims on volumes that have ended, and to changed rules.
func (q *jobQueue) wakeForVolumes(volumes state.Set[state.VolumeKey], rulesChanged bool) {
	for job := range q.blocked {
		for volume := range volumes {
			if job.need.Uses(volume.Namespace, volume.ID) {
				q.raise(job, required)
			}
		}
		if rulesChanged {
			job.need.DoubtReasons()
			job.clusterChanged = true
			q.raise(job, outdated)
		}
	}
}

// wakeBlocked queues those of the jobs that wait, since their own
// allocations may have been in the way.
func (q *jobQueue) wakeBlocked(keys state.Set[state.JobKey]) {
	for key := range keys {
		if job := q.jobs[key]; job != nil && job.need != nil {
			q.raise(job, required)
		}
	}
}

// wakePaced queues those of the jobs that wait for health. A first
// deployment has nothing to replace, and so its health reports cost no pass.
func (q *jobQueue) wakePaced(healthChanged, unproven state.Set[state.JobKey]) {
	var woken []*queuedJob
	for key := range healthChanged {
		if job := q.jobs[key]; job != nil && job.paced {
			woken = append(woken, job)
		}
	}
	for key := range unproven {
		if job := q.jobs[key]; job != nil && job.watchesUnproven {
			woken = append(woken, job)
		}
	}
	slices.SortFunc(woken, func(x, y *queuedJob) int { return cmp.Compare(x.arrival, y.arrival) }) // so that a seed replays
	for _, job := range woken {
		if job.urgency == idle && job.need == nil {
			q.sendToBack(job)
		}
		q.raise(job, required)
	}
}

// next begins the pass of the first job in line. It returns nil if there is none, if its
// priority is below lowest, or once the view's Effort is at effortEnd.
func (q *jobQueue) next(cluster *scheduler.Cluster, effortEnd, lowest int) *queuedJob {
	for q.busy() && q.line.Peek().priority >= lowest && cluster.Effort() < effortEnd {
		first := q.line.Pop()
		job := first.job
		if first.position != job.position {
			continue
		}
		// One freed slot wakes every job that would fit it. Those that come
		// too late learn so here, without looking at every node.
		tooLate := job.urgency == mayFit && !job.mayStillFit(cluster)
		explained := job.urgency == outdated && job.need != nil && job.need.ReasonsHold()
		job.urgency = idle
		job.candidates, job.addressFreed = nil, false
		if tooLate {
			if job.clusterChanged {
				q.raise(job, outdated)
			}
			continue
		}
		job.clusterChanged = false
		if explained {
			continue
		}
		job.inFlight = true
		job.arrival, job.arrivedAt = cmp.Or(job.arrivedAt, job.arrival), 0
		return job
	}
	return nil
}

func (j *queuedJob) mayStillFit(cluster *scheduler.Cluster) bool {
	return j.addressFreed && cluster.MayAddress(j.need) || cluster.MayMeet(j.need, j.candidates...)
}

// note records what should queue a job again.
func (q *jobQueue) note(job *queuedJob, need *scheduler.Need, everywhere bool, wakeAt time.Time) {
	job.need = need
	include(&q.blocked, job, need != nil)
	include(&q.preemptors, job, need != nil && need.EvictsUpTo() > 0)
	include(&q.everywhere, job, everywhere)
	if !wakeAt.IsZero() && !wakeAt.Equal(job.alarm) {
		q.alarms.Push(alarm{job, wakeAt})
	}
	job.alarm = wakeAt
}

// evictsUpTo returns the highest priority that any waiting job may preempt.
func (q *jobQueue) evictsUpTo() (highest int) {
	for job := range q.preemptors {
		highest = max(highest, job.need.EvictsUpTo())
	}
	return highest
}

func include(set *state.Set[*queuedJob], job *queuedJob, member bool) {
	if member {
		set.Add(job)
	} else {
		delete(*set, job)
	}
}

// suspend ends a slice of a job's pass. The job goes to the back of the line, but loses no place among those that wait for room.
func (q *jobQueue) suspend(job *queuedJob) {
	job.arrivedAt = job.arrival
	q.finish(job, true)
}

// finish ends a job's pass.
func (q *jobQueue) finish(job *queuedJob, again bool) {
	job.inFlight = false
	if again {
		job.urgency = required
		q.sendToBack(job)
	}
	_, everywhere := q.everywhere[job]
	switch {
	case job.urgency != idle:
		q.enqueue(job)
	case job.need == nil && !job.paced && !everywhere && job.alarm.IsZero():
		delete(q.jobs, job.key)
	}
}

func (q *jobQueue) nextAlarm() (time.Time, bool) {
	if q.alarms.Len() == 0 {
		return time.Time{}, false
	}
	return q.alarms.Peek().at, true
}

// wakeDue queues the jobs whose alarm is due.
func (q *jobQueue) wakeDue(now time.Time) {
	for q.alarms.Len() > 0 && !q.alarms.Peek().at.After(now) {
		if due := q.alarms.Pop(); due.at.Equal(due.job.alarm) {
			due.job.alarm = time.Time{}
			q.raise(due.job, required)
		}
	}
}
