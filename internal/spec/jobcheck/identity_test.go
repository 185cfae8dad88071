package jobcheck

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func TestIdentityBlocks(t *testing.T) {
	type blocks = []*structs.WorkloadIdentity
	aud := []string{"vault"}
	for name, c := range map[string]struct {
		blocks           blocks
		refusal, warning string
	}{
		"as Nomad exports it": {blocks: blocks{{Name: "default", Audience: []string{"nomadproject.io"}}}},
		"named":               {blocks: blocks{{Name: "a", Audience: aud, File: true, Filepath: "local/a", TTL: time.Hour}}},
		"bad name":            {blocks: blocks{{Name: "../a"}}, refusal: "cannot be named"},
		"same name":           {blocks: blocks{{}, {Name: "default"}}, refusal: "two identities are named"},
		"same file":           {blocks: blocks{{File: true}, {Name: "a", Audience: aud, File: true, Filepath: "./secrets/nomad_token"}}, refusal: "own filepath"},
		"path leaves":         {blocks: blocks{{File: true, Filepath: "local/../../x"}}, refusal: "within the task's directory"},
		"path without file":   {blocks: blocks{{Filepath: "x"}}, refusal: "needs file = true"},
		"negative ttl":        {blocks: blocks{{TTL: -time.Hour}}, refusal: "at least 5s"},
		"mode":                {blocks: blocks{{ChangeMode: "script"}}, refusal: "change_mode must be"},
		"no signal":           {blocks: blocks{{ChangeMode: "signal"}}, refusal: "needs a signal"},
		"bad signal":          {blocks: blocks{{ChangeMode: "signal", ChangeSignal: "HUP"}}, refusal: `did you mean "SIGHUP"`},
		"env expires":         {blocks: blocks{{Env: true, TTL: time.Hour}}, warning: "will expire"},
		"no audience":         {blocks: blocks{{Name: "a", File: true}}, warning: "add aud"},
		"default's audience":  {blocks: blocks{{Audience: aud}}, warning: "aud has no effect"},
	} {
		t.Run(name, func(t *testing.T) {
			task := &structs.Task{Name: "t", Driver: "raw_exec", Config: map[string]any{"command": "true"}, Identities: c.blocks}
			job := &structs.Job{ID: "j", TaskGroups: []*structs.TaskGroup{{Name: "g", Tasks: []*structs.Task{task}}}}
			job.Canonicalize()
			warnings, err := runnable(job)
			if c.refusal != "" {
				must.ErrorContains(t, err, c.refusal)
				return
			}
			must.NoError(t, err)
			must.Eq(t, c.warning != "", len(warnings) > 0)
			must.StrContains(t, strings.Join(warnings, "\n"), c.warning)
		})
	}
}

func TestDefaultsOfNomadsClientDrawNoWarning(t *testing.T) {
	sent := api.NewServiceJob("j", "j", "global", 50)
	for _, name := range []string{"a", "b"} {
		sent.AddTaskGroup(api.NewTaskGroup(name, 1).AddTask(api.NewTask("t", "raw_exec").SetConfig("command", "true")))
	}
	sent.Canonicalize()
	encoded, err := json.Marshal(sent)
	must.NoError(t, err)
	var job structs.Job
	must.NoError(t, json.Unmarshal(encoded, &job))
	job.Canonicalize()
	must.NoError(t, job.Validate())
	warnings, err := runnable(&job)
	must.NoError(t, err)
	must.SliceEmpty(t, warnings)
}
