//go:build linux

package bench

import (
	"fmt"
	"net"
	"net/http"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/shoenig/test/must"
	"github.com/vishvananda/netns"

	"github.com/berth-scheduler/berth/bench/internal/rig"
	"github.com/berth-scheduler/berth/internal/feature"
	"github.com/berth-scheduler/berth/internal/testenv"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// BenchmarkMappedPort times a new connection to the port that was mapped last, among few and among many.
func BenchmarkMappedPort(b *testing.B) {
	for _, system := range []string{"berth", "release"} {
		b.Run(system, func(b *testing.B) {
			testenv.Root(b)
			program := berth
			if system == "release" {
				program = testenv.Release(b, feature.Released)
			}
			dataDir := b.TempDir()
			c := startDevAgent(b, program, "-data-dir", dataDir)
			c.run(running, withPorts("few", 1, 9))
			few := c.timeConnection(dataDir, "among-few")
			c.run(running, withPorts("many", 10, 499))
			many := c.timeConnection(dataDir, "among-many")
			report(b, map[string]float64{"us-with-10": few, "us-with-5000": many})
		})
	}
}

func withPorts(id string, count, ports int) *structs.Job {
	job, network := batchOf(id, count), &structs.NetworkResource{Mode: "bridge"}
	for i := range ports {
		network.DynamicPorts = append(network.DynamicPorts, structs.Port{Label: fmt.Sprint("p", i)})
	}
	job.TaskGroups[0].Networks = []*structs.NetworkResource{network}
	return job
}

// timeConnection maps one more port, and returns the median microseconds that it takes to connect to it.
func (c *cluster) timeConnection(dataDir, id string) float64 {
	c.run(running, withPorts(id, 1, 1))
	var allocs []struct {
		ID                 string
		AllocatedResources struct {
			Shared struct{ Ports []structs.Port }
		}
	}
	c.call(http.MethodGet, "/v1/job/"+id+"/allocations", nil, &allocs)
	alloc := &allocs[0]
	c.call(http.MethodGet, "/v1/allocation/"+alloc.ID, nil, alloc)
	port := fmt.Sprint(":", alloc.AllocatedResources.Shared.Ports[0].Value)
	listener := listenIn(c.b, filepath.Join(dataDir, "client", "network", "allocs", alloc.ID, "netns"), port)
	defer listener.Close()

	var times []float64
	for range 3000 {
		var conn net.Conn
		var err error
		times = append(times, 1e6*seconds(func() { conn, err = net.Dial("tcp4", "127.0.0.1"+port) }))
		must.NoError(c.b, err)
		accepted, err := listener.Accept()
		must.NoError(c.b, err)
		accepted.Close()
		conn.Close()
	}
	return rig.Median(times)
}

func listenIn(b *testing.B, namespace, address string) (listener net.Listener) {
	must.NoError(b, inside(b, namespace, func() (err error) {
		listener, err = net.Listen("tcp4", address)
		return err
	}))
	return listener
}

// inside calls f in a network namespace. The thread lives on, since an agent ends with the one that started it.
func inside(b *testing.B, namespace string, f func() error) error {
	runtime.LockOSThread()
	home, err := netns.Get()
	must.NoError(b, err)
	defer home.Close()
	other, err := netns.GetFromPath(namespace)
	must.NoError(b, err)
	defer other.Close()
	must.NoError(b, netns.Set(other))
	err = f()
	must.NoError(b, netns.Set(home))
	runtime.UnlockOSThread()
	return err
}
