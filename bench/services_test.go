//go:build linux

package bench

import (
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/shoenig/test/must"
	"golang.org/x/sys/unix"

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

// way is one way from a caller to a listening socket. One thread makes the system calls of both
// ends, so the figures are the kernel's work alone, and do not depend on where the ends are scheduled.
type way struct {
	from     bridged
	to       string
	listener int
}

// connect must be called in the caller's namespace.
func (w way) connect(b *testing.B, to netip.AddrPort) (client, server int) {
	client, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err == nil {
		err = unix.Connect(client, &unix.SockaddrInet4{Addr: to.Addr().As4(), Port: int(to.Port())})
	}
	if err == nil {
		server, _, err = unix.Accept4(w.listener, unix.SOCK_CLOEXEC)
	}
	if err != nil {
		b.Fatalf("connect to %s: %v", to, err)
	}
	return client, server
}

// median times some work in the caller's namespace, and returns its seconds.
func (w way) median(b *testing.B, times int, work func()) float64 {
	taken := make([]float64, times)
	must.NoError(b, inside(b, w.from.namespace, func() error {
		for i := range taken {
			taken[i] = seconds(work)
		}
		return nil
	}))
	return rig.Median(taken)
}

// microseconds returns the time to open, accept and close a connection.
func (w way) microseconds(b *testing.B) float64 {
	to := netip.MustParseAddrPort(w.to)
	return 1e6 * w.median(b, 200, func() {
		client, server := w.connect(b, to)
		unix.Close(server)
		unix.Close(client)
	})
}

// gigabits returns the rate of one stream.
func (w way) gigabits(b *testing.B) float64 {
	var client, server int
	w.median(b, 1, func() { client, server = w.connect(b, netip.MustParseAddrPort(w.to)) })
	defer unix.Close(client)
	defer unix.Close(server)
	buffer := make([]byte, 128<<10)
	must.NoError(b, unix.SetsockoptInt(client, unix.SOL_SOCKET, unix.SO_SNDBUFFORCE, 4*len(buffer)))
	return 8e-9 * float64(len(buffer)) / w.median(b, 200, func() {
		left, err := unix.Write(client, buffer)
		for read := 0; err == nil && left > 0; left -= read {
			read, err = unix.Read(server, buffer)
		}
		if err != nil {
			b.Fatalf("send to %s: %v", w.to, err)
		}
	})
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

// listen returns a blocking socket.
func (n serviceNode) listen(in bridged, address string) int {
	listener := listenIn(n.b, in.namespace, address)
	defer listener.Close()
	file, err := listener.(*net.TCPListener).File()
	must.NoError(n.b, err)
	n.b.Cleanup(func() { file.Close() })
	socket := int(file.Fd())
	must.NoError(n.b, unix.SetNonblock(socket, false))
	return socket
}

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

	for job, from := range map[string]string{"plain": "caller", "mesh": "mesh-caller"} {
		policy := fmt.Appendf(nil, "policy %q {\njob = %[1]q\ningress { job = %q }\n}", job, from)
		must.NoError(b, spawn(b, berth, "network", "policy", "apply", writeFile(b, policy)).Wait())
	}
	for from, forbidden := range map[bridged]bridged{meshCaller: plain, caller: mesh} {
		n.until(func() bool {
			return os.IsTimeout(inside(b, from.namespace, func() error {
				_, err := net.DialTimeout("tcp4", forbidden.address+":1", 200*time.Millisecond) // Nothing listens there.
				return err
			}))
		})
	}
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
