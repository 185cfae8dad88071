package docker

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/moby/moby/client"
	"github.com/moby/moby/client/pkg/versions"

	"github.com/berth-scheduler/berth/fingerprint"
	"github.com/berth-scheduler/berth/internal/base/notify"
	"github.com/berth-scheduler/berth/internal/base/retry"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const (
	probePeriod = 2 * time.Second
	// probeTimeout is generous, so that a busy daemon is not taken for a dead one.
	probeTimeout = 20 * time.Second
	// firstProbeTimeout keeps a daemon that hangs from delaying the node's start.
	firstProbeTimeout = 3 * time.Second
	// daemonGrace is how long a start waits for a daemon that is down.
	daemonGrace = 2 * time.Minute
	// factsLife bounds how long a change of the daemon's settings goes unnoticed.
	factsLife = 5 * time.Minute
)

// daemonFacts is what a daemon says of itself.
type daemonFacts struct {
	at                          time.Time
	version, apiVersion, osType string
	runtimes                    []string
	cores                       int
	bridgeIP                    netip.Addr
	bridgeSubnet                netip.Prefix

	// root is who the daemon's containers are set up as.
	root uint32

	limitsSwap, mapsUsers, setsEndpointMAC bool
}

// awaitDaemon gives a daemon time to come back, so that its restart does not use up a task's.
func (d *Driver) awaitDaemon(ctx context.Context, progress func(string)) (*daemonFacts, error) {
	if d.daemon.Load() != nil && d.ping(ctx) == nil {
		return d.daemon.Load(), nil
	}
	ctx, cancel := context.WithTimeout(ctx, daemonGrace)
	defer cancel()
	facts, err := d.learn(ctx)
	if unanswered(err) && ctx.Err() == nil {
		progress("Waiting for Docker to answer")
	}
	for backoff := (retry.Backoff{}); unanswered(err) && backoff.Wait(ctx); {
		facts, err = d.learn(ctx)
	}
	if err != nil {
		return nil, fmt.Errorf("reach Docker at %s: %w", d.engine.host(), err)
	}
	return facts, nil
}

func (d *Driver) learn(ctx context.Context) (*daemonFacts, error) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	apiVersion, err := d.engine.ping(ctx)
	if err != nil {
		return nil, err
	}
	result, err := d.engine.api(ctx).Info(ctx, client.InfoOptions{})
	if err != nil {
		return nil, err
	}
	info := result.Info
	facts := &daemonFacts{
		at: time.Now(), version: info.ServerVersion, apiVersion: apiVersion, osType: info.OSType,
		runtimes: slices.Sorted(maps.Keys(info.Runtimes)),
		cores:    info.NCPU, limitsSwap: info.SwapLimit, setsEndpointMAC: !versions.LessThan(apiVersion, "1.44"),
		mapsUsers: slices.Contains(info.SecurityOptions, "name=userns") || slices.Contains(info.SecurityOptions, "name=rootless"),
	}
	if facts.mapsUsers {
		facts.root = mappedRoot(info.DockerRootDir)
	}
	if bridge, err := d.engine.api(ctx).NetworkInspect(ctx, "bridge", client.NetworkInspectOptions{}); err == nil {
		for _, config := range bridge.Network.IPAM.Config {
			facts.bridgeSubnet = config.Subnet
			// Until its first restart, a daemon names only the subnet.
			facts.bridgeIP = config.Gateway
			if !facts.bridgeIP.IsValid() {
				facts.bridgeIP = config.Subnet.Addr().Next()
			}
			if facts.bridgeIP.Is4() {
				break
			}
		}
	}
	d.daemon.Store(facts)
	return facts, nil
}

// mappedRoot finds the node's user who stands for root. A daemon that remaps users names its
// directory UID.GID, and one that is rootless owns it.
func mappedRoot(dataDir string) uint32 {
	var uid, gid uint32
	if _, err := fmt.Sscanf(filepath.Base(dataDir), "%d.%d", &uid, &gid); err == nil {
		return uid
	}
	var stat syscall.Stat_t
	_ = syscall.Stat(dataDir, &stat) // the daemon then says what it cannot reach
	return stat.Uid
}

// Fingerprint implements driver.Fingerprinted.
func (d *Driver) Fingerprint(ctx context.Context) fingerprint.Layer {
	ctx, cancel := context.WithTimeout(ctx, firstProbeTimeout)
	defer cancel()
	_, err := d.learn(ctx)
	return d.layer(err)
}

func (d *Driver) describeFailure(err error) string {
	if unanswered(err) {
		return fmt.Sprintf(`Docker does not answer at %s: start it, or set endpoint in the plugin "docker" block`, d.engine.host())
	}
	return "Docker cannot be used: " + err.Error()
}

// layer keeps the attributes of a daemon that is down, so that the constraints of its running jobs still hold.
func (d *Driver) layer(failure error) fingerprint.Layer {
	info := structs.DriverInfo{Healthy: failure == nil, HealthDescription: "Healthy"}
	if failure != nil {
		info.HealthDescription = d.describeFailure(failure)
	}
	var attributes map[string]string
	if facts := d.daemon.Load(); facts != nil {
		info.Detected = true
		info.Attributes = map[string]string{
			"driver.docker": "true", "driver.docker.version": facts.version, "driver.docker.os_type": facts.osType,
			"driver.docker.runtimes": strings.Join(facts.runtimes, ","),
		}
		if facts.bridgeIP.IsValid() {
			info.Attributes["driver.docker.bridge_ip"] = facts.bridgeIP.String()
		}
		if d.config.AllowPrivileged {
			info.Attributes["driver.docker.privileged.enabled"] = "true"
		}
		if d.config.VolumesEnabled {
			info.Attributes["driver.docker.volumes.enabled"] = "true"
		}
		attributes = maps.Clone(info.Attributes)
		attributes["driver.docker"] = "1"
	}
	return fingerprint.Layer{Attributes: attributes, Drivers: map[string]structs.DriverInfo{Name: info}}
}

// Watch implements driver.Watcher. It also removes the containers and images that are no longer needed.
func (d *Driver) Watch(ctx context.Context, report func(fingerprint.Layer)) {
	defer d.engine.closeIdle()
	defer d.leaveRelay()
	arrived := make(chan struct{}, 1)
	var loops sync.WaitGroup
	loops.Go(func() { d.watchDaemon(ctx, report, arrived) })
	loops.Go(func() { d.collectGarbage(ctx, arrived) })
	loops.Wait()
}

func (d *Driver) watchDaemon(ctx context.Context, report func(fingerprint.Layer), arrived chan<- struct{}) {
	var reported fingerprint.Layer
	for first, healthy := true, false; ; first = false {
		var err error
		if !healthy || time.Since(d.daemon.Load().at) > factsLife {
			_, err = d.learn(ctx)
		} else {
			err = d.ping(ctx)
		}
		if ctx.Err() != nil {
			return
		}
		if layer := d.layer(err); !reflect.DeepEqual(layer, reported) {
			reported = layer
			report(layer)
		}
		switch {
		case err != nil && (healthy || first):
			d.config.Log.Warn("Docker is not ready; new docker tasks wait for it", "error", err)
		case err == nil && !healthy:
			d.config.Log.Info("Docker is ready", "version", d.daemon.Load().version)
			notify.Send(arrived)
		}
		healthy = err == nil
		if healthy {
			d.resumeRelay(ctx, d.daemon.Load())
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(probePeriod):
		}
	}
}

// ping is for a daemon whose facts are known. It learns them anew after an upgrade.
func (d *Driver) ping(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	apiVersion, err := d.engine.ping(ctx)
	if err == nil && apiVersion != d.daemon.Load().apiVersion {
		_, err = d.learn(ctx)
	}
	return err
}
