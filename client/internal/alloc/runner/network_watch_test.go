package runner

import (
	"context"
	"net/netip"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/client/internal/network"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func (*stuckNetwork) Watch(*network.Attachment, network.TaskControl, func(network.Condition)) func() {
	return func() {}
}

func (*stuckNetwork) MovePorts(context.Context, *network.Attachment, *structs.Allocation) error {
	return nil
}

func (*stuckNetwork) ServeNames(*network.Attachment, string, []netip.Addr) error { return nil }

func (*stuckNetwork) Unplugged() bool { return false }

// watchedNetwork lets a test speak for the watch.
type watchedNetwork struct {
	stuckNetwork
	watches chan func(network.Condition)
	cutOff  atomic.Bool
}

func (n *watchedNetwork) Unplugged() bool { return n.cutOff.Load() }

var watchedAddresses = []netip.Prefix{netip.MustParsePrefix("10.0.0.2/24")}

func (*watchedNetwork) Up(context.Context, *network.Attachment) ([]structs.AllocNetwork, error) {
	return []structs.AllocNetwork{{Mode: "cni/lan", Addresses: watchedAddresses}}, nil
}

func (n *watchedNetwork) Watch(_ *network.Attachment, _ network.TaskControl, report func(network.Condition)) func() {
	n.watches <- report
	return func() {}
}

func (m *machine) deliver() {
	synctest.Wait()
	m.Delivered()
}

func TestPortWithoutAnAddressEndsTheAllocation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMachine(t, structs.JobTypeService, "main")
		address := netip.MustParseAddr("192.0.2.99")
		m.Alloc.Ports = []structs.AllocatedPort{{Label: "http", Value: 80, HostIPs: []netip.Addr{address}}}
		var offered atomic.Pointer[structs.Node]
		offer := func(addresses ...structs.HostAddress) {
			node := &structs.Node{}
			node.NodeResources.NodeNetworks = []structs.HostInterface{{Addresses: addresses}}
			offered.Store(node)
			m.ReviewPorts()
		}
		m.host.Node = offered.Load
		offer(structs.HostAddress{Address: address})
		m.startAgent()
		m.expect(time.Second, "+main")

		offer()
		m.deliver()
		must.StrContains(t, m.Status().NetworkProblem, `port "http" is on the address 192.0.2.99`)
		offer(structs.HostAddress{Address: address})
		m.expect(2 * networkGrace)
		must.Eq(t, "", m.Status().NetworkProblem)

		offer()
		m.deliver()
		m.expect(networkGrace+time.Second, "-main")
		must.True(t, m.Status().Report.NodeFault)
	})
}

func TestPortWithoutCarrierEndsTheAllocationUnlessTheHostIsCutOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMachine(t, structs.JobTypeService, "main")
		host := &watchedNetwork{watches: make(chan func(network.Condition), 1)}
		address := netip.MustParseAddr("192.0.2.99")
		m.Alloc.Ports = []structs.AllocatedPort{{Label: "http", Value: 80, HostIPs: []netip.Addr{address}}}
		var offered atomic.Pointer[structs.Node]
		plug := func(carrier bool) {
			node := &structs.Node{}
			node.NodeResources.NodeNetworks = []structs.HostInterface{
				{Device: "eth1", NoCarrier: !carrier, Addresses: []structs.HostAddress{{Address: address}}},
			}
			offered.Store(node)
			m.ReviewPorts()
		}
		m.host.Network, m.host.Node = host, offered.Load
		plug(true)
		m.startAgent()
		m.expect(time.Second, "+main")

		plug(false)
		m.expect(2 * networkGrace) // No server has heard of it.
		must.StrContains(t, m.Status().NetworkProblem, "eth1, which has no carrier")
		host.cutOff.Store(true)
		m.deliver()
		m.expect(3*networkGrace - time.Second)
		host.cutOff.Store(false)
		m.expect(2 * time.Second) // The fingerprint lags behind the kernel.
		plug(true)
		m.expect(2 * networkGrace)
		must.Eq(t, "", m.Status().NetworkProblem)

		plug(false)
		m.deliver()
		m.expect(networkGrace+time.Second, "-main")
		must.True(t, m.Status().Report.NodeFault)
	})
}

func TestOnlyANetworkThatStaysBrokenEndsTheAllocation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMachine(t, structs.JobTypeService, "main")
		watched := &watchedNetwork{watches: make(chan func(network.Condition), 1)}
		m.host.Network = watched
		m.startAgent()
		m.expect(time.Second, "+main")
		report := <-watched.watches
		find := func(problem string) {
			report(network.Condition{Networks: []network.NetworkCondition{{Addresses: watchedAddresses, Problem: problem}}})
		}
		find("no carrier")
		m.expect(2 * networkGrace) // No server has heard of it.
		find("")
		m.expect(time.Second)
		for range 2 {
			find("no carrier")
			m.deliver()
			m.expect(networkGrace - time.Second)
			must.Eq(t, "no carrier", m.Status().Report.Networks[0].Problem)
			find("")
			m.expect(time.Second)
			must.Eq(t, "", m.Status().NetworkProblem)
		}
		find("no carrier")
		m.deliver()
		m.expect(networkGrace - time.Second)
		find("no master")
		m.deliver()
		m.expect(2*time.Second, "-main")
		ended := m.Status().Report
		must.Eq(t, structs.AllocClientFailed, ended.ClientStatus)
		must.StrContains(t, ended.ClientDescription, "network cni/lan: no master")
		must.True(t, ended.NodeFault)
	})
}

func TestWhoMayManageInterfaces(t *testing.T) {
	for want, tasks := range map[network.TaskControl][]*structs.Task{
		network.TasksCannot: {{Driver: "docker", Config: map[string]any{"cap_add": []any{"net_raw"}}}},
		network.TasksMay:    {{Driver: "exec"}, {Driver: "raw_exec"}},
		network.TasksManage: {{Driver: "raw_exec"}, {Driver: "exec", Config: map[string]any{"cap_add": []any{"CAP_NET_ADMIN"}}}},
	} {
		must.Eq(t, want, controlOf(&structs.TaskGroup{Tasks: tasks}))
	}
}
