// Package recording keeps the Raft logs of tests, with what a release's state machine
// made of them. Every later release must make the same of them.
package recording

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/server/consensus"
	"github.com/berth-scheduler/berth/internal/server/state"
)

const (
	// fileVariable names the file to which tests add their logs. Without it they add none.
	fileVariable = "BERTH_RECORD_LOGS"
	// Longer logs are cut, since they repeat themselves.
	maxEntries, maxBytes = 600, 256 << 10
	digestEvery          = 8
)

// Log is one cluster's entries from its start.
type Log struct {
	Test  string
	Steps []Step
}

// Step is an entry and its outcome.
type Step struct {
	Index, Term uint64
	Entry       []byte
	Outcome     Outcome
}

// Outcome is what applying an entry led to.
type Outcome struct {
	Refused  bool   `json:",omitempty"`
	Rejected []int  `json:",omitempty"` // plans, by position
	EvalID   string `json:",omitempty"`
	// Rows has a digest of the state for each kind of row, after every few entries.
	Rows map[byte]uint32 `json:",omitempty"`
}

// Play applies a log to an empty state, and returns the outcome of each entry.
func Play(steps []Step) ([]Outcome, error) {
	store, outcomes := state.New(), make([]Outcome, len(steps))
	var saved bytes.Buffer
	for i, step := range steps {
		command, err := state.Decode(step.Entry)
		if err != nil {
			return nil, fmt.Errorf("entry %d: %w", step.Index, err)
		}
		result := store.Apply(state.Entry{Index: step.Index, Term: step.Term, Command: command})[0]
		outcomes[i] = Outcome{Refused: result.Err != nil, Rejected: slices.Sorted(maps.Keys(result.Rejected)), EvalID: result.EvalID}
		if (len(steps)-1-i)%digestEvery != 0 {
			continue
		}
		saved.Reset()
		if err := store.Snapshot().Save(&saved); err != nil {
			return nil, err
		}
		outcomes[i].Rows, err = Digest(saved.Bytes())
		if err != nil {
			return nil, err
		}
	}
	return outcomes, nil
}

// Wanted reports whether logs are being recorded.
func Wanted() bool { return os.Getenv(fileVariable) != "" }

// Keep records a test's log, as one line of JSON.
func Keep(t testing.TB, steps []Step) {
	size := 0
	for i, step := range steps {
		size += len(step.Entry)
		if i == maxEntries || size > maxBytes || state.CheckKind(step.Entry) != nil { // a test may plant an unknown kind
			steps = steps[:i]
			break
		}
	}
	outcomes, err := Play(steps)
	must.NoError(t, err)
	for i := range steps {
		steps[i].Outcome = outcomes[i]
	}
	file, err := os.OpenFile(os.Getenv(fileVariable), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
	must.NoError(t, err)
	must.NoError(t, errors.Join(json.NewEncoder(file).Encode(Log{t.Name(), steps}), file.Close()))
}

// KeepServerLog records the log in a server's directory at the test's end, if logs are wanted.
// Call it before the server starts, so that the server is closed first.
func KeepServerLog(t testing.TB, dataDir string) {
	if !Wanted() {
		return
	}
	t.Cleanup(func() {
		// A log that a snapshot has shortened yields nothing, as does an agent that was no server.
		entries, _ := consensus.ReadLog(dataDir)
		var steps []Step
		for _, entry := range entries {
			steps = append(steps, Step{Index: entry.Index, Term: entry.Term, Entry: entry.Data})
		}
		Keep(t, steps)
	})
}
