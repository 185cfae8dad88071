package server

import (
	"io"
	"time"

	"github.com/berth-scheduler/berth/internal/server/consensus"
	"github.com/berth-scheduler/berth/internal/server/state"
)

// machine is the state as consensus sees it.
type machine struct{ store *state.Store }

func (machine) Check(data []byte) error { return state.CheckKind(data) }

func (m machine) Apply(entries []consensus.Entry) (results []any, unreadable error) {
	decoded := make([]state.Entry, 0, len(entries))
	for _, entry := range entries {
		command, err := state.Decode(entry.Data)
		if err != nil {
			unreadable = err
			break
		}
		decoded = append(decoded, state.Entry{Index: entry.Index, Term: entry.Term, Command: command})
	}
	results = make([]any, len(decoded))
	for i, result := range m.store.Apply(decoded...) {
		results[i] = result
	}
	return results, unreadable
}

func (m machine) Snapshot() func(io.Writer) error { return m.store.Snapshot().Save }

func (m machine) Restore(saved io.Reader) error { return m.store.Restore(saved) }

func (machine) ForRecovery(at time.Time) consensus.Machine {
	return recoveringMachine{machine{state.New()}, at}
}

// recoveringMachine ends as a restore does: nodes may run what lost entries had placed.
type recoveringMachine struct {
	machine
	at time.Time
}

func (m recoveringMachine) Snapshot() func(io.Writer) error {
	replayed := m.store.Snapshot()
	restored := &state.MarkRestored{Time: m.at.UnixNano(), ClusterID: replayed.Cluster().ID}
	m.store.Apply(state.Entry{Index: replayed.Index(), Command: restored})
	return m.machine.Snapshot()
}
