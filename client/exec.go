package client

import (
	"context"
	"time"

	"github.com/berth-scheduler/berth/client/internal/driver/exec"
	"github.com/berth-scheduler/berth/client/internal/driver/rawexec"
	"github.com/berth-scheduler/berth/client/internal/driver/supervised"
	"github.com/berth-scheduler/berth/internal/auth/consent"
	"github.com/berth-scheduler/berth/internal/spec/driver/drivers"
)

// execProbePeriod is how soon the node notices that a runtime has been installed or removed.
const execProbePeriod = 30 * time.Second

// Unconfined is the SeccompProfile that filters nothing.
const Unconfined = exec.Unconfined

// ExecConfig is the settings of the exec driver.
type ExecConfig struct {
	// Runtime is the name or path of an OCI runtime. Empty means crun, or else runc.
	Runtime string
	// ChrootEnv maps the host's paths to where tasks see them, read-only. Empty means
	// /bin, /etc, /lib, /lib32, /lib64, /run/resolvconf, /sbin and /usr.
	ChrootEnv map[string]string
	// AllowCaps are the capabilities that tasks may hold, such as "net_raw", or "all".
	// Nil means those that a task has by default.
	AllowCaps []string
	// AllowHostModes has "pid" and "ipc" if tasks may share those namespaces with the host.
	AllowHostModes []string
	// PidsLimit is the most processes and threads of each task. Zero means 15% of the kernel's limit.
	PidsLimit int64
	// SeccompProfile is a file in Docker's form, or Unconfined. Empty means Docker's default profile.
	SeccompProfile string
	// PIDMode and IPCMode, "private" or "host", are for tasks that do not choose. Empty means "private".
	PIDMode, IPCMode string
	// CgroupParent holds the tasks' cgroups. Empty means "berth".
	CgroupParent string
	// NoPivotRoot is for a host whose root is a ramdisk. It weakens the isolation.
	NoPivotRoot bool
}

func (c *Client) rawExecDriver() *rawexec.Driver {
	return &rawexec.Driver{
		Base: supervised.Base{Supervisor: c.supervisor}, Enabled: c.config.Node.RawExec, DeniedEnvVars: c.config.RawExecDeniedEnvVars,
		CgroupParent: c.config.Exec.CgroupParent,
	}
}

func (c Config) execSettings() exec.Settings {
	e := c.Exec
	return exec.Settings{
		Runtime: e.Runtime, ChrootEnv: e.ChrootEnv, AllowCaps: e.AllowCaps, PIDMode: e.PIDMode, IPCMode: e.IPCMode,
		CgroupParent: e.CgroupParent, NoPivotRoot: e.NoPivotRoot, PidsLimit: e.PidsLimit, SeccompProfile: e.SeccompProfile,
		AllowsRoot: c.consent().Refusal(drivers.Needs(consent.Task{Driver: exec.Name, User: "0"})) == nil,
		Hidden:     append([]string{c.StateDir, c.AllocDir}, c.OwnFiles...),
	}
}

func (c *Client) execDriver() *exec.Driver {
	return exec.New(c.supervisor, c.config.execSettings())
}

func (c *Client) probeExec(ctx context.Context) {
	if layer := c.execDriver().Fingerprint(ctx); ctx.Err() == nil {
		c.watcher.Report(exec.Name, layer)
	}
}

func (c *Client) watchExec(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(execProbePeriod):
			c.probeExec(ctx)
		}
	}
}
