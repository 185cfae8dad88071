package docker

import (
	"encoding/json"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/moby/moby/api/types/container"

	"github.com/berth-scheduler/berth/internal/spec/driver/capability"
)

// addPrivileges takes the node's consent as given: the runner has checked it.
func (p *plan) addPrivileges() error {
	c, h := p.config, &p.host
	h.Privileged, h.Runtime = c.Privileged, c.Runtime
	h.PidMode = container.PidMode(c.PidMode)
	h.IpcMode = container.IpcMode(c.IPCMode)
	h.UTSMode = container.UTSMode(c.UTSMode)
	h.UsernsMode = container.UsernsMode(c.UsernsMode)
	h.CgroupnsMode = container.CgroupnsMode(c.CgroupNS)
	if c.CgroupNS == "" && !c.Privileged {
		h.CgroupnsMode = container.CgroupnsModePrivate // under cgroups v1, the daemon's default is the host's
	}
	return p.addSecurityOptions()
}

// addCapabilities names each one, so that the daemon's own default does not count.
func (p *plan) addCapabilities() {
	const all = capability.All
	for _, c := range p.config.CapAdd {
		p.host.CapAdd = append(p.host.CapAdd, string(c))
	}
	if slices.Contains(p.config.CapAdd, all) {
		for _, c := range p.config.CapDrop {
			p.host.CapDrop = append(p.host.CapDrop, string(c))
		}
		return
	}
	p.host.CapDrop = []string{string(all)}
	for _, name := range capability.Defaults() {
		if c := capability.Name(name); covers(p.plugin.AllowCaps, c) && !covers(p.config.CapDrop, c) {
			p.host.CapAdd = append(p.host.CapAdd, string(c))
		}
	}
}

// addSecurityOptions reads a seccomp profile from its file, as Docker's own command does.
func (p *plan) addSecurityOptions() error {
	for _, option := range p.config.SecurityOpt {
		if file, ok := strings.CutPrefix(option, "seccomp="); ok && file != "unconfined" && file != "builtin" {
			profile, err := p.readProfile(file)
			if err != nil {
				return fmt.Errorf("security_opt: %w", err)
			}
			option = "seccomp=" + string(profile)
		}
		p.host.SecurityOpt = append(p.host.SecurityOpt, option)
	}
	return nil
}

func (p *plan) readProfile(file string) ([]byte, error) {
	if !path.IsAbs(file) {
		file = path.Join(p.task.TaskDir, file)
	}
	if info, err := os.Stat(file); err != nil || !info.Mode().IsRegular() || info.Size() > mebibyte {
		return nil, fmt.Errorf("%s is not a file of at most 1 MiB on this node", file)
	}
	profile, err := os.ReadFile(file)
	var parsed struct{ DefaultAction string }
	if err == nil && (json.Unmarshal(profile, &parsed) != nil || parsed.DefaultAction == "") {
		return nil, fmt.Errorf("%s is not a seccomp profile", file)
	}
	return profile, err
}

func covers[T ~string](list []T, c capability.Name) bool {
	return slices.Contains(list, T(c)) || slices.Contains(list, T(capability.All))
}
