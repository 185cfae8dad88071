package jobdiff

import (
	"slices"
	"testing"

	"github.com/shoenig/test/must"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func sample() *structs.Job {
	job := &structs.Job{
		ID:          "web",
		Constraints: []*structs.Constraint{{LTarget: "${meta.a}", RTarget: "1"}, {LTarget: "${meta.b}", RTarget: "2"}},
		TaskGroups: []*structs.TaskGroup{{
			Name:     "app",
			Networks: []*structs.NetworkResource{{DynamicPorts: []structs.Port{{Label: "admin"}, {Label: "http"}}}},
			Tasks: []*structs.Task{{
				Name: "server", Driver: "raw_exec", Config: map[string]any{"command": "a", "args": []any{int64(8000000)}},
			}},
		}},
	}
	job.Canonicalize()
	return job
}

func TestDiffIgnoresWhatChangesNothing(t *testing.T) {
	after := sample()
	after.Version, after.Status, after.Meta = 7, structs.JobStatusRunning, map[string]string{}
	after.TaskGroups[0].Tasks[0].Config["args"] = []any{8000000.0}
	slices.Reverse(after.Constraints)
	must.Eq(t, &JobDiff{Type: None, ID: "web", TaskGroups: []*TaskGroupDiff{
		{Type: None, Name: "app", Tasks: []*TaskDiff{{Type: None, Name: "server"}}},
	}}, Diff(sample(), after))
}

func TestDiffOfAnEdit(t *testing.T) {
	after := sample()
	group := after.TaskGroups[0]
	group.Count = new(3)
	group.Networks[0].DynamicPorts = group.Networks[0].DynamicPorts[1:]
	group.Tasks[0].Env = map[string]string{"EMPTY": ""}
	group.Tasks[0].Config["command"] = "b"

	diff := Diff(sample(), after)
	must.Eq(t, Edited, diff.Type)
	app := diff.TaskGroups[0]
	must.Eq(t, []*FieldDiff{{Type: Edited, Name: "Count", Old: "1", New: "3", Annotations: []string{"forces create"}}}, app.Fields)
	ports := app.Objects[0].Objects
	must.Len(t, 1, ports)
	must.Eq(t, "Dynamic Port", ports[0].Name)
	must.SliceContainsOp(t, oldValues(ports[0], Deleted), "admin")
	must.Eq(t, []*FieldDiff{{Type: Added, Name: "Env[EMPTY]"}}, app.Tasks[0].Fields)
	must.Eq(t, []string{"a"}, oldValues(app.Tasks[0].Objects[0], Edited))
}

func TestDiffShowsNetworksThatChangePlaces(t *testing.T) {
	withNetworks := func(first, second string) *structs.Job {
		job := sample()
		job.TaskGroups[0].Networks = []*structs.NetworkResource{{Mode: first}, {Mode: second}}
		return job
	}
	diff := Diff(withNetworks("bridge", "eni"), withNetworks("eni", "bridge"))
	must.Eq(t, Edited, diff.Type)
	must.Eq(t, []string{"bridge"}, oldValues(diff.TaskGroups[0].Objects[0], Edited))
}

func oldValues(object *ObjectDiff, change string) (values []string) {
	for _, field := range object.Fields {
		if field.Type == change {
			values = append(values, field.Old)
		}
	}
	return values
}

func TestDiffOfAWholeJob(t *testing.T) {
	for want, diff := range map[string]*JobDiff{Added: Diff(nil, sample()), Deleted: Diff(sample(), nil)} {
		must.Eq(t, []string{"web", want, want, want},
			[]string{diff.ID, diff.Type, diff.TaskGroups[0].Type, diff.TaskGroups[0].Tasks[0].Type})
	}
}
