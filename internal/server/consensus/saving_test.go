package consensus

import (
	"io"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"github.com/shoenig/test/must"
)

func TestFewLargeEntriesCallForASnapshot(t *testing.T) {
	s, _ := form(start(t, Config{SnapshotInterval: 5 * time.Millisecond, SnapshotThreshold: 1000}))
	s.write("small")
	must.Zero(t, s.storage.snapshots.newest().index)
	index := s.write(strings.Repeat("x", unsavedLimit))
	eventually(t, func() bool { return s.storage.snapshots.newest().index == index })
}

type unfinishedSink struct{ raft.DiscardSnapshotSink }

func (*unfinishedSink) Close() error { return io.ErrShortWrite }

func TestEntriesCountAsUnsavedUntilASnapshotHasThem(t *testing.T) {
	machine := &fsm{machine: &notebook{}}
	apply := func(text string) { machine.Apply(&raft.Log{Data: addChecksum([]byte(text))}) }
	save := func(sink raft.SnapshotSink) error {
		snapshot, err := machine.Snapshot()
		must.NoError(t, err)
		defer snapshot.Release()
		apply("late")
		return snapshot.Persist(sink)
	}
	apply("first")
	must.Error(t, save(&unfinishedSink{}))
	must.Eq(t, int64(len("first"+"late")), machine.unsaved.count())
	must.NoError(t, save(&raft.DiscardSnapshotSink{}))
	must.Eq(t, int64(len("late")), machine.unsaved.count())
	must.NoError(t, machine.Restore(io.NopCloser(story{2}.saved(t))))
	must.Zero(t, machine.unsaved.count())
}
