package place

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	structs "github.com/berth-scheduler/berth/nomad-structs"
	"github.com/berth-scheduler/berth/scheduler/internal/reconcile"
)

func staticPort(port structs.Port) func(*structs.TaskGroup) {
	return func(g *structs.TaskGroup) { g.Networks[0].ReservedPorts = append(g.Networks[0].ReservedPorts, port) }
}

func dynamicPort(g *structs.TaskGroup) {
	g.Networks[0].DynamicPorts = append(g.Networks[0].DynamicPorts, structs.Port{Label: "http"})
}

// successorOf returns the replica that replaces a running allocation with a new version.
func successorOf(old *structs.Allocation) reconcile.Replica {
	return reconcile.Replica{Index: old.Index, Previous: old, Predecessor: old, Because: structs.StopUpdated}
}

func TestStaticPortHasOneHolderAndPassesToItsSuccessor(t *testing.T) {
	cluster, job := clusterOf(nodeOf("a")), jobOf(2, staticPort(structs.Port{Label: "http", Value: 80}))
	first := cluster.run(job)
	must.Eq(t, "a:1 PortInUse:1", first.String())
	must.Eq(t, "a:1", cluster.run(job, successorOf(first.placed[0])).String())
}

func TestDynamicPortsAvoidAllThatIsTaken(t *testing.T) {
	node := nodeOf("a")
	node.NodeResources.MaxDynamicPort = 20004
	node.NodeResources.Listeners = []structs.HostListener{{Address: netip.IPv4Unspecified(), Port: 20000, Protocol: "tcp"}}
	node.ReservedResources.Networks.ReservedHostPorts = "20001"
	cluster := clusterOf(node)
	cluster.run(jobOf(1, staticPort(structs.Port{Label: "own", Value: 20002})))
	result := cluster.run(jobOf(3, dynamicPort))
	must.Eq(t, `PortInUse: no dynamic port is free for "http"`, result.lastReason())
	must.SliceContainsAll(t, []int{20003, 20004}, []int{result.placed[0].Ports[0].Value, result.placed[1].Ports[0].Value})
}

func TestHostListenersTakeStaticPortsByAddress(t *testing.T) {
	for address, want := range map[string]string{
		"192.0.2.1": `PortInUse: static port 53 ("dns") is taken by named, which listens on 192.0.2.1:53/udp`,
		"0.0.0.0":   `PortInUse: static port 53 ("dns") is taken by named, which listens on 0.0.0.0:53/udp`,
		"192.0.2.2": "",
		"::":        "",
	} {
		node, port := nodeOf("a"), structs.Port{Label: "dns", Value: 53}
		listener := structs.HostListener{Address: netip.MustParseAddr(address), Port: 53, Protocol: "udp", Program: "named"}
		node.NodeResources.Listeners = []structs.HostListener{listener}
		must.Eq(t, want, clusterOf(node).run(jobOf(1, staticPort(port))).lastReason())

		port.IgnoreCollision = true
		must.Eq(t, "a:1", clusterOf(node).run(jobOf(1, staticPort(port))).String())
	}
}

func TestPortsAvoidAnInterfaceWithoutCarrier(t *testing.T) {
	node := nodeOf("a")
	node.NodeResources.NodeNetworks[0].NoCarrier = true
	cluster := clusterOf(node)
	result := cluster.run(jobOf(1, dynamicPort))
	must.StrContains(t, result.lastReason(), `network "default" is not ready: the interface of this host network has no carrier`)

	fixed, live := nodeOf("a"), netip.MustParseAddr("198.51.100.1")
	fixed.NodeResources.NodeNetworks[0].NoCarrier = true
	fixed.NodeResources.NodeNetworks = append(fixed.NodeResources.NodeNetworks,
		structs.HostInterface{Addresses: []structs.HostAddress{{Alias: "default", Address: live}}})
	cluster.SetNode(fixed, nil)
	must.True(t, cluster.MayTake(result.ask, "a"))
	must.Eq(t, []netip.Addr{live}, cluster.run(jobOf(1, dynamicPort)).placed[0].Ports[0].HostIPs)
}

func TestNetworksThatNeedOneDeviceHoldOneAllocationTogether(t *testing.T) {
	node := nodeOf("a")
	for _, pair := range [][2]string{{"cni/a", "cni/b"}, {"cni/b", "cni/a"}} {
		node.NodeResources.Networks = append(node.NodeResources.Networks, structs.NodeNetwork{
			Mode: pair[0], MaxAllocations: 1, LimitedBy: "there is only one device eth2",
			Excludes: []structs.NetworkConflict{{Mode: pair[1], Needs: "device eth2"}},
		})
	}
	cluster := clusterOf(node)
	first := cluster.run(jobOf(2, modes("cni/a")))
	must.Len(t, 1, first.placed)
	must.Eq(t, `PoolExhausted: network "cni/a" is full: there is only one device eth2`, first.lastReason())

	second := cluster.run(jobOf(2, modes("cni/b")))
	must.Len(t, 0, second.placed)
	must.Eq(t, `PoolExhausted: network "cni/b" cannot share device eth2 with network "cni/a"`, second.lastReason())

	cluster.SetNode(node, nil)
	must.True(t, cluster.MayTake(second.ask, "a"))
}

func TestMasterInTheAllocationNeedsAnEarlierNetwork(t *testing.T) {
	node := nodeOf("a")
	node.NodeResources.Networks = []structs.NodeNetwork{{Mode: "cni/a"}, {Mode: "cni/b"}, {Mode: "cni/top", StacksOn: "eth1"}}
	for names, placed := range map[string]bool{
		"cni/top": false, "cni/a cni/top": false, "cni/top cni/a cni/b": false, "cni/a cni/b cni/top": true,
	} {
		result := clusterOf(node).run(jobOf(1, modes(strings.Fields(names)...)))
		must.Eq(t, placed, len(result.placed) == 1, must.Sprint(names))
		must.Eq(t, placed, !strings.Contains(result.lastReason(), "own eth1, which no earlier network block"), must.Sprint(names))
	}
}
