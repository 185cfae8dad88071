package structs

import (
	"encoding/json"
	"errors"
	"math"
	"testing"
	"time"

	"github.com/shoenig/test/must"
)

func minimalJob() *Job {
	return &Job{ID: "web", TaskGroups: []*TaskGroup{{Name: "app", Tasks: []*Task{{Name: "server", Driver: "raw_exec"}}}}}
}

func TestCanonicalizeHandsPoliciesDown(t *testing.T) {
	var job Job
	must.NoError(t, json.Unmarshal([]byte(`{
		"ID": "web", "Type": "batch", "Constraints": [null], "Reschedule": {"Attempts": 0},
		"TaskGroups": [null, {
			"Name": "app", "Count": 0, "RestartPolicy": {"Attempts": 0}, "Volumes": {"a": null},
			"Tasks": [null, {"Name": "server", "Driver": "raw_exec", "RestartPolicy": {"Delay": 0}}]
		}]}`), &job))
	job.Canonicalize()
	must.NoError(t, job.Validate())

	group := job.LookupTaskGroup("app")
	must.Eq(t, 0, *group.Count)
	must.Eq(t, 0, *group.ReschedulePolicy.Attempts)
	must.Eq(t, 5*time.Second, *group.ReschedulePolicy.Delay)
	must.Nil(t, group.Update)
	must.Nil(t, group.Migrate)
	must.Eq(t, &RestartPolicy{
		Attempts: new(0), Interval: 24 * time.Hour, Delay: new(time.Duration(0)), Mode: "fail", RenderTemplates: new(false),
	}, group.LookupTask("server").RestartPolicy)

	once, err := json.Marshal(&job)
	must.NoError(t, err)
	job.Canonicalize()
	twice, err := json.Marshal(&job)
	must.NoError(t, err)
	must.EqJSON(t, string(once), string(twice))
}

func TestValidatePlacesProblems(t *testing.T) {
	for path, change := range map[string]func(*Job, *TaskGroup, *Task){
		"Priority":                    func(j *Job, _ *TaskGroup, _ *Task) { j.Priority = JobMaxPriority + 1 },
		"ID":                          func(j *Job, _ *TaskGroup, _ *Task) { j.ID = "a b" },
		"Constraints[0].LTarget":      func(j *Job, _ *TaskGroup, _ *Task) { j.Constraints = []*Constraint{{LTarget: "${a.b}", RTarget: "1"}} },
		"TaskGroups[0].Count":         func(_ *Job, g *TaskGroup, _ *Task) { g.Count = new(math.MaxInt) },
		"TaskGroups[0].Update.Canary": func(_ *Job, g *TaskGroup, _ *Task) { g.Update = &UpdateStrategy{Canary: new(math.MaxInt)} },
		"TaskGroups[0].Scaling":       func(_ *Job, g *TaskGroup, _ *Task) { g.Scaling = &ScalingPolicy{} },
		"TaskGroups[0].RestartPolicy": func(_ *Job, g *TaskGroup, _ *Task) { g.RestartPolicy = &RestartPolicy{Attempts: new(math.MaxInt)} },
		"TaskGroups[0].ReschedulePolicy": func(_ *Job, g *TaskGroup, _ *Task) {
			g.ReschedulePolicy = &ReschedulePolicy{Attempts: new(math.MaxInt), Interval: new(time.Hour), Unlimited: new(false)}
		},
		"TaskGroups[0].Networks[0].DynamicPorts[1].To": func(_ *Job, g *TaskGroup, _ *Task) {
			g.Networks = []*NetworkResource{{DynamicPorts: []Port{{Label: "a"}, {Label: "b", To: 70000}}}}
		},
		"TaskGroups[0].Volumes.data.Source": func(_ *Job, g *TaskGroup, _ *Task) {
			g.Volumes = map[string]*VolumeRequest{"data": {Type: "host"}}
		},
		"TaskGroups[0].Tasks[0]":           func(_ *Job, _ *TaskGroup, t *Task) { t.Name = ".." },
		"TaskGroups[0].Tasks[0].Env":       func(_ *Job, _ *TaskGroup, t *Task) { t.Env = map[string]string{"A": "\x00"} },
		"TaskGroups[0].Tasks[0].LogConfig": func(_ *Job, _ *TaskGroup, t *Task) { t.LogConfig = &LogConfig{MaxFiles: 30} },
	} {
		t.Run(path, func(t *testing.T) {
			job := minimalJob()
			change(job, job.TaskGroups[0], job.TaskGroups[0].Tasks[0])
			job.Canonicalize()
			problem, ok := errors.AsType[*JobProblem](job.Validate())
			must.True(t, ok)
			must.Eq(t, path, problem.Path)
		})
	}
}

func TestTaskCannotBeNamedLikeTheNodesFiles(t *testing.T) {
	job := minimalJob()
	job.TaskGroups[0].Tasks[0].Name = ".owner"
	job.Canonicalize()
	must.ErrorContains(t, job.Validate(), "begins with a dot")
}

func TestValidateListsEveryProblem(t *testing.T) {
	job := minimalJob()
	job.TaskGroups[0].Count = new(-1)
	job.TaskGroups[0].Tasks[0].Resources = &Resources{MemoryMB: 1}
	job.Canonicalize()
	must.EqError(t, job.Validate(), `group "app" > count: count cannot be negative, and is -1`+"\n"+
		`group "app" > task "server" > resources > memory: memory (MB) must be between 10 and 2147483647, not 1`)
}

func BenchmarkValidate(b *testing.B) {
	for b.Loop() {
		job := minimalJob()
		job.Canonicalize()
		must.NoError(b, job.Validate())
	}
}
