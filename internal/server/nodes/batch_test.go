package nodes

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shoenig/test"
	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/server/state"
)

func TestReportsThatWaitShareAnEntry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		refused, lost := errors.New("refused"), errors.New("lost")
		entries := make(chan string, 6)
		written := func() (all []string) {
			for len(entries) > 0 {
				all = append(all, <-entries)
			}
			return all
		}
		write := func(ctx context.Context, command state.Command) (*state.Result, error) {
			entry, result := "", &state.Result{Rejected: map[int]error{}}
			for i, report := range command.(*state.ReportAllocsBatch).Nodes {
				entry += report.NodeID
				if report.NodeID == "c" {
					result.Rejected[i] = refused
				}
			}
			entries <- entry
			time.Sleep(time.Second)
			if entry == "ef" {
				return nil, lost
			}
			return result, ctx.Err()
		}
		b := newBatcher(Config{Write: write}, joinAllocReports)
		gone, hangUp := context.WithCancel(t.Context())
		hangUp()
		nodes := []string{"a", "b", "c", "d", "e", "f"}
		outcomes := make([]error, len(nodes))
		var reporting sync.WaitGroup
		for i, node := range nodes {
			allocs := 1
			if node == "d" {
				allocs = batchAllocs
			}
			reporting.Go(func() { outcomes[i] = b.submit(gone, state.ReportAllocs{NodeID: node}, allocs, 0) })
			synctest.Wait()
		}
		must.Eq(t, []string{"a", "bcd"}, written(), must.Sprint("a full batch does not wait"))
		reporting.Wait()
		must.Eq(t, []string{"ef"}, written())
		for i, want := range []error{nil, nil, refused, nil, lost, lost} {
			must.ErrorIs(t, outcomes[i], want)
		}
	})
}

func TestOnlyACrowdOfReportsIsSpaced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const commitTime = time.Millisecond
		var entries atomic.Int64
		write := func(context.Context, state.Command) (*state.Result, error) {
			entries.Add(1)
			time.Sleep(commitTime)
			return &state.Result{}, nil
		}
		b := newBatcher(Config{Write: write}, joinAllocReports)
		report := func() time.Duration {
			start := time.Now()
			test.NoError(t, b.submit(t.Context(), state.ReportAllocs{}, 1, 0))
			return time.Since(start)
		}

		var reporting sync.WaitGroup
		for range 1000 {
			reporting.Go(func() { test.LessEq(t, crowdPeriod+2*commitTime, report()) })
			time.Sleep(crowdPeriod / 50)
		}
		reporting.Wait()
		must.Between(t, 20, entries.Load(), 24)

		time.Sleep(crowdPeriod)
		for range 20 {
			must.Eq(t, commitTime, report())
		}
	})
}
