package docker

import (
	"encoding/json"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/moby/moby/api/types/container"

	"github.com/berth-scheduler/berth/internal/dockerconf"
)

// harmlessOptions are the values of security_opt that only take rights away.
var harmlessOptions = []string{"no-new-privileges", "no-new-privileges=true", "no-new-privileges:true"}

// forbidden is the error for what the node's operator has not allowed.
func forbidden(what, setting string) error {
	return fmt.Errorf(`%s is not allowed on this node: set %s in its plugin "docker" block`, what, setting)
}

func (p *plan) addPrivileges() error {
	c, h := p.config, &p.host
	h.Privileged, h.Runtime = c.Privileged, c.Runtime
	h.PidMode, h.IpcMode, h.UTSMode = container.PidMode(c.PidMode), container.IpcMode(c.IPCMode), container.UTSMode(c.UTSMode)
	h.UsernsMode, h.CgroupnsMode = container.UsernsMode(c.UsernsMode), container.CgroupnsMode(c.CgroupNS)
	if c.Runtime != "" && !slices.Contains(p.plugin.AllowRuntimes, c.Runtime) {
		return forbidden(fmt.Sprintf("the runtime %q", c.Runtime), "allow_runtimes")
	}
	if what := privilegeOf(c); what != "" && !p.plugin.AllowPrivileged {
		return forbidden(what, "allow_privileged = true")
	}
	return p.addSecurityOptions()
}

// privilegeOf names the first setting, if any, through which the task could reach beyond its container.
func privilegeOf(c *dockerconf.Task) string {
	if c.Privileged {
		return "a privileged container"
	}
	for _, mode := range [][2]string{{"pid_mode", c.PidMode}, {"ipc_mode", c.IPCMode}, {"uts_mode", c.UTSMode}, {"userns_mode", c.UsernsMode}} {
		if mode[1] == "host" || strings.HasPrefix(mode[1], "container:") {
			return fmt.Sprintf("%s = %q", mode[0], mode[1])
		}
	}
	if len(c.Devices) > 0 {
		return fmt.Sprintf("the device %q", c.Devices[0].HostPath)
	}
	for _, option := range c.SecurityOpt {
		if !slices.Contains(harmlessOptions, option) {
			return fmt.Sprintf("the security_opt %.60q", option)
		}
	}
	return ""
}

// addCapabilities names each one, so that the daemon's own default does not count.
func (p *plan) addCapabilities() error {
	const all = dockerconf.AllCapabilities
	for _, c := range p.config.CapAdd {
		if !covers(p.plugin.AllowCaps, c) {
			return forbidden(fmt.Sprintf("the capability %q", c), "allow_caps")
		}
		p.host.CapAdd = append(p.host.CapAdd, string(c))
	}
	if slices.Contains(p.config.CapAdd, all) {
		for _, c := range p.config.CapDrop {
			p.host.CapDrop = append(p.host.CapDrop, string(c))
		}
		return nil
	}
	p.host.CapDrop = []string{string(all)}
	for _, name := range dockerconf.DefaultCapabilities() {
		if c := dockerconf.Capability(name); covers(p.plugin.AllowCaps, c) && !covers(p.config.CapDrop, c) {
			p.host.CapAdd = append(p.host.CapAdd, string(c))
		}
	}
	return nil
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

func covers[T ~string](list []T, c dockerconf.Capability) bool {
	return slices.Contains(list, T(c)) || slices.Contains(list, T(dockerconf.AllCapabilities))
}
