package execspec

import (
	"encoding/json"
	"path"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/spec/driver/capability"
)

func FuzzParse(f *testing.F) {
	f.Add(`{"command": "a", "args": ["b", 8080, true], "work_dir": "/w", "pid_mode": "host", "ipc_mode": null, "cap_add": ["CAP_KILL"], "cap_drop": ["all"]}`)
	f.Add(`{"command": "a", "oom_score_adj": "1000", "denied_envvars": [], "work_dir": "${A}"}`)
	f.Add(`{"command": {}, "args": [null, []], "oom_score_adj": 1e308, "cap_add": "a", "": 1}`)
	f.Add(`null`)
	f.Fuzz(func(t *testing.T, text string) {
		var block map[string]any
		if json.Unmarshal([]byte(text), &block) != nil {
			t.Skip("not a block")
		}
		plain, _ := json.Marshal(block)
		for _, driver := range []string{Exec, RawExec} {
			_, faults := schema(driver).Check(block)
			for _, fault := range faults {
				_, written := block[fault.Key]
				must.True(t, written || fault.Key == "command", must.Sprint(fault))
			}
			config, err := Parse(driver, block)
			if !strings.Contains(string(plain), "${") {
				must.Eq(t, len(faults) == 0, err == nil, must.Sprint("a server and a node disagree"))
			}
			if err != nil {
				continue
			}
			must.NotEq(t, "", config.Command)
			must.True(t, config.WorkDir == "" || path.IsAbs(config.WorkDir))
			must.Between(t, 0, config.OOMScoreAdj, 1000)
			held, _ := config.Capabilities(capability.Defaults())
			must.SliceEmpty(t, without(held, capability.Defaults()))
		}
	})
}
