package execspec

import (
	"fmt"
	"slices"

	"github.com/berth-scheduler/berth/internal/auth/consent"
	"github.com/berth-scheduler/berth/internal/spec/driver/capability"
)

const inPlugin = ` in the agent's plugin "exec" block`

var (
	allowCaps = consent.Define("exec.allow_caps", consent.Rule{
		Permits: consent.ListedOrAll, Remedy: "add it to allow_caps" + inPlugin,
	})
	allowHostModes = consent.Define("exec.allow_host_modes", consent.Rule{
		Permits: slices.Contains[[]string], Remedy: `add "pid" or "ipc" to allow_host_modes` + inPlugin,
	})
)

// Consent states the capabilities that a node allows, and the namespaces of its own that it shares: "pid" and "ipc".
func Consent(caps, hostModes []string) consent.Values {
	return consent.Values{allowCaps: caps, allowHostModes: hostModes}
}

func needs(task consent.Task) (needs []consent.Need) {
	if len(task.Config) == 0 {
		return nil
	}
	config, _ := Parse(Exec, task.Config)
	for _, mode := range [][2]string{{"pid", config.PIDMode}, {"ipc", config.IPCMode}} {
		if mode[1] == ModeHost {
			needs = append(needs, consent.Need{Setting: allowHostModes, What: mode[0] + `_mode = "host"`, New: true, Value: mode[0]})
		}
	}
	for _, name := range capability.Expand(config.CapAdd) {
		if name != "" {
			needs = append(needs, consent.Need{Setting: allowCaps, What: fmt.Sprintf("the capability %.60q", name), Value: name})
		}
	}
	return needs
}
