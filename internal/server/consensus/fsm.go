package consensus

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/hashicorp/raft"
)

// Entry is a committed entry of the log.
type Entry struct {
	Index, Term uint64
	Data        []byte
}

// Machine is the state that the log's entries change.
type Machine interface {
	// Check returns an error for an entry that only a newer version can read.
	Check(data []byte) error
	// Apply returns the result of each entry. It stops at the first one that it cannot read, and says why.
	Apply(entries []Entry) (results []any, err error)
	// Snapshot returns what saves the state as it is now. That runs beside later calls of Apply.
	Snapshot() (save func(io.Writer) error)
	// Restore replaces the state with a saved one.
	Restore(saved io.Reader) error
	// ForRecovery returns an empty machine, on which a recovery replays the log and then takes one snapshot.
	// Entries after the given time may be lost.
	ForRecovery(at time.Time) Machine
}

// fsm connects Raft to a Machine. Raft calls it from one goroutine.
type fsm struct {
	machine Machine
	halt    func(error)
	// broken is set at the first unreadable entry or snapshot. Skipping it would let this
	// server's state drift from the others', so nothing more is applied or saved.
	broken error
	// finishing is held from when a snapshot of this state is complete until Raft has noted so.
	// Raft must not note that after a later snapshot, which Restore loads.
	finishing sync.Mutex
	unsaved   unsavedBytes
}

// notApplied is the result of an entry once the fsm is broken.
type notApplied struct{ cause error }

func (f *fsm) Apply(log *raft.Log) any { return f.ApplyBatch([]*raft.Log{log})[0] }

func (f *fsm) ApplyBatch(logs []*raft.Log) []any {
	var results []any
	var err error
	if f.broken == nil {
		results, err = f.applyReadable(logs)
	}
	responses := make([]any, len(logs))
	for i, log := range logs {
		switch {
		case log.Type != raft.LogCommand:
		case len(results) > 0:
			responses[i], results = results[0], results[1:]
		case f.broken == nil:
			f.fail(fmt.Errorf("cannot apply Raft entry %d: %w", log.Index, err))
			fallthrough
		default:
			responses[i] = notApplied{f.broken}
		}
	}
	return responses
}

// applyReadable applies the commands that come before the first unreadable one.
func (f *fsm) applyReadable(logs []*raft.Log) ([]any, error) {
	entries := make([]Entry, 0, len(logs))
	var damage error
	for _, log := range logs {
		if log.Type != raft.LogCommand {
			continue
		}
		data, err := stripChecksum(log.Data)
		if err != nil {
			damage = err
			break
		}
		entries = append(entries, Entry{log.Index, log.Term, data})
		f.unsaved.applied.Add(int64(len(data)))
	}
	results, err := f.machine.Apply(entries)
	return results, cmp.Or(err, damage)
}

func (f *fsm) fail(err error) {
	f.broken = err
	f.halt(err)
}

func (f *fsm) Snapshot() (raft.FSMSnapshot, error) {
	return &fsmSnapshot{save: f.machine.Snapshot(), fsm: f, covers: f.unsaved.applied.Load()}, f.broken
}

func (f *fsm) Restore(snapshot io.ReadCloser) error {
	f.finishing.Lock()
	defer f.finishing.Unlock()
	if f.broken != nil {
		return f.broken // Raft would try an older snapshot, which the log may no longer follow
	}
	if err := f.machine.Restore(snapshot); err != nil {
		f.fail(fmt.Errorf("cannot load Raft's snapshot: %w", err))
	}
	f.unsaved.saved.Store(f.unsaved.applied.Load())
	return f.broken
}

type fsmSnapshot struct {
	save     func(io.Writer) error
	fsm      *fsm
	covers   int64 // the bytes that had been applied
	complete bool
}

func (f *fsmSnapshot) Persist(sink raft.SnapshotSink) error {
	if err := f.save(sink); err != nil {
		return errors.Join(err, sink.Cancel())
	}
	f.fsm.finishing.Lock()
	f.complete = true
	if err := sink.Close(); err != nil {
		return err
	}
	f.fsm.unsaved.saved.Store(f.covers)
	return nil
}

func (f *fsmSnapshot) Release() {
	if f.complete {
		f.fsm.finishing.Unlock()
	}
}
