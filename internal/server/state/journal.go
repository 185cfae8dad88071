package state

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/berth-scheduler/berth/internal/base/notify"
	"github.com/berth-scheduler/berth/internal/server/state/table"
)

//msgp:ignore Subscription

const (
	// journalEvents bounds the events that are kept for all subscribers together.
	journalEvents = 1 << 16
	// journalLinger is how long events are still kept after the last subscriber
	// has left, so that one who reconnects misses nothing.
	journalLinger = time.Minute
)

// The errors that end a subscription.
var (
	ErrTooSlow       = errors.New("the reader has fallen too far behind the cluster's events")
	ErrStateReplaced = errors.New("this server's state was replaced by a snapshot")
)

// journal holds the latest events while someone listens. A write never waits for a reader.
type journal struct {
	// writing is held for a whole write, so that none is under way, unrecorded, when the journal opens.
	writing sync.Mutex

	mu       sync.Mutex
	open     bool
	readers  int
	lastLeft time.Time
	batches  []*Batch
	events   int    // in batches
	after    uint64 // batches has every event with a later index
	restores int
	sleepers sleepers
	// deletions are kept while the journal is closed, too.
	deletions deletionLogs
}

// observe has apply run entries. While the journal is open each gets a
// transaction of its own, whose changes become events.
func (j *journal) observe(current func() *Snapshot, entries []Entry, apply func(*table.Txn, []Entry) []*Result) []*Result {
	j.writing.Lock()
	defer j.writing.Unlock()
	if !j.staysOpen() {
		return apply(current().txn.Begin(), entries)
	}
	results := make([]*Result, 0, len(entries))
	for i, entry := range entries {
		txn := current().txn.Begin()
		txn.TrackChanges()
		results = append(results, apply(txn, entries[i:i+1])...)
		j.add(batchOf(entry, txn.Changes()))
	}
	return results
}

func (j *journal) staysOpen() bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.open && j.readers == 0 && time.Since(j.lastLeft) > journalLinger {
		j.open, j.batches, j.events = false, nil, 0
	}
	return j.open
}

func (j *journal) add(batch *Batch) {
	if len(batch.Events) == 0 {
		return
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	for j.events += len(batch.Events); j.events > journalEvents && len(j.batches) > 0; j.batches = j.batches[1:] {
		j.events -= len(j.batches[0].Events)
		j.after = j.batches[0].Index
		j.batches[0] = nil
	}
	j.batches = append(j.batches, batch)
	for i := 0; i < len(batch.Events) && len(j.sleepers) > 0; i++ {
		for s := range j.sleepers.waitingFor(&batch.Events[i]) {
			s.seen = max(s.seen, batch.Index-1) // what it slept through was not for it
			s.wake()
		}
	}
}

// reset ends every subscription, once a restored state is published.
func (j *journal) reset(marks *Marks) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.open, j.batches, j.events = false, nil, 0
	j.restores++
	j.deletions = deletionsBefore(marks)
	for s := range j.sleepers.all() {
		s.wake()
	}
}

// Subscription yields events in the order of the log. It is for one goroutine.
type Subscription struct {
	journal  *journal
	restores int
	backlog  []*Batch
	// incomplete has the topics whose deletions are not all in backlog.
	incomplete []EventTopic
	filters    []EventFilter
	woken      chan struct{}

	// The rest is guarded by the journal's mu.
	seen   uint64
	asleep bool // it has had every batch, and is among the sleepers
}

func (s *Subscription) wake() {
	s.journal.sleepers.remove(s)
	s.asleep = false
	notify.Send(s.woken)
}

func (j *journal) subscribe(current func() *Snapshot, from uint64, wanted func(*Event) bool, filters []EventFilter) *Subscription {
	if len(filters) == 0 {
		filters = []EventFilter{{AnyEvent, AllNamespaces, AnyEvent}}
	}
	j.writing.Lock()
	j.mu.Lock()
	snapshot := current()
	if !j.open {
		j.open, j.after = true, snapshot.Index()
	}
	j.readers++
	s := &Subscription{journal: j, restores: j.restores, filters: filters, woken: make(chan struct{}, 1), seen: snapshot.Index()}
	kept := from > j.after
	var deletions []deletion
	if !kept && from > 1 {
		deletions, s.incomplete = j.deletions.since(from, snapshot.marks.Restored)
	}
	j.mu.Unlock()
	j.writing.Unlock()

	if kept {
		s.seen = from - 1
	} else if from > 0 {
		s.backlog = snapshot.changedSince(from, deletions, wanted)
	}
	return s
}

// Next returns the next batch, or nil if none comes before ctx ends.
func (s *Subscription) Next(ctx context.Context) (*Batch, error) {
	if len(s.backlog) > 0 {
		batch := s.backlog[0]
		s.backlog[0], s.backlog = nil, s.backlog[1:]
		return batch, nil
	}
	for {
		batch, err := s.poll()
		if batch != nil || err != nil {
			return batch, err
		}
		select {
		case <-s.woken:
		case <-ctx.Done():
			return nil, nil
		}
	}
}

// poll returns neither a batch nor an error if there is only to wait.
func (s *Subscription) poll() (*Batch, error) {
	j := s.journal
	j.mu.Lock()
	defer j.mu.Unlock()
	switch {
	case s.restores != j.restores:
		return nil, ErrStateReplaced
	case s.asleep:
		return nil, nil
	case s.seen < j.after:
		return nil, ErrTooSlow
	}
	i, _ := slices.BinarySearchFunc(j.batches, s.seen+1, func(b *Batch, index uint64) int { return cmp.Compare(b.Index, index) })
	if i < len(j.batches) {
		s.seen = j.batches[i].Index
		return j.batches[i], nil
	}
	s.asleep = true
	j.sleepers.add(s)
	return nil, nil
}

// Close must be called once.
func (s *Subscription) Close() {
	j := s.journal
	j.mu.Lock()
	defer j.mu.Unlock()
	j.sleepers.remove(s)
	j.readers--
	j.lastLeft = time.Now()
}
