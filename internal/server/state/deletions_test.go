package state

import (
	"bytes"
	"fmt"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/base/uuid"
	"github.com/berth-scheduler/berth/internal/feature"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func (f *fixture) resume(from uint64, topic EventTopic) *Subscription {
	return f.Subscribe(from, func(e *Event) bool { return e.Topic == topic }, EventFilter{topic, AllNamespaces, AnyEvent})
}

func (f *fixture) addAndDeletePool() (deleted uint64) {
	must.NoError(f.t, f.do(NodePools.PutCommand(&structs.NodePool{Name: "p"})).Err)
	return f.do(NodePools.DeleteCommand("", "p")).Index
}

func TestAResumedStreamHasTheDeletionsThatNobodyListenedTo(t *testing.T) {
	f := newFixture(t)
	pool := f.addAndDeletePool()
	job := f.do(stopping("web", true)).Index
	for topic, want := range map[EventTopic]string{
		NodePoolEvents: fmt.Sprint(pool, " NodePool NodePoolDeleted"), JobEvents: fmt.Sprint(job, " Job JobDeregistered"),
	} {
		s := f.resume(pool, topic)
		must.Eq(t, "", s.MissesDeletions())
		must.Eq(t, []string{want}, drained(t, s))
	}
	must.SliceEmpty(t, drained(t, f.resume(pool+1, NodePoolEvents)))
	must.SliceEmpty(t, drained(t, f.resume(1, JobEvents)))
}

func TestAStreamKnowsOfDeletionsThatWereDropped(t *testing.T) {
	f := newFixture(t)
	first := f.addAndDeletePool()
	for range keptDeletions {
		f.addAndDeletePool()
	}
	must.Eq(t, NodePoolEvents, f.resume(first, NodePoolEvents).MissesDeletions())
	must.Eq(t, NodePoolEvents, f.subscribe(first).MissesDeletions())
	must.Eq(t, "", f.resume(first, JobEvents).MissesDeletions())
	complete := f.resume(first+1, NodePoolEvents)
	must.Eq(t, "", complete.MissesDeletions())
	must.Len(t, keptDeletions, drained(t, complete))
}

func TestAStreamKnowsOfDeletionsBeforeASnapshot(t *testing.T) {
	for _, level := range []int{feature.First, feature.DeletionMarks} {
		f := newFixture(t)
		must.NoError(t, f.do(&SetCluster{Cluster: Cluster{ID: uuid.New(), FeatureLevel: level}}).Err)
		deleted := f.addAndDeletePool()
		last := f.register("api", nil).Index
		var saved bytes.Buffer
		must.NoError(t, f.Snapshot().Save(&saved))
		must.NoError(t, f.Restore(&saved))

		misses := func(from uint64, topic EventTopic) bool { return f.resume(from, topic).MissesDeletions() != "" }
		must.True(t, misses(deleted, NodePoolEvents))
		unmarked := level < feature.DeletionMarks
		must.Eq(t, unmarked, misses(deleted+1, NodePoolEvents))
		must.Eq(t, unmarked, misses(deleted, JobEvents))
		must.False(t, misses(1, NodePoolEvents) || misses(last+1, NodePoolEvents) || misses(deleted, AllocEvents))
	}
}
