package execspec

import (
	"testing"

	"github.com/shoenig/test/must"
)

func TestParse(t *testing.T) {
	config, err := Parse(Exec, map[string]any{
		"command": "serve", "args": []any{"-p", 8080.0, true}, "work_dir": "/local", "pid_mode": "host", "ipc_mode": nil,
		"cap_add": []any{"CAP_NET_RAW"}, "cap_drop": []string{"ALL"},
	})
	must.NoError(t, err)
	must.Eq(t, Config{
		Command: "serve", Args: []string{"-p", "8080", "true"}, WorkDir: "/local", PIDMode: ModeHost,
		CapAdd: []string{"net_raw"}, CapDrop: []string{"all"},
	}, config)
}

func TestFaultsNameTheirRemedy(t *testing.T) {
	for _, c := range []struct {
		driver, key string
		value       any
		want        string
	}{
		{Exec, "command", "", "exec needs a command"},
		{Exec, "command", []any{"a"}, "command must be one string"},
		{Exec, "args", "-p 80", "args must be a list of strings"},
		{Exec, "args", []any{[]any{"a"}}, "args must be a list of strings"},
		{Exec, "work_dir", "local", "not an absolute path"},
		{Exec, "pid_mod", "host", `did you mean "pid_mode"?`},
		{Exec, "ipc_mode", "shared", `must be "private" or "host"`},
		{Exec, "cap_add", []any{"net_row"}, `did you mean "net_raw"?`},
		{Exec, "image", "redis", "it takes command, args, work_dir, pid_mode, ipc_mode, cap_add and cap_drop"},
		{RawExec, "cap_add", []any{"net_raw"}, `raw_exec has no setting "cap_add"`},
		{RawExec, "oom_score_adj", -1.0, "from 0 to 1000"},
		{RawExec, "cgroup_v2_override", "x", "not supported"},
	} {
		block := map[string]any{"command": "true"}
		block[c.key] = c.value
		faults := Check(c.driver, block)
		must.Len(t, 1, faults, must.Sprint(c))
		must.Eq(t, c.key, faults[0].Key)
		must.StrContains(t, faults[0].Message, c.want)
	}
}

func TestReferencesAreJudgedOnTheNode(t *testing.T) {
	for key, value := range map[string]any{"work_dir": "${DIR}", "pid_mode": "${meta.mode}", "cap_add": []any{"${CAP}"}} {
		block := map[string]any{"command": "true", key: value}
		must.SliceEmpty(t, Check(Exec, block))
		_, err := Parse(Exec, block)
		must.ErrorContains(t, err, key)
	}
}

func TestCapabilities(t *testing.T) {
	held, added := Config{}.Capabilities([]string{"all"})
	must.Eq(t, DefaultCapabilities(), held)
	must.SliceEmpty(t, added)

	held, _ = Config{CapDrop: []string{"kill"}}.Capabilities([]string{"kill", "chown", "net_raw"})
	must.Eq(t, []string{"chown"}, held)

	held, _ = Config{CapDrop: []string{"all"}, CapAdd: []string{"net_raw"}}.Capabilities([]string{"net_raw", "kill"})
	must.Eq(t, []string{"net_raw"}, held)

	held, _ = Config{CapAdd: []string{"all"}}.Capabilities(DefaultCapabilities())
	must.Eq(t, DefaultCapabilities(), held)
}
