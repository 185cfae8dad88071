package state

import (
	"bytes"
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func (f *fixture) subscribe(from uint64) *Subscription {
	return f.Subscribe(from, func(*Event) bool { return true })
}

// drained returns the events that are ready, as INDEX TOPIC TYPE.
func drained(t *testing.T, s *Subscription) (events []string) {
	t.Helper()
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	for {
		batch, err := s.Next(ended)
		must.NoError(t, err)
		if batch == nil {
			return events
		}
		for _, event := range batch.Events {
			events = append(events, fmt.Sprint(batch.Index, " ", event.Topic, " ", event.Type))
		}
	}
}

func TestEachEntryHasItsOwnEvents(t *testing.T) {
	f := newFixture(t)
	s := f.subscribe(0)
	f.do(f.batch(1, 80))
	f.Apply(
		Entry{Index: 5, Command: NodePools.PutCommand(&structs.NodePool{Name: "p"})},
		Entry{Index: 6, Command: NodePools.DeleteCommand("", "p")},
		Entry{Index: 7, Command: NodePools.DeleteCommand("", "p")},
		Entry{Index: 8, Command: stopping("web", true)},
	)
	want := []string{
		"4 Allocation PlanResult", "4 Job PlanResult", "5 NodePool NodePoolUpserted", "6 NodePool NodePoolDeleted",
		"8 Evaluation JobDeregistered", "8 Job JobDeregistered",
	}
	must.Eq(t, want, drained(t, s))
	s.Close()
	must.Eq(t, want[3:], drained(t, f.subscribe(6)))
}

func TestNothingIsRecordedWhileNobodyListens(t *testing.T) {
	f := newFixture(t)
	f.subscribe(0).Close()
	f.do(f.batch(1, 80))
	must.Positive(t, f.journal.events)
	f.journal.lastLeft = time.Now().Add(-2 * journalLinger)
	f.register("api", nil)
	must.False(t, f.journal.open)
	must.SliceEmpty(t, f.journal.batches)

	// What was not recorded is told from the state, and the rest follows without a gap.
	s := f.subscribe(4)
	f.do(NodePools.PutCommand(&structs.NodePool{Name: "p"}))
	must.Eq(t, []string{
		"4 Job JobRegistered", "4 Allocation AllocationUpdated", "5 Job JobRegistered",
		"5 Evaluation EvaluationUpdated", "6 NodePool NodePoolUpserted",
	}, drained(t, s))
}

func TestASlowReaderIsCutOffAndHoldsUpNobody(t *testing.T) {
	f := newFixture(t)
	slow, prompt := f.subscribe(0), f.subscribe(0)
	for range 4 {
		f.journal.add(&Batch{Index: f.do(NodePools.DeleteCommand("", "")).Index, Events: make([]Event, journalEvents/2)})
		batch, err := prompt.Next(t.Context())
		must.NoError(t, err)
		must.Eq(t, f.Snapshot().Index(), batch.Index)
	}
	must.Len(t, 2, f.journal.batches)
	_, err := slow.Next(t.Context())
	must.ErrorIs(t, err, ErrTooSlow)

	var saved bytes.Buffer
	must.NoError(t, f.Snapshot().Save(&saved))
	must.NoError(t, f.Restore(&saved))
	_, err = prompt.Next(t.Context())
	must.ErrorIs(t, err, ErrStateReplaced)
}

func TestAReaderSleepsThroughWhatIsNotForIt(t *testing.T) {
	f := newFixture(t)
	all := func(*Event) bool { return true }
	pool := f.Subscribe(0, all, EventFilter{NodePoolEvents, "prod", "p"})
	others := f.Subscribe(0, all, EventFilter{AllocEvents, "prod", AnyEvent}, EventFilter{AnyEvent, AllNamespaces, "api"})
	byJob := f.Subscribe(0, all, EventFilter{AllocEvents, web.Namespace, web.ID})
	for _, s := range []*Subscription{pool, others, byJob} {
		must.SliceEmpty(t, drained(t, s))
	}
	f.do(f.batch(1, 80))
	must.Eq(t, []string{"4 Allocation PlanResult", "4 Job PlanResult"}, drained(t, byJob))
	for range 3 { // more than the journal keeps
		f.journal.add(&Batch{Index: f.do(NodePools.DeleteCommand("", "")).Index, Events: make([]Event, journalEvents/2)})
	}
	f.do(NodePools.PutCommand(&structs.NodePool{Name: "p"}))
	must.Eq(t, []string{"8 NodePool NodePoolUpserted"}, drained(t, pool))
	must.True(t, others.asleep && len(others.woken) == 0)
	for _, s := range []*Subscription{pool, others, byJob} {
		s.Close()
	}
	must.MapEmpty(t, f.journal.sleepers)
}
