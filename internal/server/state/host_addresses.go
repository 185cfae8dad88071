package state

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/berth-scheduler/berth/internal/resource/ledger"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// followHostAddresses moves the ports of a node's allocations from addresses that it has lost to
// those that it has now. An allocation whose port is taken on all of these is replaced.
func (t *tx) followHostAddresses(node *structs.Node, stamp Stamp) {
	networks := map[string][]netip.Addr{}
	for _, device := range node.NodeResources.NodeNetworks {
		for _, member := range device.Addresses {
			networks[member.Alias] = append(networks[member.Alias], member.Address)
		}
	}
	held := slices.Collect(holders(t.txn, node.ID))
	mover := portMover{networks: networks, taken: map[ledger.Item]bool{}}
	for _, alloc := range held {
		for _, item := range ledger.PortItems(alloc.Ports) {
			mover.taken[item] = true
		}
	}
	followups := evaluator{tx: t, stamp: stamp}
	moved := false
	for _, listed := range held {
		alloc := allocs.getByID(t.txn, listed.ID) // stopping one can change another
		if !alloc.Live() {
			continue
		}
		ports, err := mover.moveAll(alloc.Ports)
		switch {
		case err != nil:
			if moved {
				t.recount(node.ID)
			}
			t.applyStop(alloc, t.newStop(structs.StopHostAddressLost, err.Error()), stamp.Time)
			followups.evaluateJobOf(alloc, structs.EvalTriggerNodeUpdate)
		case !structs.SameHostIPs(ports, alloc.Ports):
			t.updateAlloc(alloc, stamp.Time, func(a *structs.Allocation) { a.Ports = ports })
			moved = true
		}
	}
	if moved {
		t.recount(node.ID)
	}
}

// portMover finds new addresses for the ports of one node.
type portMover struct {
	networks map[string][]netip.Addr // by host network, in the node's order
	taken    map[ledger.Item]bool
}

func (m portMover) moveAll(ports []structs.AllocatedPort) ([]structs.AllocatedPort, error) {
	ports = slices.Clone(ports)
	for i, port := range ports {
		var err error
		ports[i].HostIPs, err = m.move(port)
		if err != nil {
			return nil, err
		}
	}
	return ports, nil
}

// move replaces each lost address with one of its family. Without such a one, the lost
// address stays at the end of the list, so that the port follows once the family is back.
func (m portMover) move(port structs.AllocatedPort) ([]netip.Addr, error) {
	offered := m.networks[port.HostNetwork]
	if !slices.ContainsFunc(port.HostIPs, netip.Addr.IsLoopback) {
		// A node falls back on loopback while it has no other address. No caller could follow there.
		offered = slices.DeleteFunc(slices.Clone(offered), netip.Addr.IsLoopback)
	}
	if len(offered) == 0 {
		return port.HostIPs, nil
	}
	var live, lost, awaited []netip.Addr
	for _, address := range port.HostIPs {
		if slices.Contains(offered, address) {
			live = append(live, address)
		} else {
			lost = append(lost, address)
		}
	}
	for _, old := range lost {
		sameFamily := func(address netip.Addr) bool { return address.Is4() == old.Is4() }
		if slices.ContainsFunc(live, sameFamily) {
			continue
		}
		if next, found := m.take(port, offered, sameFamily); found {
			live = append(live, next)
		} else {
			awaited = append(awaited, old)
		}
	}
	if len(live) == 0 {
		next, found := m.take(port, offered, netip.Addr.IsValid)
		if !found {
			return nil, fmt.Errorf("its node lost the address %s, and port %d is taken on the others", lost[0], port.Value)
		}
		live = append(live, next)
	}
	slices.SortStableFunc(live, func(a, b netip.Addr) int {
		return cmp.Compare(slices.Index(offered, a), slices.Index(offered, b))
	})
	return append(live, awaited...), nil
}

// take claims the port on the first suitable address where it is free.
func (m portMover) take(port structs.AllocatedPort, offered []netip.Addr, suitable func(netip.Addr) bool) (netip.Addr, bool) {
	for _, address := range offered {
		item := ledger.PortItem(address, port.Value)
		if !suitable(address) || m.taken[item] && !port.IgnoreCollision {
			continue
		}
		m.taken[item] = m.taken[item] || !port.IgnoreCollision
		return address, true
	}
	return netip.Addr{}, false
}
