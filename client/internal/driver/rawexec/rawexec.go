// Package rawexec runs a task as a plain process of the host, without isolation.
package rawexec

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/berth-scheduler/berth/client/internal/alloc/allocdir"
	"github.com/berth-scheduler/berth/client/internal/driver"
	"github.com/berth-scheduler/berth/client/internal/driver/supervisor"
	"github.com/berth-scheduler/berth/fingerprint"
	"github.com/berth-scheduler/berth/internal/spec/driver/execspec"
)

// Name is the driver's name in job files.
const Name = execspec.RawExec

// Driver is the raw_exec driver.
type Driver struct {
	*supervisor.Client
	execspec.RawPlugin
	// CgroupParent holds the tasks' cgroups.
	CgroupParent string
}

// Kind describes the driver of a node. It is opened even when it is off, for the runs that remain.
func Kind(tasks *supervisor.Client, plugin execspec.RawPlugin, cgroupParent string) driver.Kind {
	kind := driver.Kind{
		Name:     Name,
		Open:     func(driver.Host) (driver.Fingerprinted, error) { return &Driver{tasks, plugin, cgroupParent}, nil },
		Diagnose: func(context.Context) (string, error) { return "on", nil },
	}
	if !plugin.Enabled {
		kind.Off = `add plugin "raw_exec" { config { enabled = true } } to the agent's config`
	}
	return kind
}

// Fingerprint implements driver.Fingerprinted.
func (*Driver) Fingerprint(context.Context) fingerprint.Layer {
	return driver.Healthy(Name, map[string]string{})
}

// Runs implements driver.Driver.
func (d *Driver) Runs() ([]string, error) { return d.RunIDs(false) }

func (d *Driver) describe(task *driver.Task) (*supervisor.Spec, error) {
	switch {
	case !d.Enabled:
		return nil, errors.New("raw_exec is disabled on this node: enable it in the agent's configuration")
	case len(task.Mounts) > 0:
		return nil, errors.New("a raw_exec task has no file system of its own to mount a volume in: use the exec or docker driver")
	}
	config, err := execspec.Parse(Name, task.Config)
	if err != nil {
		return nil, err
	}
	spec := &supervisor.Spec{
		Args: append([]string{config.Command}, config.Args...), Dir: cmp.Or(config.WorkDir, task.TaskDir),
		NetworkNamespace: task.NetworkNamespace, ResolvConf: task.ResolvConf, OOMScoreAdj: config.OOMScoreAdj,
	}
	if _, err := os.Lstat("/etc/resolv.conf"); err != nil && task.DNS.Empty() {
		spec.ResolvConf = "" // There is nothing to mount it on, and the job has not asked for it.
	}
	if info, err := os.Stat(spec.Dir); config.WorkDir != "" && (err != nil || !info.IsDir()) {
		return nil, fmt.Errorf(`config "work_dir": %q is not a directory on this node`, spec.Dir)
	}
	env := map[string]string{}
	maps.Copy(env, task.HostEnv)
	env["PWD"] = spec.Dir
	spec.User, err = resolveUser(task.User, env)
	if err != nil {
		return nil, err
	}
	if spec.User != nil {
		if err := allocdir.Dir(task.AllocDir).Admit(spec.User.UID); err != nil {
			return nil, err
		}
	}
	maps.Copy(env, task.Env)
	spec.Path, err = findProgram(config.Command, task, env["PATH"], task.HostEnv["PATH"])
	if err != nil {
		return nil, err
	}
	for _, pattern := range slices.Concat(d.DeniedEnvVars, config.DeniedEnvVars) {
		maps.DeleteFunc(env, func(name, _ string) bool {
			matches, _ := path.Match(pattern, name)
			return matches || name == pattern
		})
	}
	spec.Env = supervisor.Environ(env)
	return spec, nil
}

// resolveUser returns nil if the task runs as the agent does.
func resolveUser(name string, env map[string]string) (*supervisor.User, error) {
	if name == "" {
		return nil, nil
	}
	user, err := supervisor.ResolveUser(name, env)
	switch {
	case err != nil || int(user.UID) == os.Geteuid():
		return nil, err
	case os.Geteuid() != 0:
		return nil, fmt.Errorf("only an agent that runs as root can run a task as user %q", name)
	}
	return user, nil
}

// findProgram looks in the task's local directory, then in the task's own, then
// along each search path.
func findProgram(command string, task *driver.Task, searchPaths ...string) (string, error) {
	var candidates []string
	if filepath.IsAbs(command) {
		candidates = append(candidates, command)
	}
	candidates = append(candidates, filepath.Join(task.TaskDir, "local", command), filepath.Join(task.TaskDir, command))
	if !strings.Contains(command, "/") {
		for _, dir := range filepath.SplitList(strings.Join(searchPaths, ":")) {
			if filepath.IsAbs(dir) {
				candidates = append(candidates, filepath.Join(dir, command))
			}
		}
	}
	problem := fmt.Errorf("binary %q could not be found", command)
	for _, path := range candidates {
		supervisor.MakeExecutable(task.AllocDir, path)
		switch info, err := os.Stat(path); {
		case err != nil || !info.Mode().IsRegular():
		case info.Mode()&0o111 == 0:
			problem = fmt.Errorf("%s is not executable: give it the execute permission", path)
		default:
			return path, nil
		}
	}
	return "", problem
}
