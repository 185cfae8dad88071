package execspec

import (
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/spec/driver/capability"
)

func TestParse(t *testing.T) {
	config, err := Parse(Exec, map[string]any{
		"command": "serve", "args": []any{"-p", 8080.0, true}, "work_dir": "/local", "pid_mode": "host", "ipc_mode": nil,
		"cap_add": []any{"CAP_NET_RAW"}, "cap_drop": []string{"ALL"},
	})
	must.NoError(t, err)
	must.Eq(t, Config{
		Command: "serve", Args: []string{"-p", "8080", "true"}, WorkDir: "/local", PIDMode: ModeHost,
		CapAdd: []capability.Name{"net_raw"}, CapDrop: []capability.Name{"all"},
	}, config)
}

func TestFaultsNameTheirRemedy(t *testing.T) {
	for _, c := range []struct {
		driver, key string
		value       any
		want        string
	}{
		{Exec, "command", "", `the exec setting "command" is required`},
		{Exec, "command", []any{"a"}, "takes a single value"},
		{Exec, "args", "-p 80", "takes a list"},
		{Exec, "args", []any{[]any{"a"}}, "takes a single value"},
		{Exec, "work_dir", "local", "not an absolute path"},
		{Exec, "pid_mod", "host", `did you mean "pid_mode"?`},
		{Exec, "ipc_mode", "shared", "use private, host"},
		{Exec, "cap_add", []any{"net_row"}, `did you mean "net_raw"?`},
		{Exec, "image", "redis", "use one of args, cap_add, cap_drop, command, ipc_mode, pid_mode, work_dir"},
		{RawExec, "cap_add", []any{"net_raw"}, `the raw_exec setting "cap_add" does not exist`},
		{RawExec, "oom_score_adj", -1.0, "from 0 to 1000"},
		{RawExec, "cgroup_v2_override", "x", "not supported"},
	} {
		block := map[string]any{"command": "true"}
		block[c.key] = c.value
		_, faults := schema(c.driver).Check(block)
		must.Len(t, 1, faults, must.Sprint(c))
		must.Eq(t, c.key, faults[0].Key)
		must.StrContains(t, faults[0].Message, c.want)
	}
}

func TestReferencesAreCheckedOnTheNode(t *testing.T) {
	for key, value := range map[string]any{"work_dir": "${DIR}", "pid_mode": "${meta.mode}", "cap_add": []any{"${CAP}"}} {
		block := map[string]any{"command": "true", key: value}
		_, faults := schema(Exec).Check(block)
		must.SliceEmpty(t, faults)
		_, err := Parse(Exec, block)
		must.ErrorContains(t, err, key)
	}
}

func TestCapabilities(t *testing.T) {
	held, added := Config{}.Capabilities([]string{"all"})
	must.Eq(t, capability.Defaults(), held)
	must.SliceEmpty(t, added)

	held, _ = Config{CapDrop: []capability.Name{"kill"}}.Capabilities([]string{"kill", "chown", "net_raw"})
	must.Eq(t, []string{"chown"}, held)

	held, _ = Config{CapDrop: []capability.Name{"all"}, CapAdd: []capability.Name{"net_raw"}}.Capabilities([]string{"net_raw", "kill"})
	must.Eq(t, []string{"net_raw"}, held)

	held, _ = Config{CapAdd: []capability.Name{"all"}}.Capabilities(capability.Defaults())
	must.Eq(t, capability.Defaults(), held)
}
