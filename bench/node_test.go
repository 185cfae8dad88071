//go:build linux

package bench

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/shoenig/test/must"
	"github.com/vishvananda/netlink"

	"github.com/berth-scheduler/berth/bench/internal/rig"
	"github.com/berth-scheduler/berth/internal/feature"
	"github.com/berth-scheduler/berth/internal/testenv"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Both systems get this. It keeps Nomad from looking for anything outside.
const nodeConfig = `
log_level            = "warn"
disable_update_check = true
consul {
  auto_advertise   = false
  server_auto_join = false
  client_auto_join = false
}
client {
  cni_path          = %q
  cpu_total_compute = 100000
  disk_total_mb     = 100000
  options           = { "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault" }
}`

// BenchmarkOnANode times real processes and bridge networks on a development agent.
func BenchmarkOnANode(b *testing.B) {
	for _, system := range []string{"berth", "release", "nomad"} {
		b.Run(system, func(b *testing.B) {
			testenv.Root(b)
			program := berth
			switch system {
			case "release":
				program = testenv.Release(b, feature.Released)
			case "nomad":
				program = testenv.Program(b, "nomad")
			}
			c := startDevAgent(b, program)
			var starts []float64
			for i := range 9 {
				starts = append(starts, 1000*c.timeToStart(fmt.Sprint("touch-", i)))
			}
			up, down := c.timeBridged(50)
			report(b, map[string]float64{"ms-to-start": rig.Median(starts), "s-50-up": up, "s-50-down": down})
		})
	}
}

// BenchmarkBridgeStart brings up 50 bridge allocations on this version and on the last release.
// They take turns, so that a drift in the machine's speed affects both.
func BenchmarkBridgeStart(b *testing.B) {
	testenv.Root(b)
	programs := []string{berth, testenv.Release(b, feature.Released)}
	times := make([][]float64, len(programs))
	for range *tries {
		for i, program := range programs {
			c := startDevAgent(b, program)
			up, _ := c.timeBridged(50)
			c.servers[0].end(syscall.SIGTERM)
			times[i] = append(times[i], up)
		}
	}
	now, released := rig.Median(times[0]), rig.Median(times[1])
	report(b, map[string]float64{"s-50-up": now, "s-50-up-release": released, "ratio": now / released})
}

func startDevAgent(b *testing.B, program string, flags ...string) *cluster {
	// The rules and the bridge that an earlier agent left would slow this one, do its work, or take its subnet.
	must.NoError(b, privateNetwork())
	for _, name := range []string{"berth", "nomad"} {
		if bridge, err := netlink.LinkByName(name); err == nil {
			must.NoError(b, netlink.LinkDel(bridge))
		}
	}
	must.NoError(b, exec.Command(testenv.Program(b, "nft"), "flush", "ruleset").Run())
	config := writeFile(b, fmt.Appendf(nil, nodeConfig, testenv.CNIPlugins(b)))
	c := &cluster{b: b, servers: []*process{spawn(b, program, append([]string{"agent", "-dev", "-config", config}, flags...)...)}}
	c.until(func() bool {
		var nodes []struct{ Status string }
		return c.try(http.MethodGet, "/v1/nodes", nil, &nodes) == nil && len(nodes) == 1 && nodes[0].Status == structs.NodeStatusReady
	})
	return c
}

func batchOf(id string, count int) *structs.Job {
	job := jobOf(id, count)
	job.Type = structs.JobTypeBatch // which spares Nomad a deployment
	return job
}

// timeToStart waits for the task itself to show that it runs.
func (c *cluster) timeToStart(id string) float64 {
	job, mark := batchOf(id, 1), filepath.Join(c.b.TempDir(), "started")
	job.TaskGroups[0].Tasks[0].Config = map[string]any{"command": "/usr/bin/touch", "args": []string{mark}}
	taken := seconds(func() {
		c.submit(job)
		c.until(func() bool { _, err := os.Stat(mark); return err == nil })
	})
	c.await(func(counts structs.TaskGroupSummary) int { return counts.Complete }, job)
	return taken
}

func (c *cluster) timeBridged(count int) (up, down float64) {
	job := batchOf("bridged", count)
	job.TaskGroups[0].Networks = []*structs.NetworkResource{{Mode: "bridge", DynamicPorts: []structs.Port{{Label: "http"}}}}
	up = c.run(running, job)
	return up, seconds(func() {
		c.call(http.MethodDelete, "/v1/job/"+job.ID, nil, nil)
		c.await(func(counts structs.TaskGroupSummary) int { return counts.Complete }, job)
		c.until(func() bool {
			links, err := netlink.LinkList()
			must.True(c.b, err == nil || errors.Is(err, netlink.ErrDumpInterrupted))
			return err == nil && !slices.ContainsFunc(links, func(link netlink.Link) bool { return link.Type() == "veth" })
		})
	})
}
