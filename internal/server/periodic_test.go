package server

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func periodicJob(cron string) *structs.Job {
	job := testJob("cron", 1)
	job.Type, job.Periodic = structs.JobTypeBatch, &structs.PeriodicConfig{Specs: []string{cron}}
	return job
}

// launchSeconds returns the times that the children of periodicJob are named for.
func launchSeconds(t *testing.T, s *Server) (seconds []int64) {
	for record := range s.State().Snapshot().Jobs(structs.DefaultNamespace, "cron/") {
		var second int64
		_, err := fmt.Sscanf(record.Key().ID, "cron/periodic-%d", &second)
		must.NoError(t, err)
		seconds = append(seconds, second)
	}
	return seconds
}

func TestNoTimeIsLaunchedTwiceAcrossAChangeOfLeader(t *testing.T) {
	t.Parallel()
	leader, others := leaderOf(t, startThree(t, Config{})...)
	_, err := leader.RegisterJob(t.Context(), state.RegisterJob{Job: periodicJob("*/2 * * * * * *")})
	must.NoError(t, err)
	eventually(t, func() bool { return len(launchSeconds(t, leader)) > 0 })
	must.NoError(t, leader.Close())
	before := launchSeconds(t, leader)

	leader, _ = leaderOf(t, others...)
	eventually(t, func() bool { return len(launchSeconds(t, leader)) > len(before)+1 })
	after := launchSeconds(t, leader)
	must.Eq(t, before, after[:len(before)])
	// A second launch for a time would be named for the odd second after it.
	must.False(t, slices.ContainsFunc(after, func(second int64) bool { return second%2 != 0 }), must.Sprint(after))
}

func TestOneLaunchMakesUpForAllThatWereMissed(t *testing.T) {
	t.Parallel()
	s := start(t, Config{})
	// A schedule of every minute in 2020, stored then by a cluster that has been down since.
	job := periodicJob("* * * * * 2020")
	job.Canonicalize()
	stored := time.Date(2020, 1, 1, 0, 0, 30, 0, time.UTC)
	stamp := state.NewStamp()
	stamp.Time = stored.UnixNano()
	_, err := s.Write(t.Context(), &state.RegisterJob{Stamp: stamp, Job: job})
	must.NoError(t, err)

	eventually(t, func() bool { return len(launchSeconds(t, s)) > 0 })
	s = restart(t, s)
	must.NoError(t, s.AwaitConsistent(t.Context()))
	must.Eq(t, []int64{stored.Unix() + 30}, launchSeconds(t, s))
	times := launchTimes{}.of(s.State().Snapshot())
	must.MapLen(t, 1, times)
	for _, due := range times {
		must.True(t, due.IsZero())
	}
}

func TestOnlyAServerNamesAJobsParent(t *testing.T) {
	t.Parallel()
	s, job := start(t, Config{}), testJob("web", 1)
	job.ParentID = "payments"
	_, err := s.RegisterJob(t.Context(), state.RegisterJob{Job: job})
	must.NoError(t, err)
	must.Eq(t, "", s.State().Snapshot().Job(keyOf("web")).Job().ParentID)
}
