package isolated

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/berth-scheduler/berth/client/internal/allocdir"
	"github.com/berth-scheduler/berth/client/internal/driver/supervised"
	"github.com/berth-scheduler/berth/client/internal/supervisor"
	"github.com/berth-scheduler/berth/internal/execspec"
)

// rootLike are the capabilities, among those allowed by default, with which any user
// can act as root does: read the node's /etc/shadow, for one.
var rootLike = strings.Fields("chown dac_override fowner fsetid setfcap setgid setuid")

// denies compares numbers, since a user can have several names.
func (s Settings) denies(uid uint32) bool {
	if s.DeniedUsers == nil {
		return uid == 0
	}
	return slices.ContainsFunc(s.DeniedUsers, func(name string) bool {
		account, err := allocdir.LookupUser(name)
		return err == nil && account.Uid == strconv.FormatUint(uint64(uid), 10)
	})
}

func (s Settings) resolveUser(name string, env map[string]string) (*supervisor.User, error) {
	user, err := supervised.ResolveUser(name, env)
	if err == nil && s.denies(user.UID) {
		return nil, fmt.Errorf(`this node does not run exec tasks as user %q: choose another, or change "user.denylist" in the agent's client.options`, name)
	}
	return user, err
}

// capabilities gives root all that the task may hold. Another user gets the right
// to listen on low ports, and those that the task has asked for.
func (s Settings) capabilities(config execspec.Config, user *supervisor.User, tell func(string)) (*specs.LinuxCapabilities, error) {
	allowed := s.AllowCaps
	if allowed == nil {
		allowed = execspec.DefaultCapabilities()
	}
	held, added, err := config.Capabilities(allowed)
	if err != nil {
		return nil, err
	}
	bounding := kernelNames(held)
	if user.UID == 0 {
		return &specs.LinuxCapabilities{Bounding: bounding, Permitted: bounding, Effective: bounding}, nil
	}
	var granted, withheld []string
	for _, name := range held {
		switch {
		case name != "net_bind_service" && !slices.Contains(added, name):
		case slices.Contains(rootLike, name) && s.denies(0):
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
	return &specs.LinuxCapabilities{Bounding: bounding, Permitted: ambient, Effective: ambient, Inheritable: ambient, Ambient: ambient}, nil
}

func kernelNames(capabilities []string) (names []string) {
	for _, name := range capabilities {
		names = append(names, "CAP_"+strings.ToUpper(name))
	}
	return names
}
