package server

import (
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func TestTheServersSettingsApplyToJobs(t *testing.T) {
	t.Parallel()
	s := start(t, Config{
		JobLimits: state.JobLimits{MaxCount: 3, MaxPriority: 200}, JobDefaultPriority: 150, JobMaxSourceSize: new(0),
		DefaultPreemption: &structs.Preemption{Batch: true},
	})
	register := func(priority, count int) error {
		job := testJob("j", count)
		job.Priority = priority
		_, err := s.RegisterJob(t.Context(), state.RegisterJob{Job: job, Submission: &structs.JobSubmission{Source: "text"}})
		return err
	}
	must.ErrorContains(t, register(201, 1), "from 1 to 200")
	must.ErrorContains(t, register(0, 4), "job_max_count is 3")
	must.NoError(t, register(0, 3))
	stored := s.store.Snapshot().Job(state.JobKey{Namespace: structs.DefaultNamespace, ID: "j"}).Versions[0]
	must.Eq(t, 150, stored.Job.Priority)
	must.Nil(t, stored.Submission)

	preemption, _ := s.store.Snapshot().Preemption()
	must.Eq(t, structs.Preemption{Batch: true}, preemption)
	_, err := s.Write(t.Context(), &state.SetPreemption{})
	must.NoError(t, err)
	must.NoError(t, s.storeSettings(t.Context()))
	preemption, _ = s.store.Snapshot().Preemption()
	must.Eq(t, structs.Preemption{}, preemption)
}

func TestOversubscriptionCanBeTurnedOff(t *testing.T) {
	t.Parallel()
	s := start(t, Config{NoOversubscription: true})
	register := func(most, hardLimit int) error {
		task := &structs.Task{
			Name: "t", Driver: "docker", Config: map[string]any{"image": "a", "memory_hard_limit": hardLimit},
			Resources: &structs.Resources{MemoryMB: 100, MemoryMaxMB: most},
		}
		job := &structs.Job{ID: "j", TaskGroups: []*structs.TaskGroup{{Name: "g", Tasks: []*structs.Task{task}}}}
		_, err := s.RegisterJob(t.Context(), state.RegisterJob{Job: job})
		return err
	}
	must.ErrorContains(t, register(-1, 0), "memory_max lets")
	must.ErrorContains(t, register(101, 0), "memory_max lets")
	must.ErrorContains(t, register(0, 101), "memory_hard_limit lets")
	must.NoError(t, register(100, 100))

	_, err := s.Write(t.Context(), &state.SetPreemption{})
	must.NoError(t, err)
	must.ErrorContains(t, register(-1, 0), "memory_max lets")
	_, err = s.Write(t.Context(), &state.SetPreemption{Oversubscription: new(true)})
	must.NoError(t, err)
	must.NoError(t, s.storeSettings(t.Context()))
	must.NoError(t, register(-1, 200))
}
