package server

import (
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/hashicorp/raft"

	"github.com/berth-scheduler/berth/internal/server/state"
)

// fsm connects Raft to the state. Raft calls it from one goroutine.
type fsm struct {
	store *state.Store
	halt  func(error)
	// broken is set at the first unreadable entry or snapshot. Skipping it would let this
	// server's state drift from the others', so nothing more is applied or saved.
	broken error
	// settling is held from when a snapshot of this state is complete until Raft has noted so.
	// It must not note that after a later snapshot, which Restore loads.
	settling sync.Mutex
}

func (f *fsm) Apply(log *raft.Log) any { return f.ApplyBatch([]*raft.Log{log})[0] }

func (f *fsm) ApplyBatch(logs []*raft.Log) []any {
	responses := make([]any, len(logs))
	entries, positions := make([]state.Entry, 0, len(logs)), make([]int, 0, len(logs))
	for i, log := range logs {
		if log.Type != raft.LogCommand {
			continue
		}
		command, err := decodeEntry(log.Data)
		if err != nil && f.broken == nil {
			f.broken = fmt.Errorf("cannot apply Raft entry %d: %w", log.Index, err)
			f.halt(f.broken)
		}
		if f.broken != nil {
			responses[i] = &state.Result{Err: f.broken}
			continue
		}
		entries = append(entries, state.Entry{Index: log.Index, Term: log.Term, Command: command})
		positions = append(positions, i)
	}
	for i, result := range f.store.Apply(entries...) {
		responses[positions[i]] = result
	}
	return responses
}

func decodeEntry(sealed []byte) (state.Command, error) {
	entry, err := unseal(sealed)
	if err != nil {
		return nil, err
	}
	return state.Decode(entry)
}

func (f *fsm) Snapshot() (raft.FSMSnapshot, error) {
	return &fsmSnapshot{state: f.store.Snapshot(), settling: &f.settling}, f.broken
}

func (f *fsm) Restore(snapshot io.ReadCloser) error {
	f.settling.Lock()
	defer f.settling.Unlock()
	if f.broken != nil {
		return f.broken // Raft would try an older snapshot, which the log may no longer follow
	}
	if err := f.store.Restore(snapshot); err != nil {
		f.broken = fmt.Errorf("cannot load Raft's snapshot: %w", err)
		f.halt(f.broken)
	}
	return f.broken
}

type fsmSnapshot struct {
	state    *state.Snapshot
	settling *sync.Mutex
	complete bool
}

func (f *fsmSnapshot) Persist(sink raft.SnapshotSink) error {
	if err := f.state.Save(sink); err != nil {
		return errors.Join(err, sink.Cancel())
	}
	f.settling.Lock()
	f.complete = true
	return sink.Close()
}

func (f *fsmSnapshot) Release() {
	if f.complete {
		f.settling.Unlock()
	}
}
