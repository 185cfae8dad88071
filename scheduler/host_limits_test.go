package scheduler_test

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	structs "github.com/berth-scheduler/berth/nomad-structs"
	"github.com/berth-scheduler/berth/scheduler"
)

func clusterOf(node *structs.Node) *scheduler.Cluster {
	cluster := scheduler.NewCluster()
	cluster.SetNode(node, nil)
	return cluster
}

func lastReason(plan *scheduler.Plan) string {
	failure := plan.Groups["app"].Failure
	if failure == nil {
		return ""
	}
	last := failure.Reasons[len(failure.Reasons)-1]
	return string(last.Reason) + ": " + last.Message
}

func TestHostListenersTakeStaticPortsByAddress(t *testing.T) {
	for address, want := range map[string]string{
		"192.0.2.1": `PortInUse: static port 53 ("dns") is taken by named, which listens on 192.0.2.1:53/udp`,
		"0.0.0.0":   `PortInUse: static port 53 ("dns") is taken by named, which listens on 0.0.0.0:53/udp`,
		"192.0.2.2": "",
		"::":        "",
	} {
		node, job := rackedNode(0), jobOf(1)
		node.NodeResources.Listeners = []structs.HostListener{{Address: netip.MustParseAddr(address), Port: 53, Protocol: "udp", Program: "named"}}
		job.TaskGroups[0].Networks[0].ReservedPorts = []structs.Port{{Label: "dns", Value: 53, HostNetwork: "default"}}
		must.Eq(t, want, lastReason(scheduler.Schedule(clusterOf(node), scheduler.Request{Job: job})))

		job.TaskGroups[0].Networks[0].ReservedPorts[0].IgnoreCollision = true
		must.Len(t, 1, scheduler.Schedule(clusterOf(node), scheduler.Request{Job: job}).Place)
	}
}

func TestHostListenersTakeDynamicPorts(t *testing.T) {
	node := rackedNode(0)
	node.NodeResources.MaxDynamicPort = 20001
	node.NodeResources.Listeners = []structs.HostListener{{Address: netip.IPv4Unspecified(), Port: 20000, Protocol: "tcp"}}
	plan := scheduler.Schedule(clusterOf(node), scheduler.Request{Job: jobOf(2)})
	must.Len(t, 1, plan.Place)
	must.Eq(t, 20001, plan.Place[0].Ports[0].Value)
}

func TestNetworksThatNeedOneDeviceHoldOneAllocationTogether(t *testing.T) {
	node := rackedNode(0)
	for _, modes := range [][2]string{{"cni/a", "cni/b"}, {"cni/b", "cni/a"}} {
		node.NodeResources.Networks = append(node.NodeResources.Networks, structs.NodeNetwork{
			Mode: modes[0], MaxAllocations: 1, LimitedBy: "there is only one device eth2",
			Excludes: []structs.NetworkConflict{{Mode: modes[1], Needs: "device eth2"}},
		})
	}
	cluster := clusterOf(node)
	schedule := func(mode string) *scheduler.Plan {
		job := jobOf(2)
		job.TaskGroups[0].Networks[0].Mode = mode
		return scheduler.Schedule(cluster, scheduler.Request{Job: job})
	}
	first := schedule("cni/a")
	must.Len(t, 1, first.Place)
	must.Eq(t, `PoolExhausted: network "cni/a" is full: there is only one device eth2`, lastReason(first))

	cluster.Reserve(first)
	second := schedule("cni/b")
	must.Len(t, 0, second.Place)
	must.Eq(t, `PoolExhausted: network "cni/b" cannot share device eth2 with network "cni/a"`, lastReason(second))

	cluster.SetNode(node, nil)
	must.True(t, cluster.MayMeet(second.Need(), node.ID))
}

func TestPortsAvoidAnInterfaceWithoutCarrier(t *testing.T) {
	node := rackedNode(0)
	node.NodeResources.NodeNetworks[0].NoCarrier = true
	cluster := clusterOf(node)
	plan := scheduler.Schedule(cluster, scheduler.Request{Job: jobOf(1)})
	must.StrContains(t, lastReason(plan), `network "default" is not ready: the interface of this host network has no carrier`)

	mended, live := rackedNode(0), netip.MustParseAddr("198.51.100.1")
	mended.NodeResources.NodeNetworks[0].NoCarrier = true
	mended.NodeResources.NodeNetworks = append(mended.NodeResources.NodeNetworks,
		structs.HostInterface{Addresses: []structs.HostAddress{{Alias: "default", Address: live}}})
	cluster.SetNode(mended, nil)
	must.True(t, cluster.MayMeet(plan.Need(), node.ID))
	must.Eq(t, []netip.Addr{live}, scheduler.Schedule(cluster, scheduler.Request{Job: jobOf(1)}).Place[0].Ports[0].HostIPs)
}

func TestMasterInTheAllocationNeedsAnEarlierNetwork(t *testing.T) {
	node := rackedNode(0)
	node.NodeResources.Networks = append(node.NodeResources.Networks,
		structs.NodeNetwork{Mode: "cni/a"}, structs.NodeNetwork{Mode: "cni/b"}, structs.NodeNetwork{Mode: "cni/top", StacksOn: "eth1"})
	for modes, placed := range map[string]bool{"top": false, "a top": false, "top a b": false, "a b top": true} {
		job := jobOf(1)
		job.TaskGroups[0].Networks = nil
		for name := range strings.FieldsSeq(modes) {
			job.TaskGroups[0].Networks = append(job.TaskGroups[0].Networks, &structs.NetworkResource{Mode: "cni/" + name})
		}
		plan := scheduler.Schedule(clusterOf(node), scheduler.Request{Job: job})
		must.Eq(t, placed, len(plan.Place) == 1, must.Sprint(modes))
		must.Eq(t, placed, !strings.Contains(lastReason(plan), "own eth1, which no earlier network block"), must.Sprint(modes))
	}
}
