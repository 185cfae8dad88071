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

	"github.com/berth-scheduler/berth/client/internal/alloc/fetch"
	"github.com/berth-scheduler/berth/client/internal/alloc/fleet"
	"github.com/berth-scheduler/berth/client/internal/alloc/render"
	"github.com/berth-scheduler/berth/client/internal/driver/cgroup"
	"github.com/berth-scheduler/berth/client/internal/network/conntrack"
	"github.com/berth-scheduler/berth/fingerprint"
	"github.com/berth-scheduler/berth/internal/spec/driver/dockerconf"
	"github.com/berth-scheduler/berth/internal/spec/driver/execspec"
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

	// Docker is nil on a node without the docker driver. The exec driver is on wherever it can work.
	Docker  *dockerconf.Plugin
	Exec    execspec.Plugin
	RawExec execspec.RawPlugin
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
	GCDiskUsage fleet.DiskUsage
	Artifacts   fetch.Limits
	Templates   render.Policy
	// StopTasksOnExit makes Run stop and tear down every allocation before it
	// returns. Otherwise tasks keep running, and the next client adopts them.
	StopTasksOnExit bool

	// Conntrack has the settings of the kernel's connection tracking. The client fills in the rest.
	Conntrack conntrack.Config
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
	if c.Docker != nil {
		c.Docker = new(*c.Docker)
		c.Docker.PidsLimit = cgroup.PidsLimit(c.Docker.PidsLimit)
	}
	if c.Logger == nil {
		c.Logger = hclog.NewNullLogger()
	}
	return c, c.Node.Validate()
}
