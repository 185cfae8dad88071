package docker

import (
	"cmp"
	"errors"
	"maps"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/network"

	"github.com/berth-scheduler/berth/client/internal/driver"
	"github.com/berth-scheduler/berth/internal/spec/driver/dockerconf"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const (
	mebibyte = 1 << 20

	// leastLogFile leaves Docker's log room for what a busy container writes while nobody is attached.
	leastLogFile = 50 * mebibyte

	// nomadLabels starts the labels that log shippers and monitors look for.
	nomadLabels = "com.hashicorp.nomad."

	// The kernel's range of shares, and its default period and least quota in microseconds.
	leastShares, mostShares   = 2, 1 << 18
	defaultPeriod, leastQuota = 100_000, 1000
)

// plan turns a task into the request for its container, within what the node allows.
type plan struct {
	plugin   *dockerconf.Plugin
	daemon   *daemonFacts
	task     *driver.Task
	config   *dockerconf.Task
	filesDir string
	// pins is nil while the mounts are only checked.
	pins *pins

	container  container.Config
	host       container.HostConfig
	networking *network.NetworkingConfig
	env        map[string]string
}

var notInNames = regexp.MustCompile(`^[^a-zA-Z0-9]+|[^a-zA-Z0-9_.-]`)

func containerName(task *driver.Task) string {
	return strings.TrimLeft(notInNames.ReplaceAllString(task.Name, "_")+"-"+task.AllocID, "_-")
}

// build fills in all but the task's mounts, and the way into its group's network.
func (p *plan) build(ownLabels map[string]string, node *structs.Node) error {
	c := p.config
	p.env = maps.Clone(p.task.Env)
	p.container = container.Config{
		Image: c.Image.Name, Entrypoint: c.Entrypoint, Cmd: c.Args, WorkingDir: c.WorkDir, User: p.task.User,
		Tty: c.TTY, OpenStdin: c.Interactive, Labels: p.labels(ownLabels, node),
	}
	if c.Command != "" {
		p.container.Cmd = append([]string{c.Command}, c.Args...)
	}
	if c.Healthchecks.Disable {
		p.container.Healthcheck = &container.HealthConfig{Test: []string{"NONE"}}
	}
	p.host = container.HostConfig{
		LogConfig: p.logConfig(), ReadonlyRootfs: c.ReadonlyRootfs, ShmSize: int64(c.ShmSize), StorageOpt: c.StorageOpt,
		GroupAdd: c.GroupAdd, Sysctls: c.Sysctl, OomScoreAdj: max(int(c.OOMScoreAdj), p.plugin.OOMScoreAdj),
	}
	if c.Init {
		p.host.Init = &c.Init
	}
	p.addLimits()
	p.addCapabilities()
	if err := errors.Join(p.addPrivileges(), p.addNetwork()); err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(p.env)) {
		p.container.Env = append(p.container.Env, name+"="+p.env[name])
	}
	// This refuses a mount before the image is downloaded for nothing.
	_, _, err := p.taskMounts()
	return err
}

func (p *plan) labels(own map[string]string, node *structs.Node) map[string]string {
	t := p.task
	labels := map[string]string{}
	maps.Copy(labels, p.config.Labels)
	for name, value := range map[string]string{
		"job_name": t.Env["NOMAD_JOB_NAME"], "job_id": t.JobID, "parent_job_id": t.Env["NOMAD_JOB_PARENT_ID"],
		"task_group_name": t.Group, "task_name": t.Name, "namespace": t.Namespace, "node_name": node.Name, "node_id": node.ID,
	} {
		if value != "" && slices.ContainsFunc(p.plugin.ExtraLabels, func(pattern string) bool {
			matches, _ := path.Match(pattern, name)
			return matches
		}) {
			labels[nomadLabels+name] = value
		}
	}
	labels[nomadLabels+"alloc_id"] = t.AllocID
	maps.Copy(labels, own)
	return labels
}

// logConfig by default has Docker keep as much as the task's own logs may, to fill a gap from.
func (p *plan) logConfig() container.LogConfig {
	for _, logging := range []dockerconf.Logging{p.config.Logging, {Driver: p.plugin.LogDriver, Config: p.plugin.LogOptions}} {
		if kind := cmp.Or(logging.Type, logging.Driver); kind != "" || len(logging.Config) > 0 {
			return container.LogConfig{Type: cmp.Or(kind, "json-file"), Config: logging.Config}
		}
	}
	size := strconv.FormatInt(max(int64(p.task.Logs.MaxFiles)*p.task.Logs.MaxFileBytes/2, leastLogFile), 10)
	return container.LogConfig{Type: "json-file", Config: map[string]string{"max-file": "2", "max-size": size}}
}

func (p *plan) addLimits() {
	c, reserved, limits := p.config, p.task.Resources, &p.host.Resources
	limits.CPUShares = min(max(reserved.CPU, leastShares), mostShares)
	limits.CpusetCpus = cmp.Or(reserved.Cores.String(), c.CPUSetCPUs) // Cores allows for cpuset_cpus.
	if c.CPUHardLimit {
		limits.CPUPeriod = cmp.Or(int64(c.CPUCFSPeriod), defaultPeriod)
		limits.CPUQuota = max(limits.CPUPeriod*int64(p.daemon.cores)*reserved.CPU/max(reserved.NodeCPU, 1), leastQuota)
	}
	hard := max(reserved.MemoryMB, reserved.MemoryMaxMB, int64(c.MemoryHardLimit))
	if reserved.MemoryMaxMB < 0 && c.MemoryHardLimit == 0 {
		hard = 0
	}
	limits.Memory = hard * mebibyte
	if p.daemon.limitsSwap {
		limits.MemorySwap = limits.Memory // counts both, and so allows no swap
	}
	if hard != reserved.MemoryMB {
		limits.MemoryReservation = reserved.MemoryMB * mebibyte
	}
	for _, name := range slices.Sorted(maps.Keys(c.Ulimit)) {
		limits.Ulimits = append(limits.Ulimits, &container.Ulimit{Name: name, Soft: c.Ulimit[name].Soft, Hard: c.Ulimit[name].Hard})
	}
	if pids := cmp.Or(int64(c.PidsLimit), p.plugin.PidsLimit); pids > 0 {
		limits.PidsLimit = &pids
	}
}
