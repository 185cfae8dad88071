package server

import (
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func liveHeap() int64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func batchJob(id string, parameterized *structs.ParameterizedJobConfig) state.RegisterJob {
	job := testJob(id, 1)
	job.Type, job.ParameterizedJob = structs.JobTypeBatch, parameterized
	return state.RegisterJob{Job: job}
}

// This test is not parallel, so the heap that it measures is its own.
func TestFortyThousandQueuedBatchJobsAreBoundedAndSurviveARestart(t *testing.T) {
	const running, senders = 100, 100
	waiting := 40_000
	if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		waiting /= 10 // the race detector would take a minute
	}
	config := Config{MaxPendingJobs: waiting + running, HeartbeatGrace: time.Hour, FailoverHeartbeatTTL: time.Hour}
	s := start(t, config)
	node := join(t, s)
	node.Node.NodeResources.Cpu.CpuShares = 100 * running
	node.Node.NodeResources.Memory.MemoryMB = 1 << 20
	node.Node.NodeResources.Disk.DiskMB = 1 << 20
	must.NoError(t, node.register())
	_, err := s.RegisterJob(t.Context(), batchJob("work", &structs.ParameterizedJobConfig{}))
	must.NoError(t, err)
	dispatch := func(token string) error {
		_, err := s.DispatchJob(t.Context(), state.DispatchJob{Parent: keyOf("work"), Token: token}, "")
		return err
	}

	empty := liveHeap()
	must.NoError(t, dispatch("first"))
	var sending sync.WaitGroup
	failures := make([]error, senders)
	for sender := range senders {
		sending.Go(func() {
			for i := sender + 1; i < waiting+running && failures[sender] == nil; i += senders {
				failures[sender] = dispatch("")
			}
		})
	}
	sending.Wait()
	must.NoError(t, errors.Join(failures...))
	counts := func() structs.JobChildrenSummary { return *s.State().Snapshot().Job(keyOf("work")).Summary.Children }
	eventually(t, func() bool { return counts().Running == running })
	settledIndex(t, s)
	each := (liveHeap() - empty) / int64(waiting)
	t.Logf("a waiting job takes %d bytes", each)
	must.Less(t, 12<<10, each)

	must.NoError(t, s.Close())
	s.config.MaxPendingJobs = waiting
	s = restart(t, s)
	eventually(t, func() bool { return s.AwaitConsistent(t.Context()) == nil })
	must.Eq(t, structs.JobChildrenSummary{Pending: waiting, Running: running}, counts())

	_, submitting := s.RegisterJob(t.Context(), batchJob("more", nil))
	for _, err := range []error{submitting, dispatch("")} {
		must.Eq(t, errkind.Unavailable, errkind.KindOf(err))
		must.ErrorContains(t, err, fmt.Sprintf("%d are pending, and server.max_pending_jobs is %[1]d", waiting))
	}
	must.NoError(t, dispatch("first"))
	run(t, s, "service", 0)

	for alloc := range s.State().Snapshot().Allocs("") {
		node.release(alloc)
		break
	}
	eventually(t, func() bool { return counts().Pending < waiting })
	must.NoError(t, dispatch(""))
}

func TestSimultaneousRequestsDoNotPassTheLimitOnPendingJobs(t *testing.T) {
	t.Parallel()
	const limit = 5
	s := start(t, Config{MaxPendingJobs: limit})
	_, err := s.RegisterJob(t.Context(), batchJob("work", &structs.ParameterizedJobConfig{}))
	must.NoError(t, err)
	var sending sync.WaitGroup
	for i := range 100 {
		sending.Go(func() { _, _ = s.DispatchJob(t.Context(), state.DispatchJob{Parent: keyOf("work")}, "") })
		sending.Go(func() { _, _ = s.RegisterJob(t.Context(), batchJob(fmt.Sprint("job", i), nil)) })
	}
	sending.Wait()
	for err == nil {
		_, err = s.DispatchJob(t.Context(), state.DispatchJob{Parent: keyOf("work")}, "")
	}
	must.Eq(t, errkind.Unavailable, errkind.KindOf(err))
	must.Eq(t, limit, s.State().Snapshot().PendingLike(structs.JobTypeBatch))
}
