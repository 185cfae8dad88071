package client

import (
	"context"
	"path/filepath"
	"time"

	"github.com/berth-scheduler/berth/client/internal/driver"
	"github.com/berth-scheduler/berth/client/internal/driver/docker"
	"github.com/berth-scheduler/berth/fingerprint"
	"github.com/berth-scheduler/berth/internal/dockerconf"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// firstProbeTimeout keeps a daemon that hangs from delaying the node's start.
const firstProbeTimeout = 3 * time.Second

// DockerConfig is the settings of the docker driver, as in a plugin "docker" block.
type DockerConfig = dockerconf.Plugin

// DefaultDockerConfig returns the settings that a DockerConfig should start from.
func DefaultDockerConfig() *DockerConfig { return new(dockerconf.DefaultPlugin()) }

// openDocker adds the docker driver to drivers, if it is configured.
func (c *Client) openDocker(drivers map[string]driver.Driver) (err error) {
	dir := filepath.Join(c.config.StateDir, "docker")
	if c.config.Docker == nil {
		return docker.CheckUnused(dir)
	}
	c.docker, err = docker.Open(docker.Config{
		Plugin: *c.config.Docker, Dir: dir, NodeID: c.credentials.NodeID, Node: c.node, Log: c.config.Logger.Named("docker"),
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
