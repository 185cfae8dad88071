package server

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/transport/rpc"
)

func TestWritesOvertakeTheCallsThatAnElectionCutOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const calls = 10_000
		s := &Server{ctx: t.Context(), office: office{resuming: newPacer(), changed: make(chan struct{})}}
		first, second := &duties{term: 1}, &duties{term: 2}
		s.office.update(func(l *leadership) { l.duties = first })
		time.Sleep(time.Minute)

		lost := make(chan struct{})
		var atFirst, atSecond atomic.Int64
		var waiting sync.WaitGroup
		for range calls {
			waiting.Go(func() {
				must.NoError(t, s.withLeader(t.Context(), Waiting, func(current leadership) error {
					if current.duties == second {
						atSecond.Add(1)
						return nil
					}
					atFirst.Add(1)
					<-lost
					return errNotLeader
				}))
			})
		}
		synctest.Wait()
		must.Eq(t, calls, atFirst.Load(), must.Sprint("a settled leader takes calls as they come"))

		s.office.update(func(l *leadership) { l.duties = nil })
		close(lost)
		time.Sleep(time.Second)
		s.office.update(func(l *leadership) { l.duties = second })
		elected := time.Now()
		synctest.Wait()
		must.Eq(t, resumeSlots, atSecond.Load())
		must.NoError(t, s.withLeader(t.Context(), Prompt, func(leadership) error { return nil }))
		must.Eq(t, 0, time.Since(elected))

		// A query that arrives now joins the line, and can leave it.
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		must.ErrorIs(t, s.withLeader(ctx, Waiting, func(leadership) error { return nil }), context.DeadlineExceeded)

		waiting.Wait()
		must.Eq(t, calls, atSecond.Load())
		must.LessEq(t, 5*time.Second, time.Since(elected))
		time.Sleep(resumeInterval)
	})
}

func TestAWatchFromBeyondTheLogGetsEverything(t *testing.T) {
	s := start(t, Config{})
	node := join(t, s)
	run(t, s, "web", 1)
	eventually(t, func() bool { return len(node.watch(0).Allocs) == 1 })

	const foreign = 1 << 40
	assignments := node.watch(foreign)
	must.True(t, assignments.Complete)
	must.Len(t, 1, assignments.Allocs)
	must.LessEq(t, s.State().Snapshot().Index(), assignments.Index)

	request := &rpc.WatchRequest{Credentials: node.Credentials, After: foreign}
	topology, err := rpc.WatchNetwork.Call(t.Context(), node.client, request)
	must.NoError(t, err)
	must.True(t, topology.Complete)
}
