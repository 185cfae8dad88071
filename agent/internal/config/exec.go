package config

import (
	"errors"
	"fmt"
	"path"
	"strings"

	"github.com/berth-scheduler/berth/internal/spec/document"
	"github.com/berth-scheduler/berth/internal/spec/document/rule"
	"github.com/berth-scheduler/berth/internal/spec/driver/capability"
	"github.com/berth-scheduler/berth/internal/spec/driver/execspec"
)

// maxPids is the most that the kernel takes as a limit.
const maxPids = 1 << 22

func (c *Config) execKeys() rule.Keys {
	exec := &c.Client.Exec
	return rule.Keys{
		"args": unused,
		"config": rule.Block(rule.Keys{
			"runtime":          rule.Text(&exec.Runtime),
			"allow_caps":       replacedList(&exec.AllowCaps, capability.Parse),
			"allow_host_modes": replacedList(&exec.AllowHostModes, parseHostMode),
			"pids_limit":       rule.Integer(&exec.PidsLimit, 0, maxPids),
			"seccomp_profile":  rule.Set(&exec.SeccompProfile, parseSeccompProfile),
			"default_pid_mode": rule.OneOf(&exec.PIDMode, execspec.ModePrivate, execspec.ModeHost),
			"default_ipc_mode": rule.OneOf(&exec.IPCMode, execspec.ModePrivate, execspec.ModeHost),
			"no_pivot_root":    rule.Bool(&exec.NoPivotRoot),
		}.With(absent(`name the users in "user.denylist" in client.options instead`), "denied_host_uids denied_host_gids")),
	}
}

// replacedList is the rule of a list that a later file can also shorten, even to nothing.
func replacedList(target *[]string, parse func(string) (string, error)) rule.Rule {
	return func(d *rule.Decoder, key string, v document.Value) {
		*target = []string{}
		rule.Each(rule.Parsed(parse, func(item string) { *target = append(*target, item) }))(d, key, v)
	}
}

func (c *Config) deniedEnvVars() rule.Rule {
	return replacedList(&c.Client.RawExec.DeniedEnvVars, parseName)
}

func parseSeccompProfile(name string) (string, error) {
	if name == execspec.Unconfined {
		return name, nil
	}
	return parsePath(name)
}

func (c *Config) chrootPath(source string) rule.Rule {
	exec := &c.Client.Exec
	return rule.Parsed(func(destination string) (string, error) {
		destination = path.Join("/", destination)
		if !path.IsAbs(source) || destination == "/" {
			return "", errors.New(`map an absolute path of the node's to one below the task's root, as in "/usr" = "/usr"`)
		}
		return destination, nil
	}, func(destination string) {
		if exec.ChrootEnv == nil {
			exec.ChrootEnv = map[string]string{}
		}
		exec.ChrootEnv[path.Clean(source)] = destination
	})
}

func parseCgroup(name string) (string, error) {
	if strings.Contains(name, "..") {
		return "", fmt.Errorf(`%q is not the path of a cgroup, such as "berth"`, name)
	}
	return parseName(name)
}
