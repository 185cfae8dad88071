package jobcheck

import (
	"testing"

	"github.com/shoenig/test/must"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func TestScalingPoliciesRunWithAWarning(t *testing.T) {
	task := &structs.Task{Name: "t", Driver: "raw_exec", Config: map[string]any{"command": "true"}}
	group := &structs.TaskGroup{Name: "g", Tasks: []*structs.Task{task}, Scaling: &structs.ScalingPolicy{}}
	job := &structs.Job{ID: "j", TaskGroups: []*structs.TaskGroup{group}}
	job.Canonicalize()
	warnings, err := runnable(job)
	must.NoError(t, err)
	must.SliceEmpty(t, warnings)

	group.Scaling.Policy = map[string]any{"cooldown": "1m"}
	task.ScalingPolicies = []*structs.ScalingPolicy{{Type: "vertical_cpu"}}
	warnings, err = runnable(job)
	must.NoError(t, err)
	must.Len(t, 2, warnings)
	must.StrContains(t, warnings[0], "berth job scale")
	must.StrContains(t, warnings[1], `task "t"`)
}
