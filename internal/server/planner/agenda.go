package planner

import (
	"cmp"
	"slices"
	"time"

	"github.com/berth-scheduler/berth/internal/base/pqueue"
	"github.com/berth-scheduler/berth/internal/server/state"
	"github.com/berth-scheduler/berth/scheduler"
)

// maxLeads bounds the nodes remembered for a woken job. Past it, the job simply runs.
const maxLeads = 8

// urgency is why a job wants a turn.
type urgency uint8

const (
	idle     urgency = iota
	outdated         // only its explanation may have changed; it yields to real work
	hopeful          // one of its leads had room for it
	required
)

// ticket is what the planner remembers of a job between turns.
type ticket struct {
	key      state.JobKey
	priority int
	arrival  uint64 // kept while the job is blocked, so that it is served before newer ones

	urgency  urgency
	position uint64 // tells the job's current place in the queue from abandoned ones
	inFlight bool
	paced    bool // it waits for verdicts
	watchful bool // and for changes in the health of allocations that have none yet
	reshaped bool // a node or a pool changed since its last turn

	need        *scheduler.Need
	leads       []string // the nodes that made it hopeful
	addressLead bool     // a free address did
	alarm       time.Time
}

type place struct {
	job               *ticket
	outdated          bool
	priority          int
	arrival, position uint64
}

func (a place) before(b place) bool {
	switch {
	case a.outdated != b.outdated:
		return b.outdated
	case a.priority != b.priority:
		return a.priority > b.priority
	}
	return a.arrival < b.arrival
}

type alarm struct {
	job *ticket
	at  time.Time
}

// agenda decides which job is scheduled next. A job has one turn at a time.
type agenda struct {
	tickets    map[state.JobKey]*ticket
	blocked    state.Set[*ticket]
	preemptors state.Set[*ticket] // those of blocked that may evict
	everywhere state.Set[*ticket] // jobs that follow the set of nodes
	queue      pqueue.Queue[place]
	alarms     pqueue.Queue[alarm]
	arrivals   uint64
}

func newAgenda() *agenda {
	return &agenda{
		tickets: map[state.JobKey]*ticket{},
		queue:   pqueue.New(place.before, nil),
		alarms:  pqueue.New(func(a, b alarm) bool { return a.at.Before(b.at) }, nil),
	}
}

func (a *agenda) busy() bool { return a.queue.Len() > 0 }

func (a *agenda) inFlight(key state.JobKey) bool {
	job := a.tickets[key]
	return job != nil && job.inFlight
}

// request gives a job a turn.
func (a *agenda) request(key state.JobKey, priority int) {
	job := a.tickets[key]
	if job == nil {
		job = &ticket{key: key}
		a.tickets[key] = job
	}
	if job.urgency == idle && job.need == nil {
		a.sendToBack(job)
	}
	if priority > 0 && priority != job.priority {
		job.priority, job.urgency = priority, idle
	}
	a.raise(job, required)
}

func (a *agenda) sendToBack(job *ticket) {
	a.arrivals++
	job.arrival = a.arrivals
}

func (a *agenda) raise(job *ticket, to urgency) {
	from := job.urgency
	job.urgency = max(from, to)
	if !job.inFlight && from < min(to, hopeful) {
		a.enqueue(job)
	}
}

func (a *agenda) enqueue(job *ticket) {
	job.position++
	a.queue.Push(place{job, job.urgency == outdated, job.priority, job.arrival, job.position})
}

// wake reacts to nodes on which there may be more room. reshaped says that a
// node's fingerprints or status changed too.
func (a *agenda) wake(cluster *scheduler.Cluster, nodeIDs []string, reshaped bool) {
	for job := range a.blocked {
		for _, id := range nodeIDs {
			if job.urgency == required {
				break
			}
			if !cluster.MayMeet(job.need, id) || slices.Contains(job.leads, id) {
				continue
			}
			job.leads = append(job.leads, id)
			if len(job.leads) > maxLeads {
				a.raise(job, required)
			}
			a.raise(job, hopeful)
		}
		if reshaped {
			job.reshaped = true
			a.raise(job, outdated)
		}
	}
	if reshaped {
		for job := range a.everywhere {
			a.raise(job, required)
		}
	}
}

// wakeForAddresses reacts to addresses that may be free, and to changed pools.
func (a *agenda) wakeForAddresses(cluster *scheduler.Cluster, poolsChanged bool) {
	for job := range a.blocked {
		if cluster.MayAddress(job.need) {
			job.addressLead = true
			a.raise(job, hopeful)
		}
		if poolsChanged {
			job.reshaped = true
			a.raise(job, outdated)
		}
	}
}

// wakeForVolumes reacts to claims on volumes that have ended, and to changed rules.
func (a *agenda) wakeForVolumes(volumes state.Set[state.VolumeKey], rulesChanged bool) {
	for job := range a.blocked {
		for volume := range volumes {
			if job.need.Uses(volume.Namespace, volume.ID) {
				a.raise(job, required)
			}
		}
		if rulesChanged {
			job.reshaped = true
			a.raise(job, outdated)
		}
	}
}

// wakeBlocked gives a turn to those of the jobs that wait, since their own
// allocations may have been in the way.
func (a *agenda) wakeBlocked(keys state.Set[state.JobKey]) {
	for key := range keys {
		if job := a.tickets[key]; job != nil && job.need != nil {
			a.raise(job, required)
		}
	}
}

// wakePaced gives a turn to those of the jobs that wait for verdicts. A first
// deployment has nothing to replace, and so its verdicts cost no turn.
func (a *agenda) wakePaced(judged, warming state.Set[state.JobKey]) {
	var woken []*ticket
	for key := range judged {
		if job := a.tickets[key]; job != nil && job.paced {
			woken = append(woken, job)
		}
	}
	for key := range warming {
		if job := a.tickets[key]; job != nil && job.watchful {
			woken = append(woken, job)
		}
	}
	slices.SortFunc(woken, func(x, y *ticket) int { return cmp.Compare(x.arrival, y.arrival) }) // so that a seed replays
	for _, job := range woken {
		if job.urgency == idle && job.need == nil {
			a.sendToBack(job)
		}
		a.raise(job, required)
	}
}

// next begins the turn of the first job in line, and returns nil if there is none.
func (a *agenda) next(cluster *scheduler.Cluster) *ticket {
	for a.busy() {
		first := a.queue.Pop()
		job := first.job
		if first.position != job.position {
			continue
		}
		// One freed slot wakes every job that would fit it. Those that come
		// too late learn so here, without looking at every node.
		tooLate := job.urgency == hopeful && !job.leadsHold(cluster)
		job.urgency, job.leads, job.addressLead = idle, nil, false
		if tooLate {
			if job.reshaped {
				a.raise(job, outdated)
			}
			continue
		}
		job.inFlight, job.reshaped = true, false
		return job
	}
	return nil
}

func (t *ticket) leadsHold(cluster *scheduler.Cluster) bool {
	return t.addressLead && cluster.MayAddress(t.need) ||
		slices.ContainsFunc(t.leads, func(id string) bool { return cluster.MayMeet(t.need, id) })
}

// note records what should give a job its next turn.
func (a *agenda) note(job *ticket, need *scheduler.Need, everywhere bool, wakeAt time.Time) {
	job.need = need
	include(&a.blocked, job, need != nil)
	include(&a.preemptors, job, need != nil && need.EvictsUpTo() > 0)
	include(&a.everywhere, job, everywhere)
	if !wakeAt.IsZero() && !wakeAt.Equal(job.alarm) {
		a.alarms.Push(alarm{job, wakeAt})
	}
	job.alarm = wakeAt
}

// evictsUpTo returns the highest priority that any waiting job may preempt.
func (a *agenda) evictsUpTo() (highest int) {
	for job := range a.preemptors {
		highest = max(highest, job.need.EvictsUpTo())
	}
	return highest
}

func include(set *state.Set[*ticket], job *ticket, member bool) {
	if member {
		set.Add(job)
	} else {
		delete(*set, job)
	}
}

// finish ends a job's turn.
func (a *agenda) finish(job *ticket, again bool) {
	job.inFlight = false
	if again {
		job.urgency = required
		a.sendToBack(job)
	}
	_, everywhere := a.everywhere[job]
	switch {
	case job.urgency != idle:
		a.enqueue(job)
	case job.need == nil && !job.paced && !everywhere && job.alarm.IsZero():
		delete(a.tickets, job.key)
	}
}

func (a *agenda) nextAlarm() (time.Time, bool) {
	if a.alarms.Len() == 0 {
		return time.Time{}, false
	}
	return a.alarms.Peek().at, true
}

// ring gives a turn to the jobs whose alarm is due.
func (a *agenda) ring(now time.Time) {
	for a.alarms.Len() > 0 && !a.alarms.Peek().at.After(now) {
		if due := a.alarms.Pop(); due.at.Equal(due.job.alarm) {
			due.job.alarm = time.Time{}
			a.raise(due.job, required)
		}
	}
}
