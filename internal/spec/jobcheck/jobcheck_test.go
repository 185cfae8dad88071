package jobcheck

import (
	"maps"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func TestEveryFieldIsClassified(t *testing.T) {
	for block := range steps() {
		sorted := blocks[block]
		listed := slices.Concat(strings.Fields(sorted.run), strings.Fields(sorted.whole), slices.Collect(maps.Keys(sorted.refused)))
		var actual []string
		for field := range block.Fields() {
			actual = append(actual, field.Name)
		}
		slices.Sort(listed)
		slices.Sort(actual)
		must.Eq(t, actual, listed, must.Sprintf("the fields of %s", block))
	}
	must.MapContainsKey(t, steps(), reflect.TypeFor[structs.Port]())
}

func withArg(mode, key, value string) func(*structs.TaskGroup, *structs.Task) {
	return func(g *structs.TaskGroup, _ *structs.Task) {
		g.Networks = []*structs.NetworkResource{{Mode: mode, CNI: &structs.CNIConfig{Args: map[string]string{key: value}}}}
	}
}

func TestJobsOnEveryNodeKeepNoAddress(t *testing.T) {
	for _, kind := range []string{structs.JobTypeSystem, structs.JobTypeSysBatch} {
		group := &structs.TaskGroup{Name: "g", Tasks: []*structs.Task{{Name: "t", Driver: "raw_exec", Config: map[string]any{"command": "true"}}}}
		withArg("cni/a", "berth.sticky", "true")(group, nil)
		job := &structs.Job{ID: "j", Type: kind, TaskGroups: []*structs.TaskGroup{group}}
		job.Canonicalize()
		_, err := runnable(job)
		must.ErrorContains(t, err, "a "+kind+" job has none")
	}
}

func TestCheck(t *testing.T) {
	type group = structs.TaskGroup
	type task = structs.Task
	type networks = []*structs.NetworkResource
	for name, c := range map[string]struct {
		change           func(*group, *task)
		refusal, warning string
	}{
		"plain":         {change: func(*group, *task) {}},
		"no deployment": {change: func(g *group, _ *task) { g.Update = &structs.UpdateStrategy{MaxParallel: new(0)} }},
		"empty list":    {change: func(g *group, _ *task) { g.Services = []*structs.Service{} }},
		"numeric args":  {change: func(_ *group, t *task) { t.Config["args"] = []any{"-p", 80.0} }},
		"rolling":       {change: func(g *group, _ *task) { g.Update = &structs.UpdateStrategy{MaxParallel: new(2), Canary: new(1)} }},
		"migrate":       {change: func(g *group, _ *task) { g.Migrate = &structs.MigrateStrategy{MaxParallel: new(2)} }},
		"canary without deployment": {
			change:  func(g *group, _ *task) { g.Update = &structs.UpdateStrategy{MaxParallel: new(0), Canary: new(1)} },
			refusal: "needs a deployment",
		},
		"disconnect": {change: func(g *group, _ *task) { g.Disconnect = &structs.DisconnectStrategy{LostAfter: time.Hour} }},
		"service": {
			change:  func(g *group, _ *task) { g.Services = []*structs.Service{{}} },
			warning: `go to Berth's own registry`,
		},
		"migrating disk": {change: func(g *group, _ *task) { g.EphemeralDisk = &structs.EphemeralDisk{Migrate: true} }},
		"canary of a sticky disk": {
			change: func(g *group, _ *task) {
				g.EphemeralDisk = &structs.EphemeralDisk{Sticky: true}
				g.Update = &structs.UpdateStrategy{Canary: new(1)}
			},
			warning: "starts with an empty ephemeral disk",
		},
		"two networks": {change: func(g *group, _ *task) { g.Networks = networks{{Mode: "bridge"}, {Mode: "cni/a"}} }},
		"one mode twice": {
			change:  func(g *group, _ *task) { g.Networks = networks{{Mode: "cni/a"}, {Mode: "bridge"}, {Mode: "cni/a"}} },
			refusal: `two "network" blocks have the mode "cni/a"`,
		},
		"address":           {change: withArg("cni/a", "berth.address", "10.60.0.10")},
		"sticky":            {change: withArg("cni/a", "berth.sticky", "true")},
		"not sticky":        {change: withArg("bridge", "berth.sticky", "false")},
		"sticky bridge":     {change: withArg("bridge", "berth.sticky", "true"), refusal: `"sticky" needs a "cni/<name>" network`},
		"address with zone": {change: withArg("cni/a", "berth.address", "fe80::1%eth0"), refusal: "plain unicast address"},
		"unknown setting":   {change: withArg("cni/a", "berth.other", "1"), refusal: `the network setting "other"`},
		"task ports behind a bridge": {
			change: func(g *group, t *task) {
				g.Networks = networks{{Mode: "bridge"}}
				t.Resources = &structs.Resources{Networks: networks{{DynamicPorts: []structs.Port{{Label: "a"}}}}}
			},
			refusal: "move the network block",
		},
		"driver":     {change: func(_ *group, t *task) { t.Driver = "podman" }, refusal: `driver "podman" is not supported by this release of Berth: use "docker"`},
		"config key": {change: func(_ *group, t *task) { t.Config["arg"] = "x" }, refusal: `did you mean "args"?`},
		"args":       {change: func(_ *group, t *task) { t.Config["args"] = "x" }, refusal: "takes a list"},
		"no command": {change: func(_ *group, t *task) { t.Config = nil }, refusal: `"command" is required`},
		"signal":     {change: func(_ *group, t *task) { t.KillSignal = "TERM" }, refusal: `did you mean "SIGTERM"?`},
		"never":      {change: func(_ *group, t *task) { t.KillTimeout = new(1_000_000 * time.Hour) }},
		"for ever": {
			change:  func(g *group, _ *task) { g.Disconnect = &structs.DisconnectStrategy{LostAfter: math.MaxInt64} },
			refusal: "lost_after: 2562047h47m16.854775807s is too long",
		},
		"huge pattern": {
			change: func(g *group, _ *task) {
				g.Constraints = []*structs.Constraint{{LTarget: "${meta.a}", Operand: "regexp", RTarget: strings.Repeat("a{1000}", 200)}}
			},
			refusal: "the regular expression is too large",
		},
		"boundless memory": {
			change: func(_ *group, t *task) {
				t.Driver = "exec"
				t.Resources = &structs.Resources{MemoryMaxMB: 1 << 44}
			},
			refusal: "memory_max (MB) can be at most",
		},
		"owner that wraps to root": {
			change: func(_ *group, t *task) {
				t.Templates = []*structs.Template{{EmbeddedTmpl: "a", DestPath: "a", Uid: new(1 << 32)}}
			},
			refusal: "uid can be at most",
		},
		"mbits": {change: func(g *group, _ *task) { g.Networks = networks{{MBits: 10}} }, warning: "mbits has no effect"},
	} {
		t.Run(name, func(t *testing.T) {
			web := &task{Name: "t", Driver: "raw_exec", Config: map[string]any{"command": "true"}}
			job := &structs.Job{ID: "j", TaskGroups: []*group{{Name: "g", Tasks: []*task{web}}}}
			c.change(job.TaskGroups[0], web)
			job.Canonicalize()
			must.NoError(t, job.Validate())
			warnings, err := runnable(job)
			if c.refusal == "" {
				must.NoError(t, err)
			} else {
				must.ErrorContains(t, err, c.refusal)
			}
			must.Eq(t, c.warning != "", len(warnings) > 0)
			must.StrContains(t, strings.Join(warnings, "\n"), c.warning)
		})
	}
}

// runnable returns the warnings of checkRunnable as text.
func runnable(job *structs.Job) (warnings []string, err error) {
	notes, err := checkRunnable(job)
	for _, note := range notes {
		warnings = append(warnings, note.Error())
	}
	return warnings, err
}
