//go:build linux

package bench

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/bench/internal/rig"
	"github.com/berth-scheduler/berth/internal/testenv"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// serviceNode is a development agent whose allocations' namespaces the benchmark enters.
type serviceNode struct {
	*cluster
	dataDir string
}

// bridged is a running allocation.
type bridged struct{ namespace, address string }

func startServiceNode(b *testing.B) serviceNode {
	testenv.Root(b)
	dataDir := b.TempDir()
	return serviceNode{startDevAgent(b, berth, "-data-dir", dataDir), dataDir}
}

func withServices(id string, count int, services ...*structs.Service) *structs.Job {
	job := batchOf(id, count)
	group := job.TaskGroups[0]
	group.Networks, group.Services = []*structs.NetworkResource{{Mode: "bridge"}}, services
	group.Tasks[0].Resources.MemoryMB = 10
	return job
}

func connectService(name string, upstreams ...*structs.ConsulUpstream) *structs.Service {
	sidecar := &structs.ConsulSidecarService{Proxy: &structs.ConsulProxy{Upstreams: upstreams}}
	return &structs.Service{Name: name, PortLabel: "8080", Connect: &structs.ConsulConnect{SidecarService: sidecar}}
}

func (n serviceNode) start(id string, services ...*structs.Service) bridged {
	n.run(running, withServices(id, 1, services...))
	var allocs []struct {
		ID            string
		NetworkStatus struct{ Address string }
	}
	n.call(http.MethodGet, "/v1/job/"+id+"/allocations", nil, &allocs)
	alloc := &allocs[0]
	n.call(http.MethodGet, "/v1/allocation/"+alloc.ID, nil, alloc)
	return bridged{filepath.Join(n.dataDir, "client", "network", "allocs", alloc.ID, "netns"), alloc.NetworkStatus.Address}
}

// awaitVirtual returns the IPv4 virtual addresses that have an instance, once they are so many.
func (n serviceNode) awaitVirtual(count int) (addresses []string) {
	n.until(func() bool {
		listing, _ := exec.Command("nft", "list", "map", "inet", "berth-berth", "virtual_orders_v4").Output() // It may not exist yet.
		addresses = regexp.MustCompile(`\d+(\.\d+){3}`).FindAllString(string(listing), -1)
		return len(addresses) == count
	})
	return addresses
}

// way is one way from a caller to a listener.
type way struct {
	from     bridged
	to       string
	listener net.Listener
}

// connect must be called in the caller's namespace.
func (w way) connect() (client, server *net.TCPConn, err error) {
	dialled, err := net.Dial("tcp4", w.to)
	if err != nil {
		return nil, nil, err
	}
	accepted, err := w.listener.Accept()
	if err != nil {
		return nil, nil, err
	}
	return dialled.(*net.TCPConn), accepted.(*net.TCPConn), nil
}

// microseconds returns the median time to open, accept and close a connection.
func (w way) microseconds(b *testing.B) float64 {
	var times []float64
	must.NoError(b, inside(b, w.from.namespace, func() error {
		for range 300 {
			began := time.Now()
			client, server, err := w.connect()
			if err != nil {
				return err
			}
			server.Close()
			client.Close()
			times = append(times, 1e6*time.Since(began).Seconds())
		}
		return nil
	}))
	return rig.Median(times)
}

// gigabits returns the rate of one stream. One thread takes turns at both ends, so that where they are scheduled does not matter.
func (w way) gigabits(b *testing.B) float64 {
	var client, server *net.TCPConn
	must.NoError(b, inside(b, w.from.namespace, func() (err error) {
		client, server, err = w.connect()
		return err
	}))
	defer client.Close()
	defer server.Close()
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	buffer := make([]byte, 128<<10)
	must.NoError(b, client.SetWriteBuffer(2*len(buffer)))
	var times []float64
	for range 500 {
		began := time.Now()
		_, err := client.Write(buffer)
		if err == nil {
			_, err = io.ReadFull(server, buffer)
		}
		times = append(times, time.Since(began).Seconds())
		must.NoError(b, err)
	}
	return 8e-9 * float64(len(buffer)) / rig.Median(times)
}

// inTurns measures each way in several rounds, and returns the medians.
func inTurns(b *testing.B, measure func(way, *testing.B) float64, ways ...way) (medians []float64) {
	figures := make([][]float64, len(ways))
	for range 15 {
		for i, w := range ways {
			figures[i] = append(figures[i], measure(w, b))
		}
	}
	for _, of := range figures {
		medians = append(medians, rig.Median(of))
	}
	return medians
}

func (n serviceNode) listen(in bridged, address string) net.Listener {
	listener := listenIn(n.b, in.namespace, address)
	n.b.Cleanup(func() { listener.Close() })
	return listener
}

const servicePolicies = `
policy "plain" {
  job = "plain"
  ingress { job = "caller" }
}
policy "mesh" {
  job = "mesh"
  ingress { job = "mesh-caller" }
}`

// BenchmarkServiceCall compares calls to a virtual address and to an upstream with direct ones, on one bridge and under policy.
func BenchmarkServiceCall(b *testing.B) {
	n := startServiceNode(b)
	plain := n.start("plain", &structs.Service{Name: "plain", PortLabel: "8080"})
	address := n.awaitVirtual(1)[0]
	mesh := n.start("mesh", connectService("mesh"))
	caller := n.start("caller")
	meshCaller := n.start("mesh-caller", connectService("mesh-caller", &structs.ConsulUpstream{DestinationName: "mesh", LocalBindPort: 9000}))
	n.awaitVirtual(3)
	listener := n.listen(plain, ":8080")
	direct, virtual := way{caller, plain.address + ":8080", listener}, way{caller, address + ":80", listener}
	upstream := way{meshCaller, "127.0.0.1:9000", n.listen(mesh, "127.0.0.1:8080")}
	figures := map[string]float64{
		"Gbit/s-no-policy": inTurns(b, way.gigabits, direct)[0], "us-no-policy": inTurns(b, way.microseconds, direct)[0],
	}

	for _, policy := range regexp.MustCompile(`(?s)policy.*?\n}`).FindAllString(servicePolicies, -1) {
		must.NoError(b, spawn(b, berth, "network", "policy", "apply", writeFile(b, []byte(policy))).Wait())
	}
	n.until(func() bool {
		return inside(b, meshCaller.namespace, func() error {
			conn, err := net.DialTimeout("tcp4", plain.address+":1", 200*time.Millisecond)
			if err == nil {
				conn.Close()
			}
			if os.IsTimeout(err) {
				return nil
			}
			return os.ErrExist
		}) == nil
	})
	rates, times := inTurns(b, way.gigabits, direct, virtual, upstream), inTurns(b, way.microseconds, direct, virtual, upstream)
	for i, name := range []string{"direct", "virtual", "upstream"} {
		figures["Gbit/s-"+name], figures["us-"+name] = rates[i], times[i]
	}
	report(b, figures)
}

// BenchmarkManyServices times a new connection to a virtual address among few and among many, each time beside a direct one.
func BenchmarkManyServices(b *testing.B) {
	n := startServiceNode(b)
	server := n.start("server", &structs.Service{Name: "server", PortLabel: "8080"})
	address := n.awaitVirtual(1)[0]
	caller, listener := n.start("caller"), n.listen(server, ":8080")
	figures, have := map[string]float64{}, 1
	for _, count := range []int{10, 10_000} {
		for have < count {
			var services []*structs.Service
			for ; have < count && len(services) < 500; have++ {
				services = append(services, &structs.Service{Name: fmt.Sprint("s", have), PortLabel: "8080"})
			}
			n.start(fmt.Sprint("up-to-", have), services...)
		}
		n.awaitVirtual(count)
		times := inTurns(b, way.microseconds, way{caller, server.address + ":8080", listener}, way{caller, address + ":80", listener})
		figures[fmt.Sprint("us-direct-with-", count)], figures[fmt.Sprint("us-virtual-with-", count)] = times[0], times[1]
	}
	report(b, figures)
}

// BenchmarkConnectMemory weighs allocations with a sidecar and two upstreams, and those with a plain service.
func BenchmarkConnectMemory(b *testing.B) {
	const rounds, each = 25, 8
	upstreams := []*structs.ConsulUpstream{{DestinationName: "backend", LocalBindPort: 9000}, {DestinationName: "absent", LocalBindPort: 9001}}
	for _, kind := range []string{"plain", "connect"} {
		b.Run(kind, func(b *testing.B) {
			n := startServiceNode(b)
			n.start("backend", connectService("backend"))
			agentBefore := n.servers[0].usage().AnonRSS
			// The kernel's figure is the whole machine's, so it is the median of short rounds.
			var kernel []float64
			for i := range rounds {
				service := connectService(fmt.Sprint("s", i), upstreams...)
				if kind == "plain" {
					service.Connect = nil
				}
				before := kernelKiB(b)
				n.run(running, withServices(service.Name, each, service))
				kernel = append(kernel, (kernelKiB(b)-before)/each)
			}
			agent := (n.servers[0].usage().AnonRSS - agentBefore) / 1024 / (rounds * each)
			report(b, map[string]float64{"KiB-kernel": rig.Median(kernel), "KiB-agent": agent})
		})
	}
}

// kernelKiB returns the kernel's memory that cannot be reclaimed.
func kernelKiB(b *testing.B) (sum float64) {
	text, err := os.ReadFile("/proc/meminfo")
	must.NoError(b, err)
	for _, match := range regexp.MustCompile(`(?:SUnreclaim|Percpu|VmallocUsed): *(\d+)`).FindAllSubmatch(text, -1) {
		size, _ := strconv.ParseFloat(string(match[1]), 64) // It is all digits.
		sum += size
	}
	return sum
}
