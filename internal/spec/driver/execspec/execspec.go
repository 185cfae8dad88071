// Package execspec declares the exec and raw_exec drivers, and reads their config blocks.
// Servers check a block at submission and nodes decode it, by the same rules.
package execspec

import (
	"path"
	"slices"
	"strings"

	"github.com/berth-scheduler/berth/internal/auth/consent"
	"github.com/berth-scheduler/berth/internal/spec/driver"
	"github.com/berth-scheduler/berth/internal/spec/driver/capability"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// The drivers' names in job files.
const (
	Exec    = "exec"
	RawExec = "raw_exec"
)

// DefaultUser is who an exec task runs as unless it names another.
const DefaultUser = "nobody"

// The values of pid_mode and ipc_mode.
const (
	ModePrivate = "private"
	ModeHost    = "host"
)

// Config is a task's config block.
type Config struct {
	Command string   `key:"command" required:"..."`
	Args    []string `key:"args"`
	WorkDir string   `key:"work_dir"`

	OOMScoreAdj   int      `key:"oom_score_adj" only:"raw_exec" max:"1000"`
	DeniedEnvVars []string `key:"denied_envvars" only:"raw_exec"`

	// An empty mode leaves the choice to the node.
	PIDMode string            `key:"pid_mode" only:"exec" of:"private host"`
	IPCMode string            `key:"ipc_mode" only:"exec" of:"private host"`
	CapAdd  []capability.Name `key:"cap_add" only:"exec"`
	CapDrop []capability.Name `key:"cap_drop" only:"exec"`
}

// ExecSpec and RawExecSpec declare the drivers.
var (
	ExecSpec = driver.Spec{
		Name: Exec, Isolated: true, DefaultUser: DefaultUser, Check: check,
		DeniedUsers: consent.DefineUsers(Exec), Needs: needs, ConsentKeys: []string{"pid_mode", "ipc_mode", "cap_add"},
	}
	RawExecSpec = driver.Spec{Name: RawExec, MayMount: true, Check: check, DeniedUsers: consent.DefineUsers(RawExec)}
)

const unsupported = "is not supported by this release of Berth: remove it"

var advice = map[string]string{"cgroup_v1_override": unsupported, "cgroup_v2_override": unsupported}

func schema(name string) driver.Schema[Config] {
	return driver.Schema[Config]{Driver: name, Advice: advice, Validate: validate}
}

func check(_ *structs.TaskGroup, task *structs.Task) []driver.Problem {
	_, problems := schema(task.Driver).Check(task.Config)
	return problems
}

// Parse reads a block that has been interpolated. With an error, it returns what it could read.
func Parse(name string, block map[string]any) (Config, error) {
	config, err := schema(name).Decode(block)
	return *config, err
}

func validate(d *driver.Decoder, c *Config) {
	startsWithReference := d.Pending(c.WorkDir) && strings.HasPrefix(c.WorkDir, "${")
	if c.WorkDir != "" && !path.IsAbs(c.WorkDir) && !startsWithReference {
		d.Failf("work_dir", "is %q, which is not an absolute path: start it with ${NOMAD_TASK_DIR} or /", c.WorkDir)
	}
}

// Capabilities returns what a task may hold on a node that allows the given ones,
// and which of them it has asked for.
func (c Config) Capabilities(allowed []string) (held, added []string) {
	allowed = capability.Expand(allowed)
	added = capability.Expand(c.CapAdd)
	held = capability.Expand(append(without(capability.Defaults(), capability.Expand(c.CapDrop)), added...))
	return slices.DeleteFunc(held, func(name string) bool { return !slices.Contains(allowed, name) }), added
}

func without(names, unwanted []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return slices.Contains(unwanted, name) })
}
