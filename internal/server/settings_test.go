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
		task := &structs.Task{Name: "t", Driver: "raw_exec", Config: map[string]any{"command": "true"}}
		job := &structs.Job{ID: "j", Priority: priority, TaskGroups: []*structs.TaskGroup{{Name: "g", Count: &count, Tasks: []*structs.Task{task}}}}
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
	_, err := s.SetPreemption(t.Context(), state.SetPreemption{})
	must.NoError(t, err)
	must.NoError(t, s.storeSettings(t.Context()))
	preemption, _ = s.store.Snapshot().Preemption()
	must.Eq(t, structs.Preemption{}, preemption)
}
