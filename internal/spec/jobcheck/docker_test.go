package jobcheck

import (
	"maps"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func TestDocker(t *testing.T) {
	type config = map[string]any
	for name, c := range map[string]struct {
		mode             string
		config           config
		refusal, warning string
	}{
		"published":       {mode: "host", config: config{"ports": []any{"http"}}},
		"in the bridge":   {mode: "bridge", config: config{"ports": []any{"http"}}},
		"unknown key":     {mode: "host", config: config{"comand": "x"}, refusal: `did you mean "command"?`},
		"unknown port":    {mode: "host", config: config{"ports": []any{"htp"}}, refusal: `no port "htp" to publish: did you mean "http"?`},
		"idle port_map":   {mode: "host", config: config{"port_map": config{"db": 1}}, warning: `no effect for "db"`},
		"bridge port_map": {mode: "bridge", config: config{"port_map": config{"http": 80}}, refusal: `set "to"`},
		"idle ports":      {mode: "bridge", config: config{"ports": []any{"db"}}, warning: `no effect for "db"`},
		"two networks":    {mode: "bridge", config: config{"network_mode": "host"}, warning: "keeps the container out"},
	} {
		t.Run(name, func(t *testing.T) {
			task := &structs.Task{Name: "t", Driver: "docker", Config: config{"image": "app:1"}}
			maps.Copy(task.Config, c.config)
			network := &structs.NetworkResource{Mode: c.mode, DynamicPorts: []structs.Port{{Label: "http"}}}
			job := &structs.Job{ID: "j", TaskGroups: []*structs.TaskGroup{{Name: "g", Tasks: []*structs.Task{task}, Networks: []*structs.NetworkResource{network}}}}
			job.Canonicalize()
			warnings, err := runnable(job)
			must.Eq(t, c.refusal != "", err != nil, must.Sprint(err))
			if err != nil {
				must.ErrorContains(t, err, c.refusal)
			}
			must.Eq(t, c.warning != "", len(warnings) > 0, must.Sprint(warnings))
			must.StrContains(t, strings.Join(warnings, "\n"), c.warning)
		})
	}
}
