package place

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Each spoiled node stands beside a sound but full one that is otherwise alike, so its flaw must also set its class apart.
func TestEachFlawOfANodeHasItsReason(t *testing.T) {
	sound := func(id string) *structs.Node {
		node := withCores(nodeOf(id, "ssd=yes"), 0, 1)
		node.NodeResources.Networks = []structs.NodeNetwork{{Mode: "bridge"}}
		node.HostVolumes = map[string]structs.HostVolume{"data": {}}
		return node
	}
	job := jobOf(1, modes("bridge"), constraint("${meta.ssd}", "=", "yes"), resources(structs.Resources{Cores: 1, MemoryMB: 100}))
	job.Datacenters = []string{"dc*"}
	job.TaskGroups[0].Networks[0].ReservedPorts = []structs.Port{{Label: "http", Value: 80, HostNetwork: "default"}}
	job.TaskGroups[0].Volumes = map[string]*structs.VolumeRequest{"data": {Type: "host", Source: "data"}}
	must.Eq(t, "a:1", clusterOf(sound("a")).run(job).String())

	for reason, spoil := range map[structs.Reason]func(*structs.Node){
		structs.ReasonNodeDown:            func(n *structs.Node) { n.Status = structs.NodeStatusDown },
		structs.ReasonNodeInitializing:    func(n *structs.Node) { n.Status = structs.NodeStatusInitializing },
		structs.ReasonNodeIneligible:      func(n *structs.Node) { n.SchedulingEligibility = structs.NodeIneligible },
		structs.ReasonNodePoolMismatch:    func(n *structs.Node) { n.NodePool = "other" },
		structs.ReasonDatacenterMismatch:  func(n *structs.Node) { n.Datacenter = "west" },
		structs.ReasonConstraintNotMet:    func(n *structs.Node) { n.Attributes, n.Meta = n.Meta, nil },
		structs.ReasonClientOutdated:      func(n *structs.Node) { n.FeatureLevel = 0 },
		structs.ReasonDriverNotReady:      func(n *structs.Node) { n.Drivers["raw_exec"] = structs.DriverInfo{Detected: true} },
		structs.ReasonNetworkNotFound:     func(n *structs.Node) { n.NodeResources.Networks = nil },
		structs.ReasonNetworkNotReady:     func(n *structs.Node) { n.NodeResources.Networks[0].Problem = "no plugin" },
		structs.ReasonCIDRNotAvailable:    func(n *structs.Node) { n.CIDRNotAvailable = true },
		structs.ReasonHostNetworkNotFound: func(n *structs.Node) { n.NodeResources.NodeNetworks = nil },
		structs.ReasonVolumeNotFound:      func(n *structs.Node) { n.HostVolumes["data"] = structs.HostVolume{ReadOnly: true} },
		structs.ReasonPoolExhausted:       func(n *structs.Node) { n.NodeResources.Networks[0].AddressCapacity = new(int64(0)) },
		structs.ReasonCoresExhausted:      func(n *structs.Node) { n.ReservedResources.Cpu.ReservedCpuCores = structs.CoreSet{0, 1} },
		structs.ReasonCPUExhausted:        func(n *structs.Node) { n.ReservedResources.Cpu.CpuShares = 501 },
		structs.ReasonDiskExhausted:       func(n *structs.Node) { n.NodeResources.Disk.DiskMB = 1 },
		structs.ReasonPortInUse:           func(n *structs.Node) { n.ReservedResources.Networks.ReservedHostPorts = "80" },
	} {
		t.Run(string(reason), func(t *testing.T) {
			spoiled := sound("b")
			spoil(spoiled)
			result := clusterOf(withMemory(1, sound("a")), spoiled).run(job)
			must.SliceContainsAll(t, []string{"MemoryExhausted:1", string(reason) + ":1"}, strings.Fields(result.String()))
		})
	}
}

func TestEveryReasonHasAMessageOfItsOwn(t *testing.T) {
	reasons := map[string]structs.Reason{}
	for _, reason := range slices.Compact(slices.Clone(checkOrder)) {
		message, remedy := cause{reason: reason, subject: "x", detail: string(reason)}.message()
		must.MapNotContainsKey(t, reasons, message, must.Sprint(reason))
		must.NotEq(t, "", remedy)
		reasons[message] = reason
	}
}

func TestUniqueValuesAreCheckedForEachNodeOfAClass(t *testing.T) {
	cluster := clusterOf(nodeOf("a", "unique.rack=1"), nodeOf("b", "unique.rack=2"))
	must.MapLen(t, 1, cluster.classes)
	must.Eq(t, "b:2", cluster.run(jobOf(2, constraint("${meta.unique.rack}", "=", "2"))).String())
	must.Eq(t, "a:2", cluster.run(jobOf(2, constraint("${node.unique.name}", "!=", "b"))).String())
}

func TestFilterResultsSurviveRenumberedClasses(t *testing.T) {
	cluster := clusterOf(nodeOf("b", "rack=1"))
	job := jobOf(1, constraint("${meta.rack}", "=", "1"))
	for i := range 300 {
		cluster.SetNode(nodeOf("a", fmt.Sprint("rack=moved-", i)), nil)
		clear(cluster.holders)
		must.Eq(t, "b:1", cluster.run(job).String())
	}
	must.Positive(t, cluster.epoch)
}

func TestDistinctConstraints(t *testing.T) {
	racks := func() *fixture {
		return clusterOf(nodeOf("a", "rack=1"), nodeOf("b", "rack=1"), nodeOf("c", "rack=2"), nodeOf("d"))
	}
	must.Eq(t, "a:1 b:1 c:1 d:1 DistinctHosts:4", racks().run(jobOf(5, constraint("", "distinct_hosts", ""))).String())
	must.Len(t, 5, racks().run(jobOf(5, constraint("", "distinct_hosts", "false"))).placed)
	must.Eq(t, "a:1 b:1 c:2 DistinctProperty:4", racks().run(jobOf(5, constraint("${meta.rack}", "distinct_property", "2"))).String())
}
