// Package exec is the exec driver. It runs a program of the host's, or of the
// task's own, in a container whose root is the task's directory. An OCI runtime
// makes the container; this package only describes it.
package exec

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/berth-scheduler/berth/client/internal/driver"
	"github.com/berth-scheduler/berth/client/internal/driver/cgroup"
	"github.com/berth-scheduler/berth/client/internal/driver/supervisor"
	"github.com/berth-scheduler/berth/internal/auth/consent"
	"github.com/berth-scheduler/berth/internal/spec/driver/drivers"
	"github.com/berth-scheduler/berth/internal/spec/driver/execspec"
)

// Name is the driver's name in job files.
const Name = execspec.Exec

const (
	defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	// ociVersion is the oldest that has all that is used here.
	ociVersion = "1.0.2"
)

// Settings is the node's say in how tasks run. A zero or nil field means its default.
type Settings struct {
	execspec.Plugin
	// AllowsRoot is set if tasks may run as root, and so may have the capabilities that amount to it.
	AllowsRoot bool
	// Hidden are the agent's own files and directories.
	Hidden []string
}

// Driver is the exec driver.
type Driver struct {
	*supervisor.Client
	Settings Settings
	log      hclog.Logger
}

// Kind describes the driver of a node. Its tasks do not see the paths in hidden.
func Kind(tasks *supervisor.Client, plugin execspec.Plugin, allowed consent.Attributes, hidden []string) driver.Kind {
	asRoot := consent.Task{Driver: Name, User: "0"}
	settings := Settings{Plugin: plugin, AllowsRoot: allowed.Refusal(drivers.Needs(asRoot)) == nil, Hidden: hidden}
	return driver.Kind{
		Name: Name, Required: plugin.Runtime != "",
		Open: func(host driver.Host) (driver.Fingerprinted, error) { return &Driver{tasks, settings, host.Log}, nil },
		Diagnose: func(ctx context.Context) (string, error) {
			runtime, version, err := settings.probe(ctx)
			if err != nil {
				return "", fmt.Errorf("it %w", err)
			}
			return runtime + " " + version, nil
		},
	}
}

// Start implements driver.Driver.
func (d *Driver) Start(ctx context.Context, runID string, task *driver.Task) (time.Time, error) {
	return d.Launch(ctx, runID, task, func() (*supervisor.Spec, error) { return d.describe(runID, task) })
}

// Runs implements driver.Driver.
func (d *Driver) Runs() ([]string, error) { return d.RunIDs(true) }

// Totals implements driver.Metered.
func (d *Driver) Totals(_ context.Context, runID string) (driver.Totals, error) {
	group, err := d.Cgroup(runID)
	if group == "" {
		return driver.Totals{}, err
	}
	return cgroup.Host().Totals(group), nil
}

func (d *Driver) describe(runID string, task *driver.Task) (*supervisor.Spec, error) {
	cgroups := cgroup.Host()
	runtime, err := d.Settings.findRuntime(cgroups)
	if err != nil {
		return nil, fmt.Errorf("the exec driver %w", err)
	}
	config, err := execspec.Parse(Name, task.Config)
	if err != nil {
		return nil, err
	}
	env := map[string]string{"PATH": defaultPath, "PWD": cmp.Or(config.WorkDir, "/")}
	user, err := supervisor.ResolveUser(cmp.Or(task.User, execspec.DefaultUser), env)
	if err != nil {
		return nil, err
	}
	maps.Copy(env, task.Env)
	root, err := planRoot(task, d.Settings.ChrootEnv, d.Settings.Hidden)
	if err != nil {
		return nil, err
	}
	container := &specs.Spec{
		Version: ociVersion, Root: &specs.Root{Path: root.dir}, Mounts: root.mounts, Hostname: task.Hostname,
		Process: &specs.Process{
			Args: append([]string{findProgram(config.Command, task)}, config.Args...),
			Env:  supervisor.Environ(env), Cwd: cmp.Or(config.WorkDir, "/"),
			User:         specs.User{UID: user.UID, GID: user.GID, AdditionalGids: append(user.Groups, root.deviceGroups...)},
			Capabilities: d.Settings.capabilities(config, user, task.Progress), NoNewPrivileges: true,
		},
		Linux: &specs.Linux{
			Namespaces:  d.Settings.namespaces(config, task),
			CgroupsPath: string(cgroup.OfRun(d.Settings.CgroupParent, runID)),
			Resources:   limits(task.Resources, d.Settings.pidsLimit(), root.devices, cgroups),
			MaskedPaths: maskedPaths, ReadonlyPaths: readOnlyPaths, RootfsPropagation: root.propagation,
		},
	}
	container.Linux.Seccomp, err = d.Settings.seccompFilter(container)
	if err != nil {
		return nil, fmt.Errorf("the exec driver %w", err)
	}
	return &supervisor.Spec{
		User: user, Container: &supervisor.Container{Runtime: runtime, Config: container, NoPivotRoot: d.Settings.NoPivotRoot},
		ResolvConf: task.ResolvConf,
	}, nil
}

func (s Settings) pidsLimit() int64 { return cgroup.PidsLimit(s.PidsLimit) }

func (s Settings) namespaces(config execspec.Config, task *driver.Task) []specs.LinuxNamespace {
	namespaces := []specs.LinuxNamespace{{Type: specs.MountNamespace}, {Type: specs.CgroupNamespace}}
	add := func(wanted bool, kind specs.LinuxNamespaceType, path string) {
		if wanted {
			namespaces = append(namespaces, specs.LinuxNamespace{Type: kind, Path: path})
		}
	}
	add(cmp.Or(config.PIDMode, s.PIDMode) != execspec.ModeHost, specs.PIDNamespace, "")
	add(cmp.Or(config.IPCMode, s.IPCMode) != execspec.ModeHost, specs.IPCNamespace, "")
	add(task.Hostname != "", specs.UTSNamespace, "")
	add(task.NetworkNamespace != "", specs.NetworkNamespace, task.NetworkNamespace)
	return namespaces
}

func limits(reserved driver.Resources, pids int64, devices []specs.LinuxDeviceCgroup, cgroups cgroup.Tree) *specs.LinuxResources {
	resources := cgroups.Limits(reserved)
	resources.Pids = &specs.LinuxPids{Limit: pids}
	// The runtime adds null, zero, random, the terminals and their like.
	resources.Devices = append([]specs.LinuxDeviceCgroup{{Allow: false, Access: "rwm"}}, devices...)
	return resources
}
