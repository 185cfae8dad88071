package exec

import (
	"slices"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/berth-scheduler/berth/client/internal/driver/supervisor"
	"github.com/berth-scheduler/berth/internal/spec/driver/capability"
	"github.com/berth-scheduler/berth/internal/spec/driver/execspec"
)

// rootLike are the capabilities, among those allowed by default, with which any user
// can act as root does: read the node's /etc/shadow, for one.
var rootLike = strings.Fields("chown dac_override fowner fsetid setfcap setgid setuid")

// capabilities gives root all that the task may hold. Another user gets the right
// to listen on low ports, and those that the task has asked for.
func (s Settings) capabilities(config execspec.Config, user *supervisor.User, tell func(string)) *specs.LinuxCapabilities {
	allowed := s.AllowCaps
	if allowed == nil {
		allowed = capability.Defaults()
	}
	held, added := config.Capabilities(allowed)
	bounding := kernelNames(held)
	if user.UID == 0 {
		return &specs.LinuxCapabilities{Bounding: bounding, Permitted: bounding, Effective: bounding}
	}
	var granted, withheld []string
	for _, name := range held {
		switch {
		case name != "net_bind_service" && !slices.Contains(added, name):
		case slices.Contains(rootLike, name) && !s.AllowsRoot:
			withheld = append(withheld, name)
		default:
			granted = append(granted, name)
		}
	}
	if len(withheld) > 0 {
		tell(`Not granted, because "user.denylist" keeps this node's tasks from acting as root: ` + strings.Join(withheld, ", "))
	}
	// Only ambient capabilities survive the start of an ordinary user's program.
	ambient := kernelNames(granted)
	return &specs.LinuxCapabilities{Bounding: bounding, Permitted: ambient, Effective: ambient, Inheritable: ambient, Ambient: ambient}
}

func kernelNames(capabilities []string) (names []string) {
	for _, name := range capabilities {
		names = append(names, "CAP_"+strings.ToUpper(name))
	}
	return names
}
