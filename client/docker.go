package client

import (
	"cmp"
	"context"
	"path/filepath"
	"time"

	"github.com/berth-scheduler/berth/client/internal/driver"
	"github.com/berth-scheduler/berth/client/internal/driver/docker"
	"github.com/berth-scheduler/berth/fingerprint"
	"github.com/berth-scheduler/berth/internal/spec/driver/dockerconf"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// firstProbeTimeout keeps a daemon that hangs from delaying the node's start.
const firstProbeTimeout = 3 * time.Second

// DockerConfig is the settings of the docker driver, as in a plugin "docker" block.
// Start from DefaultDockerConfig: the zero value allows no capability, and removes nothing.
type DockerConfig struct {
	// Endpoint is the daemon's address. If it is empty, DOCKER_HOST or Docker's usual socket is used.
	Endpoint               string
	TLSCert, TLSKey, TLSCA string

	// AuthConfig is a file like Docker's config.json, and AuthHelper names a docker-credential- program.
	AuthConfig, AuthHelper string
	// AuthNamespaces has patterns of the namespaces whose tasks may pull with those logins.
	AuthNamespaces []string
	// For these two and DanglingPeriod, zero means the default.
	ImagePullTimeout, PullActivityTimeout time.Duration

	AllowPrivileged bool
	// AllowCaps has names in lower case, such as "net_raw", or "all".
	AllowCaps     []string
	AllowRuntimes []string
	// AllowNetworks and AllowLogDrivers have patterns of Docker's networks and logging drivers that tasks may name.
	AllowNetworks   []string
	AllowLogDrivers []string
	// VolumesEnabled lets tasks mount Docker's volumes, and paths outside their allocation.
	VolumesEnabled bool
	SELinuxLabel   string
	PidsLimit      int64
	OOMScoreAdj    int

	// ExtraLabels has patterns of the labels to add, such as job_name or task*.
	ExtraLabels          []string
	LogDriver            string
	LogOptions           map[string]string
	DisableLogCollection bool

	// These are the keys of the gc block.
	CollectImages    bool
	ImageDelay       time.Duration
	RemoveContainers bool
	CollectDangling  bool
	DanglingDryRun   bool
	DanglingPeriod   time.Duration
}

// DefaultDockerConfig returns the settings of an empty plugin "docker" block.
func DefaultDockerConfig() *DockerConfig { return new(DockerConfig(dockerconf.DefaultPlugin())) }

func (d DockerConfig) withDefaults() dockerconf.Plugin {
	usual := DefaultDockerConfig()
	d.ImagePullTimeout = cmp.Or(d.ImagePullTimeout, usual.ImagePullTimeout)
	d.PullActivityTimeout = cmp.Or(d.PullActivityTimeout, usual.PullActivityTimeout)
	d.DanglingPeriod = cmp.Or(d.DanglingPeriod, usual.DanglingPeriod)
	return dockerconf.Plugin(d)
}

// openDocker adds the docker driver to drivers, if it is configured.
func (c *Client) openDocker(drivers map[string]driver.Driver) (err error) {
	dir := filepath.Join(c.config.StateDir, "docker")
	if c.config.Docker == nil {
		return docker.CheckUnused(dir)
	}
	c.docker, err = docker.Open(docker.Config{
		Plugin: c.config.Docker.withDefaults(), Dir: dir, PinDir: filepath.Join(c.config.AllocDir, ".pins"), NodeID: c.credentials.NodeID,
		Node: c.node, Log: c.config.Logger.Named("docker"),
	})
	drivers[docker.Name] = c.docker
	return err
}

// probeDocker precedes the first registration, so that a restarted node never seems to have lost the driver.
func (c *Client) probeDocker() {
	if c.docker == nil {
		off := structs.DriverInfo{HealthDescription: `disabled: add plugin "docker" {} to the agent's config`}
		c.reportDocker(fingerprint.Layer{Drivers: map[string]structs.DriverInfo{docker.Name: off}})
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), firstProbeTimeout)
	defer cancel()
	c.reportDocker(c.docker.Probe(ctx))
}

func (c *Client) reportDocker(layer fingerprint.Layer) { c.watcher.Report(docker.Name, layer) }

func (c *Client) runDocker(ctx context.Context) {
	if c.docker != nil {
		c.docker.Run(ctx, c.reportDocker)
	}
}
