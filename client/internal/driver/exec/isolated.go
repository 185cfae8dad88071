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

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/berth-scheduler/berth/client/internal/driver"
	"github.com/berth-scheduler/berth/client/internal/driver/cgroup"
	"github.com/berth-scheduler/berth/client/internal/driver/supervised"
	"github.com/berth-scheduler/berth/client/internal/driver/supervisor"
	"github.com/berth-scheduler/berth/internal/spec/driver/execspec"
)

// Name is the driver's name in job files.
const Name = execspec.Exec

const (
	defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	// ociVersion is the oldest that has all that is used here.
	ociVersion = "1.0.2"
)

// Unconfined is the SeccompProfile that filters nothing.
const Unconfined = "unconfined"

// Settings is the node's say in how tasks run. A zero or nil field means its default.
type Settings struct {
	Runtime          string
	ChrootEnv        map[string]string
	AllowCaps        []string
	PIDMode, IPCMode string
	CgroupParent     string
	NoPivotRoot      bool
	PidsLimit        int64
	SeccompProfile   string
	// AllowsRoot is set if tasks may run as root, and so may have the capabilities that amount to it.
	AllowsRoot bool
	// Hidden are the agent's own files and directories.
	Hidden []string
}

// Driver is the exec driver.
type Driver struct {
	supervised.Base
	Settings Settings
}

// New returns the driver.
func New(supervisor *supervisor.Client, settings Settings) *Driver {
	return &Driver{supervised.Base{Supervisor: supervisor}, settings}
}

// Contained implements driver.Contained.
func (*Driver) Contained() {}

// DefaultUser implements driver.Unprivileged.
func (*Driver) DefaultUser() string { return execspec.DefaultUser }

// Start implements driver.Driver.
func (d *Driver) Start(ctx context.Context, runID string, task *driver.Task) (time.Time, error) {
	return d.Launch(ctx, runID, task, func(task *driver.Task) (*supervisor.Spec, error) { return d.describe(runID, task) })
}

// Runs implements driver.Driver.
func (d *Driver) Runs() ([]string, error) { return d.Supervisor.Runs(true) }

// Totals implements driver.Metered.
func (d *Driver) Totals(_ context.Context, runID string) (driver.Totals, error) {
	group, err := d.Supervisor.Cgroup(runID)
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
	user, err := supervised.ResolveUser(cmp.Or(task.User, execspec.DefaultUser), env)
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
			Env:  supervised.Environ(env), Cwd: cmp.Or(config.WorkDir, "/"),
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
