package overlay

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"
	"github.com/shoenig/test/wait"
	"github.com/vishvananda/netns"

	"github.com/berth-scheduler/berth/client/internal/network/wireguard"
	"github.com/berth-scheduler/berth/fingerprint"
	"github.com/berth-scheduler/berth/internal/testenv"
	"github.com/berth-scheduler/berth/internal/transport/rpc"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const echoPort = 7000

// peerCount is a variable of the environment, since flags do not reach an isolated test.
var peerCount, _ = strconv.Atoi(cmp.Or(os.Getenv("BERTH_TEST_PEERS"), "100"))

// member is a node in a namespace of its own.
type member struct {
	*node
	number int
	joined uint64
}

// pair is two members on one link, for which the test plays the servers.
type pair struct {
	t       *testing.T
	a, b    *member
	tunnels structs.Tunnels
}

// newPair takes the pattern of the members' addresses, and that of their routes to all else.
func newPair(t *testing.T, address, route string) *pair {
	testenv.Program(t, "nft")
	home := newNode(t)
	home.sh("ip netns add node1; ip netns add node2; ip link add wire netns node1 type veth peer name wire netns node2")
	p := &pair{t: t}
	for i, m := range []**member{&p.a, &p.b} {
		n := &node{t: t, id: fmt.Sprint("node", i+1), settings: fingerprint.Config{StateDir: t.TempDir(), CNIPath: home.settings.CNIPath}}
		own := fmt.Sprintf(address, i+1)
		n.endpoint, _, _ = strings.Cut(own, "/")
		*m = &member{node: n, number: i + 1, joined: 1}
		(*m).in(func() {
			n.sh(`sysctl -qw net.ipv6.conf.wire.accept_dad=0 net.ipv4.conf.all.rp_filter=1; ip link set lo up; ip link set wire up`)
			n.sh("ip address add " + own + " dev wire; " + fmt.Sprintf(route, 2-i))
			n.open()
			conn, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv6unspecified, Port: echoPort})
			must.NoError(t, err)
			t.Cleanup(func() { conn.Close() })
			go echo(conn)
		})
		t.Cleanup(func() { (*m).in(func() { n.tell(&rpc.Topology{}) }) })
	}
	return p
}

func pairOverIPv4(t *testing.T) *pair {
	return newPair(t, "192.0.2.%d/24", "ip route add default via 192.0.2.%d; ip -6 route add default dev wire")
}

func echo(conn *net.UDPConn) {
	buffer := make([]byte, 2000)
	for n, from, err := conn.ReadFromUDP(buffer); err == nil; n, from, err = conn.ReadFromUDP(buffer) {
		_, _ = conn.WriteToUDP(buffer[:n], from) // The caller tells.
	}
}

func (m *member) in(f func()) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	home, err := netns.Get()
	must.NoError(m.t, err)
	defer home.Close()
	own, err := netns.GetFromName(m.id)
	must.NoError(m.t, err)
	defer own.Close()
	must.NoError(m.t, netns.Set(own))
	defer func() { must.NoError(m.t, netns.Set(home)) }()
	f()
}

func (m *member) run(script string) (output string) {
	m.in(func() { output = m.sh(script) })
	return output
}

// call sends one packet to each of the other's addresses, and waits for the answers.
func (m *member) call(other *member, patience time.Duration) (failures error) {
	for _, block := range blocks(other.number) {
		m.in(func() {
			conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(netip.AddrPortFrom(gatewayOf(block), echoPort)))
			if err == nil {
				defer conn.Close()
				_, err = conn.Write(make([]byte, 1000))
			}
			if err == nil {
				_ = conn.SetDeadline(time.Now().Add(patience))
				_, err = conn.Read(make([]byte, 1000))
			}
			failures = errors.Join(failures, err)
		})
	}
	return failures
}

// talk loses no packet.
func (p *pair) talk() {
	p.t.Helper()
	must.NoError(p.t, p.a.call(p.b, time.Minute))
	must.NoError(p.t, p.b.call(p.a, time.Minute))
}

// hear gives a member the topology with the others' latest keys, and has it make a pass.
func (p *pair) hear(m *member, others ...*member) {
	topology := update(blocks(m.number))
	topology.Tunnels, topology.Joined, topology.Reported.Ends = new(p.tunnels), m.joined, m.ends()
	for _, other := range others {
		r := route(other.number, other.endpoint)
		r.Ends = other.ends()
		topology.Routes = append(topology.Routes, r)
	}
	m.in(func() { m.tell(topology) })
}

// begin stores other tunnels, of which nobody has heard.
func (p *pair) begin(generations ...structs.Generation) {
	p.tunnels = structs.Tunnels{Generations: generations, Change: p.tunnels.Change + 1}
}

// settle goes on until both report that all traffic is in the target.
func (p *pair) settle() {
	p.t.Helper()
	p.hear(p.a, p.b)
	p.await(func() error {
		p.hear(p.b, p.a)
		p.hear(p.a, p.b)
		for _, m := range []*member{p.a, p.b} {
			if r := m.reporter.wanted; m.problem != "" || r.Change != p.tunnels.Change || len(r.Unmoved) > 0 {
				return fmt.Errorf("%s has the problem %q, and reports %+v", m.id, m.problem, r)
			}
		}
		return nil
	})
}

func (p *pair) retire() {
	p.tunnels.Generations = []structs.Generation{p.tunnels.Target()}
	p.settle()
}

func (p *pair) await(condition func() error) {
	p.t.Helper()
	must.Wait(p.t, wait.InitialSuccess(wait.ErrorFunc(condition), wait.Timeout(time.Minute), wait.Gap(10*time.Millisecond)))
}

func (m *member) routesThrough(device string) {
	m.t.Helper()
	must.Eq(m.t, 2, strings.Count(m.run("ip route show proto 98; ip -6 route show proto 98"), "dev "+device+" "))
}

func TestTrafficMovesOnlyToATunnelThatWorks(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	p := pairOverIPv4(t)
	a, b := p.a, p.b
	p.begin(structs.GenerationVXLAN)
	p.settle()
	p.talk()

	// One has not heard, and then its port is closed.
	p.begin(structs.GenerationVXLAN, 1)
	p.hear(a, b)
	a.routesThrough("berth.vx")
	p.talk()
	a.run(`nft 'table inet between { chain out { type filter hook output priority 0; udp dport 4649 drop; }; }'`)
	p.hear(b, a)
	b.reporter.listAt = time.Time{}
	p.hear(b, a)
	must.Eq(t, []string{"node1"}, b.reporter.wanted.Unmoved)
	b.routesThrough("berth.vx")
	p.talk()

	// The other's agent is down, so answers take another tunnel than questions.
	a.run("nft delete table inet between")
	p.await(func() error {
		p.hear(a, b)
		if !strings.Contains(a.run("ip route"), "berth.w0") {
			return errors.New("the route has not moved")
		}
		return nil
	})
	b.routesThrough("berth.vx")
	p.talk()
	b.in(func() { b.open() })
	p.settle()
	p.retire()
	must.StrNotContains(t, a.run("ip link; ss -uln"), "4789")
	must.StrNotContains(t, a.run("ip link"), "berth.vx")
	p.talk()

	for _, next := range []structs.Generation{2, 3, structs.GenerationVXLAN} {
		old := a.keys.Keys[0].Private
		p.begin(p.tunnels.Target(), next)
		p.settle()
		p.talk()
		p.retire()
		p.talk()
		saved, err := os.ReadFile(a.keyStore.File(keysName))
		must.NoError(t, err)
		text, _ := old.MarshalText()
		must.StrNotContains(t, string(saved), string(text))
	}
	a.routesThrough("berth.vx")
	must.StrNotContains(t, a.run("ip link"), "berth.w")
}

func TestEncryptedTunnelIsRepairedAndNothingLeaksMeanwhile(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	p := newPair(t, "2001:db8::%d/64", "ip -6 route add default via 2001:db8::%d; ip route add default dev wire")
	a, b := p.a, p.b
	p.begin(1)
	p.settle()
	p.talk()
	must.StrContains(t, a.run("ip link show berth.w0"), "mtu 1420")
	file, err := os.Stat(a.keyStore.File(keysName))
	must.NoError(t, err)
	must.Eq(t, 0o600, file.Mode())

	damages := []string{"ip link del berth.w0", "ip link set berth.w0 down", "ip route flush proto 98; ip -6 route flush proto 98"}
	if a.userspace {
		pid := filepath.Join(a.settings.StateDir, "wireguard", "berth.w0", "pid")
		damages = append(damages, fmt.Sprintf("kill -9 $(cat %s); flock %[1]s true", pid))
	}
	a.run(`nft 'table inet watch { counter clear {}; chain out { type filter hook postrouting priority 200;
		oifname "wire" udp dport 7000 counter name clear; }; }'`)
	for _, damage := range damages {
		a.run(damage)
		must.Error(t, a.call(b, time.Millisecond), must.Sprint(damage))
		must.StrContains(t, a.run("nft list counter inet watch clear"), "packets 0 ", must.Sprint(damage))
		// The other node has a session that is no more, and would keep to it for 15 seconds. A node
		// ignores a handshake that follows the last within 20 ms, which only a test brings about.
		time.Sleep(50 * time.Millisecond)
		a.in(func() { a.open() })
		must.Eq(t, "", a.problem, must.Sprint(damage))
		must.Wait(t, wait.InitialSuccess(wait.ErrorFunc(func() error { return b.call(a, 50*time.Millisecond) }),
			wait.Timeout(14*time.Second), wait.Gap(time.Millisecond)), must.Sprint(damage))
		p.talk()
	}
}

func TestKeyOfAPurgedNodeStopsWorking(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	p := pairOverIPv4(t)
	a, b := p.a, p.b
	p.begin(1)
	p.hear(a)
	must.StrContains(t, a.problem, "yet to get this node's WireGuard key")
	p.settle()
	p.talk()

	// An address of another's block is not delivered, although the node has a key.
	send := func(from string) {
		b.run("ip address replace " + from + " dev lo")
		b.in(func() {
			conn, err := net.DialUDP("udp", &net.UDPAddr{IP: net.ParseIP(from)}, &net.UDPAddr{IP: net.ParseIP("10.96.1.1"), Port: 9})
			must.NoError(t, err)
			defer conn.Close()
			_, err = conn.Write([]byte("hello"))
			must.NoError(t, err)
		})
	}
	a.run(`nft 'table inet watch { counter got {}; chain in { type filter hook prerouting priority 0; udp dport 9 counter name got; }; }'`)
	send("10.96.3.7")
	send("10.96.2.7")
	p.talk()
	must.StrContains(t, a.run("nft list counter inet watch got"), "packets 1 ")

	purged := update(blocks(1))
	purged.Tunnels, purged.Joined, purged.Reported.Ends = new(p.tunnels), a.joined, a.ends()
	a.in(func() {
		a.applyUpdate(purged)
		must.True(t, a.applyPeers())
	})
	must.Eq(t, "", a.run("ip route show proto 98"))
	send("10.96.2.7")

	old := b.ends()
	b.joined++
	p.settle()
	p.talk()
	must.False(t, old.Equal(b.ends()))
	must.StrContains(t, a.run("nft list counter inet watch got"), "packets 1 ")
}

// A join reads nothing from the host and leaves the other peers alone, so it costs the same with 5,000 as with one.
func TestChangeOfOnePeerTouchesOnlyThat(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	numbered := func(i int) rpc.Route {
		key, err := wireguard.NewPrivateKey()
		must.NoError(t, err)
		return rpc.Route{
			NodeID: fmt.Sprint("node", i), CIDRs: prefixes(fmt.Sprintf("10.%d.%d.0/24", 64+i/256, i%256)),
			Endpoint: netip.AddrFrom4([4]byte{198, 18, byte(i / 256), byte(i)}),
			Ends:     structs.TunnelEnds{Keys: []structs.TunnelKey{{Generation: 1, Public: key.Public()}}},
		}
	}
	n := newNode(t).open()
	t.Cleanup(func() { n.tell(&rpc.Topology{}) })
	topology := update(numbered(0).CIDRs)
	topology.Network.CIDRs = prefixes("10.64.0.0/10")
	topology.Tunnels = &structs.Tunnels{Generations: []structs.Generation{1}, Change: 1}
	for i := range peerCount {
		topology.Routes = append(topology.Routes, numbered(2+i))
	}
	timed := func(what string, f func()) {
		start := time.Now()
		f()
		t.Log(what, time.Since(start))
	}
	timed("first pass", func() { n.tell(topology) })
	timed("idle pass", func() { n.pass() })

	n.sh("ip route del 10.64.2.0/24")
	topology.Complete, topology.Routes = false, []rpc.Route{numbered(1)}
	timed("join", func() {
		n.applyUpdate(topology)
		must.True(t, n.applyPeers())
	})
	must.StrContains(t, n.sh("ip route"), "10.64.1.0/24 dev berth.w0")
	must.StrNotContains(t, n.sh("ip route"), "10.64.2.0/24")
	n.pass()
	must.Eq(t, peerCount+1, strings.Count(n.sh("ip route"), "dev berth.w0"))
}
