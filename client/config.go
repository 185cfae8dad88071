package client

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/berth-scheduler/berth/fingerprint"
)

const (
	defaultMaxKillTimeout = 30 * time.Second
	defaultGCMaxAllocs    = 50
)

// Config is a client's settings.
type Config struct {
	// Node describes the machine. Its StateDir and AllocDir are ignored in favour
	// of those below.
	Node fingerprint.Config

	// StateDir holds the node's identity and what it knows of its allocations.
	// One client uses it at a time. Required.
	StateDir string
	// AllocDir holds a directory for each allocation. A task that sets user needs
	// search permission on every directory above it. Required.
	AllocDir string
	// Servers lists the servers' RPC addresses, as host:port. Required.
	Servers []string
	// TLS is called for each connection to a server, so that certificates can
	// change. If it is nil, connections are in the clear.
	TLS func() *tls.Config
	// IntroToken, if set, is asked at each registration for the token that admits a new node.
	IntroToken func(context.Context) (string, error)
	// Logger defaults to one that discards.
	Logger hclog.Logger

	Restrictions Restrictions
	// OwnFiles are files and directories that no exec task sees, beside StateDir and AllocDir.
	OwnFiles []string

	// Docker is nil on a node without the docker driver.
	Docker *DockerConfig
	// Exec configures the exec driver, which is on wherever it can work.
	Exec ExecConfig
	// RawExecDeniedEnvVars are kept from raw_exec tasks. A * in a name stands for any text.
	RawExecDeniedEnvVars []string
	// DisableRemoteExec refuses to run operators' commands in tasks.
	DisableRemoteExec bool

	// Storage has the host volumes and CSI plugins.
	Storage Storage

	// AWS is nil unless the node is to ask EC2's metadata service what it is.
	AWS *AWSConfig
	ENI ENIConfig

	// MaxKillTimeout caps every task's kill_timeout. Zero means 30 seconds.
	MaxKillTimeout time.Duration
	// GCMaxAllocs is how many ended allocations keep their directories. Those that
	// the servers still list are kept beyond it. Zero means 50.
	GCMaxAllocs int
	GCDiskUsage DiskUsage
	Artifacts   ArtifactLimits
	Templates   TemplatePolicy
	// StopTasksOnExit makes Run stop and tear down every allocation before it
	// returns. Otherwise tasks keep running, and the next client adopts them.
	StopTasksOnExit bool

	// ConntrackMax is the least size of the kernel's connection tracking table, and
	// ConntrackTCPEstablishedTimeout how long it keeps an idle connection. Zero
	// leaves a setting alone.
	ConntrackMax                   int64
	ConntrackTCPEstablishedTimeout time.Duration
	// DeferHostChanges keeps the client from changing those settings, and from
	// making the cluster network's tunnel, until an allocation needs them.
	DeferHostChanges bool
}

// complete checks c and fills in its defaults.
func (c Config) complete() (Config, error) {
	switch {
	case c.StateDir == "" || c.AllocDir == "":
		return c, errors.New("a client needs a state directory and an allocation directory: set data_dir")
	case len(c.Servers) == 0:
		return c, errors.New("a client needs the address of at least one server: set client.servers")
	case c.MaxKillTimeout < 0:
		return c, errors.New("max_kill_timeout must not be negative")
	case c.GCMaxAllocs < 0:
		return c, errors.New("gc_max_allocs must not be negative")
	}
	for _, server := range c.Servers {
		if _, _, err := net.SplitHostPort(server); err != nil {
			return c, fmt.Errorf("server %q is not a host:port such as 10.0.0.1:4647", server)
		}
	}
	err := c.ENI.Validate(c.AWS)
	if err != nil {
		return c, err
	}
	c.StateDir, err = filepath.Abs(c.StateDir)
	if err != nil {
		return c, err
	}
	c.AllocDir, err = filepath.Abs(c.AllocDir)
	if err != nil {
		return c, err
	}
	c.Node.StateDir, c.Node.AllocDir = c.StateDir, c.AllocDir
	c.MaxKillTimeout = cmp.Or(c.MaxKillTimeout, defaultMaxKillTimeout)
	c.GCMaxAllocs = cmp.Or(c.GCMaxAllocs, defaultGCMaxAllocs)
	if c.Logger == nil {
		c.Logger = hclog.NewNullLogger()
	}
	return c, c.Node.Validate()
}

// DiskUsage is how full a disk may be, in percent, before the directories of ended allocations go.
// Zero stands for the node's own rule.
type DiskUsage struct{ Space, Inodes float64 }
