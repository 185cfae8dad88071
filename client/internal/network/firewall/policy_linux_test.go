package firewall

import (
	"fmt"
	"net"
	"net/netip"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/hashicorp/go-hclog"
	"github.com/shoenig/test/must"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/berth-scheduler/berth/internal/base/sandbox"
	"github.com/berth-scheduler/berth/internal/resource/directory"
	"github.com/berth-scheduler/berth/internal/testenv"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// crowd is a node's view of a cluster in which each job has one allocation, and a policy that admits the job before it.
type crowd struct {
	*Firewall
	all *directory.Directory
}

const crowdsNode, crowdsLocals = "here", 10

func crowdsWorkload(n int) *directory.Workload {
	address := netip.AddrFrom4([4]byte{10, 96, byte((n + 2) >> 8), byte(n + 2)})
	w := &directory.Workload{
		AllocID: fmt.Sprint(n), NodeID: crowdsNode, Declared: []uint16{80},
		Identity:  directory.Identity{Namespace: fmt.Sprint("team", n/100), Job: fmt.Sprint("job", n), Group: "g"},
		Addresses: []directory.Address{{Addr: address, Mode: structs.NetworkModeBridge}},
	}
	if n >= crowdsLocals {
		w.NodeID, w.NodeAddresses = fmt.Sprint(n/50), []netip.Addr{netip.AddrFrom4([4]byte{192, 0, 2, byte(n / 50)})}
	}
	return w
}

func crowdsPolicy(n int, port uint16) directory.Change {
	w := crowdsWorkload(n)
	return directory.Change{Put: directory.Entries{Policies: []*structs.NetworkPolicy{{
		Namespace: w.Namespace, Name: w.Job, Job: w.Job, Ingress: []structs.NetworkRule{{Job: fmt.Sprint("job", n-1), Ports: []uint16{port}}},
	}}}}
}

func newCrowd(t testing.TB, jobs int) crowd {
	c := crowd{New(Config{Device: "berth", Log: hclog.NewNullLogger()}), directory.New()}
	whole := directory.Change{Complete: true, Settings: &directory.Settings{Segmented: true}}
	for n := range jobs {
		whole.Put.Workloads = append(whole.Put.Workloads, crowdsWorkload(n))
		whole.Put.Policies = append(whole.Put.Policies, crowdsPolicy(n, 80).Put.Policies...)
	}
	c.apply(t, whole)
	return c
}

func (c crowd) apply(t testing.TB, change directory.Change) {
	must.NoError(t, c.Enforce(crowdsNode, c.all.Apply(&change)))
}

func (c crowd) size() int { return len(c.elements.holders) + len(c.enforcer.shared.holders) }

func TestPolicyCostsFewElementsForEachJob(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	const jobs = 1000
	c := newCrowd(t, jobs)
	must.Less(t, 4*jobs, c.size())
	const handles = "nft -a -t list table inet berth-berth"
	rules, before := sh(t, handles), c.size()
	c.apply(t, directory.Change{Put: directory.Entries{Workloads: []*directory.Workload{crowdsWorkload(jobs)}}})
	c.apply(t, crowdsPolicy(jobs, 80))
	must.Less(t, before+8, c.size())
	must.Eq(t, rules, sh(t, handles))
	must.True(t, c.intact())

	c.apply(t, directory.Change{Complete: true, Settings: &directory.Settings{}})
	e := c.enforcer
	must.Eq(t, len(portedProtocols), c.size())
	must.Zero(t, len(e.workloads)+len(e.uses)+len(e.bindings)+len(e.kinds)+len(e.kindsIn)+len(e.policies.sets)+len(e.locals)+len(e.nodes))
}

// enterHost moves the benchmark's goroutine, for good, into a network namespace of its own.
func enterHost(b *testing.B) {
	testenv.Root(b)
	runtime.LockOSThread()
	host, err := netns.New()
	must.NoError(b, err)
	b.Cleanup(func() { host.Close() })
}

// reportCPU adds the processor time since its call, which other work on the machine disturbs less than the clock's.
func reportCPU(b *testing.B) (done func()) {
	used := func() int64 {
		var now unix.Timespec
		must.NoError(b, unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &now))
		return now.Nano()
	}
	runtime.GC()
	before := used()
	return func() { b.ReportMetric(float64(used()-before)/float64(b.N), "cpu-ns/op") }
}

// BenchmarkPolicyChange puts one change in force, in clusters of two sizes.
func BenchmarkPolicyChange(b *testing.B) {
	for _, jobs := range []int{100, 10000} {
		replica := crowdsWorkload(jobs)
		replica.Identity = crowdsWorkload(jobs - 1).Identity
		for name, changes := range map[string][2]directory.Change{
			"replica": {
				{Put: directory.Entries{Workloads: []*directory.Workload{replica}}},
				{Removed: directory.Removals{Workloads: []string{replica.AllocID}}},
			},
			"policy": {crowdsPolicy(1, 81), crowdsPolicy(1, 80)},
		} {
			b.Run(fmt.Sprint(name, "/jobs=", jobs), func(b *testing.B) {
				enterHost(b)
				c := newCrowd(b, jobs)
				defer c.table.close()
				defer reportCPU(b)()
				for i := 0; b.Loop(); i++ {
					c.apply(b, changes[i%2])
				}
			})
		}
	}
}

// BenchmarkPolicyTraffic calls from one allocation to another on one bridge. With no jobs, the cluster is not segmented.
func BenchmarkPolicyTraffic(b *testing.B) {
	for _, jobs := range []int{0, 100, 10000} {
		b.Run(fmt.Sprint("connect/jobs=", jobs), func(b *testing.B) {
			withCallers(b, jobs, func(dial func() net.Conn) {
				for b.Loop() {
					conn := dial()
					_ = conn.(*net.TCPConn).SetLinger(0) // Otherwise the ports run out.
					conn.Close()
				}
			})
		})
		b.Run(fmt.Sprint("stream/jobs=", jobs), func(b *testing.B) {
			withCallers(b, jobs, func(dial func() net.Conn) {
				conn, block := dial(), make([]byte, 1<<20)
				defer conn.Close()
				b.SetBytes(int64(len(block)))
				for b.Loop() {
					_, err := conn.Write(block)
					must.NoError(b, err)
				}
			})
		})
	}
}

// withCallers runs measure in the namespace of job0, from which dial calls job1.
func withCallers(b *testing.B, jobs int, measure func(dial func() net.Conn)) {
	enterHost(b)
	run := func(script string) {
		output, err := exec.Command("sh", "-ec", script).CombinedOutput()
		must.NoError(b, err, must.Sprint(string(output)))
	}
	run("sysctl -qew net.ipv4.ip_forward=1 net.bridge.bridge-nf-call-iptables=0; " +
		"ip link add berth address 02:00:00:00:00:01 up type bridge; ip addr add 10.96.0.1/24 dev berth")
	c := crowd{Firewall: New(Config{Device: "berth", Log: hclog.NewNullLogger()})}
	if jobs > 0 {
		c = newCrowd(b, jobs)
	}
	defer c.table.close()
	defer c.enforcer.guard.table.close()
	var namespaces [2]string
	for n := range namespaces {
		namespaces[n] = filepath.Join(b.TempDir(), "netns")
		address, port := crowdsWorkload(n).Addresses[0].Addr, fmt.Sprint("veth", n)
		run(fmt.Sprintf(`touch %s; unshare --net=%[1]s true; ip link add %s master berth up type veth peer eth0 netns %[1]s
			nsenter --net=%[1]s sh -ec 'ip link set eth0 up; ip addr add %[3]s/24 dev eth0'`, namespaces[n], port, address))
		defer run("umount " + namespaces[n])
		must.NoError(b, c.Attach(Owner{fmt.Sprint(n), "eth0"}, Link{Port: port, Addresses: []netip.Addr{address}}))
	}
	const server = "10.96.0.3:80"
	var listener net.Listener
	must.NoError(b, sandbox.InNetwork(namespaces[1], func() (err error) {
		listener, err = net.Listen("tcp", server)
		return err
	}))
	defer listener.Close()
	go func() {
		block := make([]byte, 1<<20)
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			for err == nil {
				_, err = conn.Read(block)
			}
			conn.Close()
		}
	}()
	caller, err := netns.GetFromPath(namespaces[0])
	must.NoError(b, err)
	defer caller.Close()
	must.NoError(b, netns.Set(caller))
	defer reportCPU(b)()
	measure(func() net.Conn {
		conn, err := net.Dial("tcp", server)
		must.NoError(b, err)
		return conn
	})
}
