package client

import (
	"context"
	"iter"
	"net/netip"
	"path/filepath"
	"sync"

	"github.com/berth-scheduler/berth/client/internal/driver"
	"github.com/berth-scheduler/berth/client/internal/driver/docker"
	"github.com/berth-scheduler/berth/client/internal/driver/exec"
	"github.com/berth-scheduler/berth/client/internal/driver/rawexec"
	"github.com/berth-scheduler/berth/client/internal/driver/supervisor"
	"github.com/berth-scheduler/berth/fingerprint"
	"github.com/berth-scheduler/berth/internal/auth/consent"
)

// driverKinds is the registry of drivers. Only opening one needs the supervisor.
func (c Config) driverKinds(tasks *supervisor.Client) []driver.Kind {
	hidden := append([]string{c.StateDir, c.AllocDir}, c.OwnFiles...)
	return []driver.Kind{
		exec.Kind(tasks, c.Exec, c.consent(), hidden),
		docker.Kind(c.Docker),
		rawexec.Kind(tasks, c.RawExec, c.Exec.CgroupParent),
	}
}

// DriversOff yields the name of each driver that is off, and how to turn it on.
func (c *Client) DriversOff() iter.Seq2[string, string] {
	return func(yield func(string, string) bool) {
		for _, kind := range c.kinds {
			if kind.Off != "" && !yield(kind.Name, kind.Off) {
				return
			}
		}
	}
}

func (c *Client) openDrivers() (map[string]driver.Driver, error) {
	c.kinds = c.config.driverKinds(c.supervisor)
	c.drivers = map[string]driver.Fingerprinted{}
	forRunners := map[string]driver.Driver{}
	for _, kind := range c.kinds {
		opened, err := kind.Open(driver.Host{
			Dir: filepath.Join(c.config.StateDir, kind.Name), AllocDir: c.config.AllocDir,
			NodeID: c.credentials.NodeID, Node: c.node, Log: c.config.Logger.Named(kind.Name),
			RelayDNS: func(listen netip.AddrPort, callers netip.Prefix) error {
				return c.networking.manager.RelayNames(listen, callers)
			},
		})
		if err != nil {
			return nil, err
		}
		if opened != nil {
			c.drivers[kind.Name] = opened
			forRunners[kind.Name] = opened
		}
	}
	return forRunners, nil
}

// fingerprintDrivers precedes the first registration, so that a restarted node never seems to have lost a driver.
func (c *Client) fingerprintDrivers() {
	for _, kind := range c.kinds {
		layer := driver.Unhealthy(kind.Name, "disabled: "+kind.Off)
		if kind.Off == "" {
			layer = c.drivers[kind.Name].Fingerprint(context.Background())
		}
		c.reportDriver(kind.Name, layer)
	}
	c.watcher.Report("consent", fingerprint.Layer{Attributes: c.consent})
}

// reportDriver shows a driver that the node does not consent to as disabled, whatever its health.
func (c *Client) reportDriver(name string, layer fingerprint.Layer) {
	if need := c.consent.Refusal(consent.DriverNeeds(name)); need != nil {
		layer.Drivers = driver.Unhealthy(name, "disabled: "+need.Setting.Remedy()).Drivers
	}
	c.watcher.Report(name, layer)
}

func (c *Client) watchDrivers(ctx context.Context) {
	var loops sync.WaitGroup
	for name, opened := range c.drivers {
		if watcher, ok := opened.(driver.Watcher); ok {
			loops.Go(func() { watcher.Watch(ctx, func(layer fingerprint.Layer) { c.reportDriver(name, layer) }) })
		}
	}
	loops.Wait()
}
