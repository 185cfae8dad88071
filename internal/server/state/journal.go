package state

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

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
	grown    chan struct{} // closed by the next change, if a reader waits
}

// observe has apply run entries. While the journal is open each gets a
// transaction of its own, whose changes become events.
func (j *journal) observe(db *table.DB, entries []Entry, apply func(*table.Txn, []Entry) []*Result) []*Result {
	j.writing.Lock()
	defer j.writing.Unlock()
	if !j.staysOpen() {
		return apply(db.Txn(true), entries)
	}
	results := make([]*Result, 0, len(entries))
	for i, entry := range entries {
		txn := db.Txn(true)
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
	j.wakeReaders()
}

// reset ends every subscription, once a restored state is published.
func (j *journal) reset() {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.open, j.batches, j.events = false, nil, 0
	j.restores++
	j.wakeReaders()
}

func (j *journal) wakeReaders() {
	if j.grown != nil {
		close(j.grown)
		j.grown = nil
	}
}

// Subscription yields events in the order of the log. It is for one goroutine.
type Subscription struct {
	journal  *journal
	restores int
	backlog  []*Batch
	seen     uint64
}

func (j *journal) subscribe(current func() *Snapshot, from uint64, wanted func(*Event) bool) *Subscription {
	j.writing.Lock()
	j.mu.Lock()
	snapshot := current()
	if !j.open {
		j.open, j.after = true, snapshot.Index()
	}
	j.readers++
	s := &Subscription{journal: j, restores: j.restores, seen: snapshot.Index()}
	kept := from > j.after
	j.mu.Unlock()
	j.writing.Unlock()

	if kept {
		s.seen = from - 1
	} else if from > 0 {
		s.backlog = snapshot.changedSince(from, wanted)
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
		batch, grown, err := s.poll()
		if grown == nil {
			return batch, err
		}
		select {
		case <-grown:
		case <-ctx.Done():
			return nil, nil
		}
	}
}

// poll returns a channel if there is only to wait.
func (s *Subscription) poll() (*Batch, <-chan struct{}, error) {
	j := s.journal
	j.mu.Lock()
	defer j.mu.Unlock()
	switch {
	case s.restores != j.restores:
		return nil, nil, ErrStateReplaced
	case s.seen < j.after:
		return nil, nil, ErrTooSlow
	}
	i, _ := slices.BinarySearchFunc(j.batches, s.seen+1, func(b *Batch, index uint64) int { return cmp.Compare(b.Index, index) })
	if i < len(j.batches) {
		s.seen = j.batches[i].Index
		return j.batches[i], nil, nil
	}
	if j.grown == nil {
		j.grown = make(chan struct{})
	}
	return nil, j.grown, nil
}

// Close must be called once.
func (s *Subscription) Close() {
	j := s.journal
	j.mu.Lock()
	defer j.mu.Unlock()
	j.readers, j.lastLeft = j.readers-1, time.Now()
}
