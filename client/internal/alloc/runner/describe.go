package runner

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/berth-scheduler/berth/client/internal/alloc/taskenv"
	"github.com/berth-scheduler/berth/client/internal/driver"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// input is the runner's part of the environment of a task, or of the group if spec is nil.
func (r *Runner) input(spec *structs.Task) taskenv.Input {
	in := taskenv.Input{Alloc: r.Alloc, Task: spec, Networks: r.Networks, Dir: r.Dir}
	if spec != nil {
		in.Tokens = r.Tasks[spec.Name].tokenVariables(spec)
		in.View, in.Rendered = r.view(spec), r.Tasks[spec.Name].files.templates.Env
		r.secrets.learn(spec, in.Rendered)
	}
	return in
}

func (h *Host) environment(in taskenv.Input) *taskenv.Env {
	in.Node, in.Environ = h.Node(), slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return slices.Contains(h.DeniedEnv, name)
	})
	return taskenv.Build(in)
}

func (r *Runner) environment(spec *structs.Task) *taskenv.Env {
	return r.host.environment(r.input(spec))
}

// describe fills in all but Progress.
func (r *Runner) describe(spec *structs.Task) (*driver.Task, error) {
	env := r.environment(spec)
	logs := spec.LogConfig
	described := &driver.Task{
		Name: spec.Name, Namespace: r.Alloc.Namespace, JobID: r.Alloc.JobID, Group: r.Alloc.TaskGroup, AllocID: r.id,
		User: env.Interpolate(spec.User), Env: env.Own, HostEnv: env.Host, Alone: len(r.Tasks) == 1,
		AllocDir: string(r.Dir), TaskDir: r.Dir.Task(spec.Name),
		ResolvConf: r.ResolvConf, Ports: r.Alloc.Ports, Resources: r.resources(spec), KillSignal: spec.KillSignal,
		Logs: driver.Logs{Disabled: logs.Disabled, MaxFiles: logs.MaxFiles, MaxFileBytes: int64(logs.MaxFileSizeMB) << 20},
	}
	dns, err := r.ownDNS()
	if err != nil {
		return nil, driver.Permanent(err)
	}
	described.DNS = dns
	if r.AsksResponder {
		described.DNS.Servers = nil
	}
	if r.Attachment != nil {
		described.NetworkNamespace = r.Attachment.NamespacePath
	}
	for _, network := range r.Alloc.Group().Networks {
		if described.Hostname == "" {
			described.Hostname = env.Interpolate(network.Hostname)
		}
	}
	if r.host.Volumes != nil {
		mounts, variables, err := r.host.Volumes.TaskMounts(r.Alloc, spec, env.Interpolate)
		if err != nil {
			return nil, fmt.Errorf("mount the task's volumes: %w", err)
		}
		described.Mounts = mounts
		maps.Copy(env.Own, variables)
	}
	described.Config = env.InterpolateConfig(spec.Config)
	if err := env.Err(); err != nil {
		return nil, driver.Permanent(err)
	}
	return described, r.checkConsent(spec, described.User, described.Config)
}

func (r *Runner) resources(spec *structs.Task) driver.Resources {
	resources := driver.Resources{
		CPU: int64(spec.Resources.CPU), NodeCPU: r.host.Node().NodeResources.Cpu.CpuShares,
		MemoryMB: int64(spec.Resources.MemoryMB), MemoryMaxMB: int64(spec.Resources.MemoryMaxMB),
	}
	if share := r.Alloc.Share(spec.Name); share.Name != "" {
		resources.CPU, resources.MemoryMB = share.CPU, share.MemoryMB
	}
	if r.host.Cores != nil {
		resources.Cores = r.host.Cores(r.Status(), spec.Name)
	}
	return resources
}
