package overlay

import (
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"
	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/client/internal/network"
	"github.com/berth-scheduler/berth/fingerprint"
	"github.com/berth-scheduler/berth/internal/base/uuid"
	"github.com/berth-scheduler/berth/internal/resource/cni"
	"github.com/berth-scheduler/berth/internal/testenv"
	"github.com/berth-scheduler/berth/internal/transport/rpc"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

var prefixes = cni.ParseSubnets

// node is an isolated test's machine, with the address 192.0.2.1.
type node struct {
	*Overlay
	t            *testing.T
	settings     fingerprint.Config
	id, endpoint string
	deferred     bool
	bridge       *network.Manager

	subnets, problem string
}

func newNode(t *testing.T) *node {
	testenv.Program(t, "ip")
	testenv.Program(t, "bridge")
	testenv.Program(t, "iptables")
	n := &node{t: t, id: "self", endpoint: "192.0.2.1", settings: fingerprint.Config{StateDir: t.TempDir(), CNIPath: testenv.CNIPlugins(t)}}
	n.sh(`ip link add uplink up type bridge; ip addr add 192.0.2.1/24 dev uplink; ip addr add 2001:db8::1/64 dev uplink nodad`)
	return n
}

// open starts the client, or starts it again.
func (n *node) open() *node {
	log := hclog.New(&hclog.LoggerOptions{Output: n.t.Output()})
	n.bridge = network.New(n.settings, log)
	var err error
	n.Overlay, err = Open(Config{
		Settings: n.settings, Bridge: n.bridge, Deferred: n.deferred, Log: log,
		Node: func() *structs.Node {
			address := structs.HostAddress{Alias: structs.DefaultHostNetwork, Address: netip.MustParseAddr(n.endpoint)}
			return &structs.Node{ID: n.id, NodeResources: structs.NodeResources{NodeNetworks: []structs.HostInterface{{Addresses: []structs.HostAddress{address}}}}}
		},
		Report: func(subnets []netip.Prefix, problem string) {
			n.subnets = fmt.Sprint(subnets)
			n.problem = problem
		},
	})
	must.NoError(n.t, err)
	n.bridge.BeforeBridge = n.Need
	return n
}

func (n *node) sh(script string) string {
	n.t.Helper()
	output, err := exec.Command("sh", "-ec", script).CombinedOutput()
	must.NoError(n.t, err, must.Sprintf("%s\n%s", script, output))
	return string(output)
}

func blocks(i int) []netip.Prefix {
	return prefixes(fmt.Sprintf("10.96.%d.0/24", i), fmt.Sprintf("fd00:96:0:%d::/64", i))
}

func route(i int, endpoint string) rpc.Route {
	return rpc.Route{NodeID: fmt.Sprint("node", i), CIDRs: blocks(i), Endpoint: netip.MustParseAddr(endpoint)}
}

func update(own []netip.Prefix, routes ...rpc.Route) *rpc.Topology {
	cluster := &structs.ClusterNetwork{CIDRs: prefixes("10.96.0.0/16", "fd00:96::/56"), Backend: structs.ClusterBackendVXLAN}
	return &rpc.Topology{Network: cluster, Own: own, Routes: routes, Complete: true}
}

func (n *node) tell(topology *rpc.Topology) {
	n.applyUpdate(topology)
	n.pass()
}

// tunnel describes all that the kernel holds of it, as iproute2 sees it.
func (n *node) tunnel() string {
	lines := strings.Split(n.sh(`ip -d -o link show berth.vx | grep -oE '<.*mtu [0-9]+|ether [^ ]+|vxlan id .* dstport [0-9]+'
		ip -o address show berth.vx scope global | grep -oE 'inet6? [^ ]+'
		ip route show dev berth.vx; ip -6 route show dev berth.vx | grep -v fe80
		ip neighbour show dev berth.vx nud permanent; bridge fdb show dev berth.vx`), "\n")
	slices.Sort(lines)
	return strings.Join(lines, "\n")
}

func (n *node) allocate() (*network.Attachment, string) {
	n.t.Helper()
	group := &structs.TaskGroup{Name: "g", Networks: []*structs.NetworkResource{{Mode: structs.NetworkModeBridge}}}
	a, err := n.bridge.Plan(&structs.Allocation{ID: uuid.New(), TaskGroup: "g", Job: &structs.Job{TaskGroups: []*structs.TaskGroup{group}}}, nil)
	must.NoError(n.t, err)
	statuses, err := n.bridge.Up(n.t.Context(), a)
	must.NoError(n.t, err)
	return a, fmt.Sprint(statuses[0].Addresses)
}

func (n *node) release(a *network.Attachment) {
	must.NoError(n.t, n.bridge.Down(n.t.Context(), a))
	n.pass()
}

func TestTunnelIsRepaired(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	n := newNode(t).open()
	n.tell(update(blocks(1), route(2, "192.0.2.2"), route(3, "192.0.2.3")))
	must.Eq(t, "", n.problem)
	sound, peer := n.tunnel(), macOf("node2").String()
	for _, want := range []string{
		"mtu 1450", "vxlan id 4646 local 192.0.2.1", "dstport 4789", "inet 10.96.1.1/32", "inet6 fd00:96:0:1::1/128",
		"10.96.2.0/24 via 10.96.2.1", "fd00:96:0:3::/64 via fd00:96:0:3::1", "10.96.2.1 lladdr " + peer, peer + " dst 192.0.2.2",
	} {
		must.StrContains(t, sound, want)
	}
	for _, damage := range []string{
		"ip link del berth.vx",
		"ip link del berth.vx; ip link add berth.vx up type vxlan id 9 dstport 4789",
		"ip link set berth.vx down",
		"ip link set berth.vx address 02:00:00:00:00:01 mtu 1000",
		"ip link add other type bridge; ip link set berth.vx master other",
		"ip address flush berth.vx; ip address add 10.96.9.1/32 dev berth.vx",
		"ip route del 10.96.2.0/24; ip route replace fd00:96:0:3::/64 via fd00:96:0:2::1 dev berth.vx onlink",
		"ip neighbour replace 10.96.2.1 dev berth.vx lladdr 02:00:00:00:00:01; ip neighbour del fd00:96:0:2::1 dev berth.vx",
		"bridge fdb replace " + peer + " dev berth.vx dst 192.0.2.9; bridge fdb add 02:00:00:00:00:01 dev berth.vx dst 192.0.2.9",
	} {
		n.sh(damage)
		n.pass()
		must.Eq(t, "", n.problem, must.Sprint(damage))
		must.Eq(t, sound, n.tunnel(), must.Sprint(damage))
	}

	// After a reboot, and without servers.
	n.sh("ip link del berth.vx")
	n.subnets = ""
	must.Eq(t, sound, n.open().tunnel())
	must.Eq(t, "[10.96.1.0/24 fd00:96:0:1::/64]", n.subnets)
}

func TestTunnelFollowsPeersAndTheUnderlay(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	n := newNode(t).open()
	n.tell(update(blocks(1), route(2, "192.0.2.2"), route(3, "192.0.2.3")))
	n.sh("ip route add 198.51.100.0/24 dev berth.vx")

	change := update(blocks(1), route(3, "192.0.2.33"), route(4, "192.0.2.4"))
	change.Complete = false
	n.tell(change)
	for _, want := range []string{"dst 192.0.2.2 ", "dst 192.0.2.33 ", "10.96.4.0/24"} {
		must.StrContains(t, n.tunnel(), want)
	}
	n.tell(update(blocks(1), route(4, "192.0.2.4")))
	for _, gone := range []string{"10.96.2.", "fd00:96:0:3:", macOf("node2").String()} {
		must.StrNotContains(t, n.tunnel(), gone)
	}
	must.StrContains(t, n.tunnel(), "198.51.100.0/24")

	n.endpoint = "2001:db8::1"
	n.sh("ip link set uplink mtu 9000")
	n.tell(update(blocks(1), route(4, "2001:db8::4")))
	must.Eq(t, "", n.problem)
	for _, want := range []string{"mtu 8930", "local 2001:db8::1", "dst 2001:db8::4", "10.96.4.0/24"} {
		must.StrContains(t, n.tunnel(), want)
	}
	a, _ := n.allocate()
	must.Eq(t, 3, strings.Count(n.sh("ip link"), "mtu 8930"), must.Sprint("tunnel, bridge and veth"))
	n.release(a)

	routed := update(blocks(1), route(4, "2001:db8::4"))
	routed.Network.Backend = structs.ClusterBackendNone
	n.tell(routed)
	must.StrNotContains(t, n.sh("ip link"), "berth.vx")
	must.Eq(t, "[10.96.1.0/24 fd00:96:0:1::/64]", n.subnets)
}

func TestTroubleIsAProblemUntilMended(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	n := newNode(t).open()
	for _, c := range []struct{ cause, problem, remedy string }{
		{"ip link add berth.vx type bridge", "a bridge device has that name", "ip link del berth.vx type bridge"},
		{"ip link del berth.vx; ip link add other type vxlan id 4646 dstport 4789 udpcsum", "another device has VXLAN ID 4646", "ip link del other"},
		{"ip route add 10.96.2.0/24 via 192.0.2.9 metric 5", "another route to 10.96.2.0/24", "ip route del 10.96.2.0/24 via 192.0.2.9"},
		{"ip addr add 10.96.2.9/28 dev uplink", "overlaps the hosts' own 10.96.2.0/28", "ip addr del 10.96.2.9/28 dev uplink"},
		{"ip link set uplink mtu 1300", "raise it from 1300 to 1330", "ip link set uplink mtu 1500"},
		{"ip addr del 192.0.2.1/24 dev uplink", "no interface has the tunnel's address", "ip addr add 192.0.2.1/24 dev uplink"},
	} {
		n.sh(c.cause)
		n.tell(update(blocks(1), route(2, "192.0.2.2")))
		must.StrContains(t, n.problem, c.problem)
		n.sh(c.remedy)
		n.pass()
		must.Eq(t, "", n.problem)
		must.StrContains(t, n.tunnel(), "10.96.2.0/24")
	}

	n.tell(update(blocks(1), route(2, "192.0.2.2"), route(3, "2001:db8::3"), route(4, "127.0.0.1")))
	must.Eq(t, "", n.problem)
	must.StrNotContains(t, n.tunnel(), "10.96.3.")
	n.tell(update(blocks(1), route(2, "2001:db8::2"), route(3, "2001:db8::3")))
	must.StrContains(t, n.problem, "addresses of one family")
}

func TestBlocksChangeOnlyWhenNothingUsesTheOldOnes(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	n := newNode(t).open()
	old, _ := n.allocate()
	n.tell(update(blocks(1)))
	for range 2 {
		must.Eq(t, "[172.26.64.0/20]", n.subnets)
		must.StrContains(t, n.problem, "allocations still use the bridge's old subnet 172.26.64.0/20")
		must.StrContains(t, n.sh("ip route"), "172.26.64.0/20 dev berth ")
		n.open()
	}
	n.release(old)
	must.Eq(t, "", n.problem)
	must.StrNotContains(t, n.sh("ip address"), "172.26.64.1")
	old, addresses := n.allocate()
	must.Eq(t, "[10.96.1.2/24 fd00:96:0:1::2/64]", addresses)

	// The node is purged, and another gets its blocks.
	n.tell(update(blocks(2), route(1, "192.0.2.2")))
	must.StrContains(t, n.sh("ip route get 10.96.1.2"), "dev berth ")
	n.release(old)
	must.Eq(t, "", n.problem)
	must.StrContains(t, n.sh("ip route get 10.96.1.2"), "dev berth.vx ")
	must.StrContains(t, n.sh("ip route get fd00:96:0:1::2"), "dev berth.vx ")

	n.tell(update(nil, route(1, "192.0.2.2")))
	must.Eq(t, "[]", n.subnets+n.problem)
	must.StrNotContains(t, n.sh("ip link"), "berth.vx")
}

func TestDeferredTunnelWaitsForAnAllocation(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	n := newNode(t)
	n.deferred = true
	const host = "ip -o link | cut -d: -f2; ip route; iptables-save | grep -v '^#' || true"
	before := n.sh(host)
	n.open().tell(update(blocks(1), route(2, "192.0.2.2")))
	must.Eq(t, before, n.sh(host))
	must.Eq(t, "[10.96.1.0/24 fd00:96:0:1::/64]", n.subnets)
	a, _ := n.allocate()
	must.StrContains(t, n.tunnel(), "10.96.2.0/24")
	n.release(a)
}

func TestDamagedStateIsRefused(t *testing.T) {
	settings := fingerprint.Config{StateDir: t.TempDir()}
	must.NoError(t, os.WriteFile(settings.StateDir+"/"+stateName+".json", []byte("{"), 0o600))
	_, err := Open(Config{Settings: settings})
	must.ErrorContains(t, err, stateName)
}
