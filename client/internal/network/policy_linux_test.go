package network

import (
	"fmt"
	"io"
	"net"
	"net/netip"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"
	"github.com/shoenig/test/wait"
	"golang.org/x/sys/unix"

	"github.com/berth-scheduler/berth/client/internal/network/firewall"
	"github.com/berth-scheduler/berth/internal/resource/directory"
	"github.com/berth-scheduler/berth/internal/testenv"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// trio is a db that admits only api, on port 80, and a stranger beside them.
type trio struct {
	*lab
	db, api, stranger *party
}

var onlyAPI = &structs.NetworkPolicy{
	Namespace: "a", Name: "db", Job: "db", Ingress: []structs.NetworkRule{{Job: "api", Ports: []uint16{80}}},
}

// withTrio runs a test on the bridge, which the host's tables guard, and on a macvlan, which has a table in its namespace.
func withTrio(t *testing.T, test func(*testing.T, trio)) {
	for name, mode := range map[string]string{"bridge": "bridge", "macvlan": "cni/lan"} {
		t.Run(name, func(t *testing.T) {
			if !testenv.Isolate(t) {
				return
			}
			l := newLab(t)
			l.sh("sysctl -qew net.bridge.bridge-nf-call-iptables=0 net.bridge.bridge-nf-call-ip6tables=0")
			test(t, trio{l, l.allocate("db", mode, 0), l.allocate("api", mode, 0), l.allocate("stranger", mode, 0)})
		})
	}
}

func (c trio) close() {
	c.segment("a", c.db, c.api, c.stranger)
	c.setPolicy(onlyAPI)
}

// usual has an allowed call, so that a try waits until the forbidden ones would have arrived too.
func (c trio) usual() []*attempt {
	return slices.Concat(c.api.callsAll(c.db, 80, true), c.api.callsAll(c.db, 81, false), c.stranger.callsAll(c.db, 80, false))
}

func (l *lab) in(p *party, script string) string {
	l.t.Helper()
	return l.sh("nsenter --net=" + p.namespace + " sh -ec '" + script + "'")
}

func (l *lab) linkLocalOf(p *party) netip.Addr {
	found := regexp.MustCompile(`fe80:[0-9a-f:]+`).FindString(l.in(p, "ip -6 addr show eth0"))
	l.in(p, "ip addr del "+found+"/64 dev eth0; ip addr add "+found+"/64 dev eth0 nodad")
	return netip.MustParseAddr(found)
}

// listenEverywhere hears datagrams to a port of any address, and to the group of all hosts.
func (l *lab) listenEverywhere(p *party, port int) {
	for _, network := range []string{"udp4", "udp6"} {
		must.NoError(l.t, inside(p.namespace, func() error {
			packets, err := net.ListenPacket(network, fmt.Sprint(":", port))
			if err == nil {
				l.t.Cleanup(func() { packets.Close() })
				go l.echo(packets)
			}
			return err
		}))
	}
}

func TestPolicyCannotBeDodged(t *testing.T) {
	withTrio(t, func(t *testing.T, c trio) {
		must.StrNotContains(t, c.sh("nft list ruleset")+c.in(c.db, "nft list ruleset"), "policy_")
		c.listenEverywhere(c.db, 90)
		linkLocal := &attempt{from: c.stranger, source: c.linkLocalOf(c.stranger), protocol: unix.IPPROTO_UDP}
		linkLocal.to = netip.AddrPortFrom(c.linkLocalOf(c.db), 90)
		dodges := []*attempt{linkLocal, c.stranger.calls(netip.MustParseAddrPort("224.0.0.1:90"), unix.IPPROTO_UDP, false)}
		for i, address := range c.db.addresses {
			forged := c.stranger.calls(netip.AddrPortFrom(address, 80), unix.IPPROTO_UDP, false)
			forged.source = c.api.addresses[i]
			dodges = append(dodges, forged)
		}
		c.mustArrive(dodges...)

		c.close()
		c.try(c.usual(), dodges)
		drops := c.Drops()
		must.Positive(t, drops[c.stranger.workload.AllocID].Out)
		must.Eq(t, 0, drops[c.api.workload.AllocID].In)

		// Another namespace's multicast does not arrive either, but its own does.
		c.apply(directory.Change{Removed: directory.Removals{Policies: []directory.PolicyKey{{Namespace: "a", Name: "db"}}}})
		c.mustArrive(dodges[1])
		c.segment("b", c.stranger)
		c.try(c.api.callsAll(c.db, 81, true), dodges)
	})
}

// mustArrive is for datagrams whose answers go elsewhere.
func (l *lab) mustArrive(attempts ...*attempt) {
	l.t.Helper()
	for _, a := range attempts {
		must.NoError(l.t, inside(a.from.namespace, a.open))
		l.lastNumber++
		a.number = l.lastNumber
		must.Wait(l.t, wait.InitialSuccess(wait.Timeout(labPatience), wait.Gap(5*time.Millisecond), wait.BoolFunc(func() bool {
			a.send()
			l.mu.Lock()
			defer l.mu.Unlock()
			return l.heard[a.number]
		})), must.Sprint(a))
		unix.Close(a.socket)
	}
}

// connect returns both ends of a TCP connection.
func (l *lab) connect(from, to *party, port uint16) (caller, callee net.Conn) {
	at := netip.AddrPortFrom(to.addresses[0], port).String()
	var listener net.Listener
	must.NoError(l.t, inside(to.namespace, func() (err error) {
		listener, err = net.Listen("tcp", at)
		return err
	}))
	defer listener.Close()
	must.NoError(l.t, inside(from.namespace, func() (err error) {
		caller, err = net.DialTimeout("tcp", at, labPatience)
		return err
	}))
	callee, err := listener.Accept()
	must.NoError(l.t, err)
	l.t.Cleanup(func() { caller.Close(); callee.Close() })
	return caller, callee
}

// The kernel has not tracked these connections, and takes the server, which speaks first, for their caller.
func TestNewPolicyEndsOnlyTheConnectionsThatItForbids(t *testing.T) {
	withTrio(t, func(t *testing.T, c trio) {
		allowed, toAllowed := c.connect(c.api, c.db, 95)
		forbidden, toForbidden := c.connect(c.stranger, c.db, 95)
		c.segment("a", c.db, c.api, c.stranger)
		rules := []structs.NetworkRule{{Job: "api", Ports: []uint16{95}}, {Job: "db"}}
		c.setPolicy(&structs.NetworkPolicy{Namespace: "a", Name: "all", Ingress: rules})
		for _, conn := range []net.Conn{toForbidden, forbidden, toAllowed, allowed} {
			_, err := conn.Write([]byte{1})
			must.NoError(t, err)
		}
		for _, conn := range []net.Conn{allowed, toAllowed} {
			must.NoError(t, conn.SetReadDeadline(time.Now().Add(labPatience)))
			_, err := io.ReadFull(conn, make([]byte, 1))
			must.NoError(t, err)
		}
		for _, conn := range []net.Conn{forbidden, toForbidden} {
			must.NoError(t, conn.SetReadDeadline(time.Now().Add(10*time.Millisecond)))
			n, _ := conn.Read(make([]byte, 1))
			must.Zero(t, n)
		}
	})
}

func TestReusedAddressInheritsNoConnection(t *testing.T) {
	withTrio(t, func(t *testing.T, c trio) {
		c.close()
		remote := c.remote("api", "10.96.2.2", "fd00:96:0:2::2")
		c.segment("a", remote)
		flow := remote.calls(netip.AddrPortFrom(c.db.addresses[0], 80), unix.IPPROTO_UDP, true)
		must.NoError(t, inside(outside, flow.open))
		defer unix.Close(flow.socket)
		c.tryOpen([]*attempt{flow})

		// The address's last holder is still listed.
		remote.name, remote.workload = "next", new(*remote.workload)
		remote.workload.AllocID = "next"
		c.segment("a", remote)
		control := c.api.calls(flow.to, unix.IPPROTO_UDP, true)
		must.NoError(t, inside(c.api.namespace, control.open))
		defer unix.Close(control.socket)
		flow.allowed = false
		c.tryOpen([]*attempt{flow, control})
		must.Eq(t, firewall.Drops{In: 1}, c.Drops()[c.db.workload.AllocID])
	})
}

func TestPolicySurvivesRestartsAndFlushes(t *testing.T) {
	withTrio(t, func(t *testing.T, c trio) {
		c.close()
		c.setPolicy(&structs.NetworkPolicy{
			Namespace: "a", Name: "out", Job: "db",
			Egress: []structs.NetworkRule{{CIDRs: parsePrefixes("10.0.0.0/8", "fd00::/8"), Ports: []uint16{80}}},
		})
		c.try(c.usual())
		before := c.Drops()[c.api.workload.AllocID]
		must.Positive(t, before.Out)

		// An operator who saves the ruleset must be able to load it.
		saved := filepath.Join(t.TempDir(), "saved")
		reload := "(echo flush ruleset; nft list ruleset) >" + saved + "; nft -f " + saved
		c.sh(reload)
		c.in(c.db, reload)

		layout := c.Layout()
		c.Manager = New(c.config, c.log)
		c.RestoreLayout(layout)
		must.NoError(t, c.ResumeFirewall())
		must.NoError(t, c.Enforce(thisNode, &directory.Update{Change: c.all.Whole(), All: c.all}))
		must.NoError(t, c.Guard(firewall.Peers{}))
		c.repair()
		c.try(c.usual())

		tables := func() string { return c.sh("nft list tables | sort") + c.in(c.db, "nft list tables") }
		whole := tables()
		c.sh("nft flush ruleset")
		c.in(c.db, "nft flush ruleset")
		must.Wait(t, wait.InitialSuccess(wait.Timeout(labPatience), wait.Gap(20*time.Millisecond), wait.BoolFunc(func() bool {
			return strings.Count(tables(), "berth") == strings.Count(whole, "berth")
		})))
		c.try(c.usual())
	})
}

func TestChecksAndLookUpsPassEveryPolicy(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	l := newLab(t)
	server, other := l.outsider("dns", "203.0.113.53", "2001:db8:9::53"), l.outsider("other", "203.0.113.1", "2001:db8:9::1")
	l.listen(server, 53)
	l.listen(other, 53)
	l.dns = &structs.DNSConfig{Servers: []string{"203.0.113.53", "2001:db8:9::53"}}
	bridged, direct := l.allocate("bridged", "bridge", 0), l.allocate("direct", "cni/lan", 0)
	l.segment("a", bridged, direct)
	l.setPolicy(&structs.NetworkPolicy{Namespace: "a", Name: "none", Ingress: []structs.NetworkRule{{}}, Egress: []structs.NetworkRule{{}}})
	host := &party{name: "host", addresses: hostAddresses}
	for _, p := range []*party{bridged, direct} {
		checks := host.callsAll(p, 80, true)
		for _, check := range checks {
			check.isCheck = true
		}
		l.try(checks, host.callsAll(p, 80, false), p.callsAll(server, 53, true), p.callsAll(server, 80, false), p.callsAll(other, 53, false))
	}
}

// A node that has yet to hear of a callee must not look as if it had judged the call, whatever its task does.
func TestNodeVouchesOnlyForCallsThatItHasJudged(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	l := newLab(t)
	api, gate := l.allocate("api", "bridge", 0), l.outsider("gate", "203.0.113.9", "2001:db8:9::9")
	l.sh(`ip netns exec outside nft 'table inet callee { chain input {
		type filter hook input priority 0; th dport 80 ip ttl <= 48 drop; th dport 80 ip6 hoplimit <= 48 drop; }; }'`)
	l.segment("a", api)
	l.setPolicy(onlyAPI)
	claims := api.callsAll(gate, 80, false)
	for _, claim := range claims {
		claim.hops = 255
	}
	l.try(claims, api.callsAll(gate, 80, false), api.callsAll(gate, 81, true))

	db := &directory.Workload{AllocID: "db", NodeID: otherNode, NodeAddresses: gate.addresses}
	for _, address := range gate.addresses {
		db.Mapped = append(db.Mapped, directory.Mapping{Host: netip.AddrPortFrom(address, 80), To: 80})
	}
	l.segment("a", &party{name: "db", workload: db})
	l.sh(`ip netns exec outside nft 'table inet callee { chain input {
		th dport 80 ip ttl <= 128 drop; th dport 80 ip6 hoplimit <= 128 drop; }; }'`)
	l.try(api.callsAll(gate, 80, true))
}

// The directory may drop an allocation that still runs, or be older than it after a restart.
func TestAllocationThatTheDirectoryLacksIsClosed(t *testing.T) {
	withTrio(t, func(t *testing.T, c trio) {
		c.close()
		c.apply(directory.Change{Removed: directory.Removals{Workloads: []string{c.db.workload.AllocID}}})
		c.try(c.api.callsAll(c.stranger, 80, true), c.stranger.callsAll(c.db, 80, false), c.db.callsAll(c.stranger, 80, false))
		c.segment("a", c.db)
		c.try(c.usual())
	})
}

// The host's NAT gives a caller on the bridge the host's address, and an outdated table there does not know the callee.
func TestAllocationDoesNotPassAsItsHost(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	l := newLab(t)
	db, stranger := l.allocate("db", "cni/link", 0), l.allocate("stranger", "bridge", 0)
	l.segment("a", db, stranger)
	everywhere := []structs.NetworkRule{{CIDRs: parsePrefixes("0.0.0.0/0", "::/0")}}
	l.setPolicy(&structs.NetworkPolicy{Namespace: "a", Name: "db", Job: "db", Ingress: everywhere})
	host := &party{name: "host", addresses: hostAddresses}
	for _, forgotten := range []*party{db, stranger} {
		for i, address := range forgotten.addresses {
			for _, set := range []string{"local", "classes", "groups"} {
				l.sh(fmt.Sprintf("nft delete element inet berth-berth %s_v%d { %s }", set, 4+2*i, address))
			}
		}
		if forgotten == db {
			l.sh("nft flush set inet berth-berth limited_in_v4; nft flush set inet berth-berth limited_in_v6")
		}
		claims := stranger.callsAll(db, 80, false)
		for _, claim := range claims {
			claim.hops = 255
		}
		l.try(stranger.callsAll(db, 80, false), claims, host.callsAll(db, 80, true))
	}
}

func TestThisKernelCanEnforcePolicy(t *testing.T) {
	if testenv.Isolate(t) {
		must.NoError(t, TryPolicy())
	}
}
