package leadership

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/server/consensus"
)

func TestWritesOvertakeTheCallsThatAnElectionCutOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const calls = 10_000
		s := NewTracker(Config{})
		first, second := &Term{Number: 1}, &Term{Number: 2}
		s.SetTerm(first)
		time.Sleep(time.Minute)

		lost := make(chan struct{})
		var atFirst, atSecond atomic.Int64
		var waiting sync.WaitGroup
		for range calls {
			waiting.Go(func() {
				must.NoError(t, s.withLeader(t.Context(), Waiting, func(current leader) error {
					if current.term == second {
						atSecond.Add(1)
						return nil
					}
					atFirst.Add(1)
					<-lost
					return consensus.ErrNotLeader
				}))
			})
		}
		synctest.Wait()
		must.Eq(t, calls, atFirst.Load(), must.Sprint("a settled leader takes calls as they come"))

		s.SetTerm(nil)
		close(lost)
		time.Sleep(time.Second)
		s.SetTerm(second)
		elected := time.Now()
		synctest.Wait()
		must.Eq(t, resumeSlots, atSecond.Load())
		must.NoError(t, s.withLeader(t.Context(), Prompt, func(leader) error { return nil }))
		must.Eq(t, 0, time.Since(elected))

		// A query that arrives now joins the line, and can leave it.
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		must.ErrorIs(t, s.withLeader(ctx, Waiting, func(leader) error { return nil }), context.DeadlineExceeded)

		waiting.Wait()
		must.Eq(t, calls, atSecond.Load())
		must.LessEq(t, 5*time.Second, time.Since(elected))
		time.Sleep(resumeInterval)
	})
}
