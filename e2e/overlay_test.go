package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"
	"github.com/vishvananda/netns"
)

const (
	echoPort = 7000

	dualStack = `server { cluster_network { cidrs = ["10.96.0.0/16", "fd00:96::/56"] } }`
	overVXLAN = `server { cluster_network { backend = "vxlan" } }`
	onBridge  = `network { mode = "bridge" }
		constraint { distinct_hosts = true }`
)

// station is a network namespace that echoes, and from which the test calls others.
type station struct {
	*host
	namespace string
	addresses []string
}

// stationOf opens a station in an allocation.
func (a *agent) stationOf(alloc *api.Allocation) *station {
	s := newStation(a.t, a.path("data", "client", "network", "allocs", alloc.ID, "netns"))
	for _, address := range []string{alloc.NetworkStatus.Address, alloc.NetworkStatus.AddressIPv6} {
		if address != "" {
			s.addresses = append(s.addresses, address)
		}
	}
	must.SliceNotEmpty(a.t, s.addresses)
	return s
}

// newStation answers each datagram with the sender's address, padded to the same size.
func newStation(t *testing.T, namespace string) *station {
	s := &station{host: &host{t: t, wrapper: []string{"nsenter", "--net=" + namespace}}, namespace: namespace}
	var conn *net.UDPConn
	must.NoError(t, s.inside(func() (err error) {
		conn, err = net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv6unspecified, Port: echoPort})
		return err
	}))
	t.Cleanup(func() { conn.Close() })
	go func() {
		buffer := make([]byte, 1<<16)
		for n, from, err := conn.ReadFromUDPAddrPort(buffer); err == nil; n, from, err = conn.ReadFromUDPAddrPort(buffer) {
			_, _ = conn.WriteToUDPAddrPort(fmt.Appendf(nil, "%-*s", n, from.Addr().Unmap()), from) // The caller tries again.
		}
	}()
	return s
}

// inside calls f in the station's namespace. Sockets stay where they were made.
func (s *station) inside(f func() error) error {
	runtime.LockOSThread()
	home, err := netns.Get()
	must.NoError(s.t, err)
	defer home.Close()
	namespace, err := netns.GetFromPath(s.namespace)
	must.NoError(s.t, err)
	defer namespace.Close()
	must.NoError(s.t, netns.Set(namespace))
	err = f()
	must.NoError(s.t, netns.Set(home))
	runtime.UnlockOSThread()
	return err
}

// seenAs waits until a packet of the given size has gone to a station and back,
// and returns the address from which it seemed to come.
func (s *station) seenAs(address string, size int) (source string) {
	s.t.Helper()
	to, headers := netip.AddrPortFrom(netip.MustParseAddr(address), echoPort), 20+8
	if to.Addr().Is6() {
		headers = 40 + 8
	}
	eventually(s.t, func() error {
		var conn *net.UDPConn
		if err := s.inside(func() (err error) { conn, err = net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(to)); return err }); err != nil {
			return err
		}
		defer conn.Close()
		packet := make([]byte, size-headers)
		_, err := conn.Write(packet)
		err = errors.Join(err, conn.SetDeadline(time.Now().Add(300*time.Millisecond)))
		if err == nil {
			_, err = conn.Read(packet)
		}
		source = string(bytes.TrimSpace(packet))
		return err
	})
	return source
}

// talk has each station send every other a packet that fills its interface, in every family.
func talk(mtu int, stations ...*station) {
	for _, from := range stations {
		from.t.Helper()
		must.StrContains(from.t, from.succeed("ip", "link", "show", "eth0"), fmt.Sprintf(" mtu %d ", mtu))
		for _, to := range stations {
			for i, address := range to.addresses {
				must.Eq(from.t, from.addresses[i], from.seenAs(address, mtu))
			}
		}
		from.mustNotFragment()
	}
}

func (h *host) mustNotFragment() {
	h.t.Helper()
	must.StrNotContains(h.t, h.succeed("nstat", "-as", "IpFragCreates", "Ip6FragCreates"), "Frag")
}

// stations opens one in each of the job's allocations, in the order of the clients.
func (c *cluster) stations(id string, count int, open map[string]*station) (all []*station) {
	allocs := c.servers[0].await(id, "running", count)
	for _, client := range c.clients {
		for _, alloc := range allocs {
			if c.clientOf(alloc) != client {
				continue
			}
			if open[alloc.ID] == nil {
				open[alloc.ID] = client.stationOf(alloc)
			}
			all = append(all, open[alloc.ID])
		}
	}
	return all
}

func TestAllocationsTalkAcrossNodes(t *testing.T) {
	if !isolated(t) {
		return
	}
	c := newCluster(t, 1, 2)
	server, first, second := c.servers[0], c.clients[0], c.clients[1]
	server.configure("network", dualStack)
	for _, client := range c.clients {
		client.succeed("sh", "-ec", "iptables -P FORWARD DROP; ip6tables -P FORWARD DROP")
	}
	c.start()
	server.submit(job{name: "mesh", count: 3, group: onBridge})
	open := map[string]*station{}
	stations := c.stations("mesh", 2, open)
	must.SliceLen(t, 2, stations[0].addresses)
	talk(1440, stations...)

	newStation(t, "/proc/thread-self/ns/net")
	must.Eq(t, first.address, stations[0].seenAs(labAddress, 100))
	must.Eq(t, first.address6, stations[0].seenAs(labAddress6, 100))
	onHost := newStation(t, "/run/netns/host2")
	for _, address := range stations[1].addresses {
		must.StrHasSuffix(t, "1", onHost.seenAs(address, 1440), must.Sprint("the host speaks as its bridge"))
	}

	second.succeed("sh", "-ec", "ip link del berth.w0")
	talk(1440, stations...)

	// A node needs no server to come back.
	server.kill()
	second.kill()
	second.succeed("ip", "link", "del", "berth.w0")
	second.launch()
	talk(1440, stations...)

	c.addClient()
	c.start()
	talk(1440, c.stations("mesh", 3, open)...)
	for _, client := range c.clients {
		client.mustNotFragment()
	}
}

func TestTunnelOverIPv6(t *testing.T) {
	if !isolated(t) {
		return
	}
	c := newCluster(t, 1, 2)
	c.servers[0].configure("network", dualStack)
	c.configure("family", `client { preferred_address_family = "ipv6" }`)
	c.start()
	c.servers[0].submit(job{name: "mesh", count: 2, group: onBridge})
	talk(1420, c.stations("mesh", 2, map[string]*station{})...)
	c.clients[0].mustNotFragment()
}

func TestOperatorRoutesAnIPv6OnlyClusterNetwork(t *testing.T) {
	if !isolated(t) {
		return
	}
	c := newCluster(t, 1, 2)
	c.servers[0].configure("network", `server { cluster_network {
	  cidrs   = ["fd00:96::/56"]
	  backend = "none"
	} }`)
	c.start()
	c.servers[0].submit(job{name: "mesh", count: 2, group: onBridge})
	stations := c.stations("mesh", 2, map[string]*station{})
	for i, client := range c.clients {
		must.StrNotContains(t, client.succeed("ip", "link"), "berth.")
		block := netip.PrefixFrom(netip.MustParseAddr(stations[1-i].addresses[0]), 64).Masked()
		client.succeed("ip", "route", "add", block.String(), "via", c.clients[1-i].address6)
	}
	talk(1500, stations...)
}

func TestNodeWaitsForTheBlockOfAPurgedOne(t *testing.T) {
	if !isolated(t) {
		return
	}
	c := newCluster(t, 1, 2)
	server, stayer, leaver := c.servers[0], c.clients[0], c.clients[1]
	server.configure("network", `server { cluster_network { cidrs = ["10.96.0.0/23"] } }`)
	server.configure("backend", overVXLAN)
	c.start()
	leaverID := leaver.nodeID()
	eventuallyShows(t, "dst "+leaver.address, func() string { return stayer.succeed("bridge", "fdb") })
	leaver.kill()
	_, err := server.api.Nodes().ToggleEligibility(leaverID, false, nil)
	must.NoError(t, err)

	late := c.addClient().start()
	c.clients = []*agent{stayer, late}
	server.submit(job{name: "mesh", count: 2, group: onBridge})
	server.await("mesh", "running", 1)
	server.shows("CIDRNotAvailable", "job", "explain", "mesh")
	server.shows("CIDRNotAvailable", "node", "status", late.nodeID())

	_, _, err = server.api.Nodes().Purge(leaverID, nil)
	must.NoError(t, err)
	talk(1450, c.stations("mesh", 2, map[string]*station{})...)
	must.StrNotContains(t, stayer.succeed("bridge", "fdb"), "dst "+leaver.address)
}

func TestClusterNetworkTurnedOnLaterHarmsNothing(t *testing.T) {
	if !isolated(t) {
		return
	}
	a := lastingAgent(t)
	a.submit(job{name: "old", script: serveWeb("Hello"), group: `network {
	  mode = "bridge"
	  port "http" {}
	}`})
	address := hostPort(a.await("old", "running", 1)[0])
	answers(t, address, "172.26.64.2")

	a.kill()
	a.configure("network", dualStack)
	a.start()
	a.shows("still use the bridge's old subnet", "node", "status", "-self")
	a.submit(job{name: "new", group: onNetwork("bridge")})
	a.shows("still use the bridge's old subnet", "job", "explain", "new")
	answers(t, address, "172.26.64.2")

	a.stop("old")
	must.StrHasPrefix(t, "10.96.", a.await("new", "running", 1)[0].NetworkStatus.Address)
}

func TestDevAgentLeavesTheHostAloneUntilAJobNeedsIt(t *testing.T) {
	if !isolated(t) {
		return
	}
	const file = "/proc/sys/net/netfilter/nf_conntrack_tcp_timeout_established"
	a := newAgent(localhost(t), "-dev")
	a.succeed("sh", "-ec", "iptables -A OUTPUT -m conntrack --ctstate NEW; echo 1000 >"+file)
	a.configure("network", dualStack+"\nclient { conntrack { max = 0 } }")
	a.start()
	timeout := func() string { return strings.TrimSpace(a.succeed("cat", file)) }
	a.submit(job{name: "plain"})
	nodeID := a.await("plain", "running", 1)[0].NodeID
	a.shows("10.96.", "node", "status", "-self")
	must.Eq(t, "1000", timeout())
	must.StrNotContains(t, a.succeed("ip", "link"), "berth")

	a.submit(job{name: "bridged", group: onNetwork("bridge")})
	a.await("bridged", "running", 1)
	must.Eq(t, "86400", timeout())
	a.succeed("ip", "link", "show", "berth.w0")
	eventuallyShows(t, "86400", func() string {
		node, _, err := a.api.Nodes().Info(nodeID, nil)
		must.NoError(t, err)
		return node.Attributes["conntrack.tcp_established_timeout"]
	})
	a.succeed("sh", "-ec", "echo 1000 >"+file)
	eventuallyShows(t, "86400", timeout)
	answers(t, "127.0.0.1:4646/v1/metrics?format=prometheus", "berth_client_conntrack_entries")
}
