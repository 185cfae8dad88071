package planner

import (
	"cmp"
	"slices"

	"go4.org/netipx"

	"github.com/berth-scheduler/berth/internal/resource/ipam"
	"github.com/berth-scheduler/berth/internal/resource/ledger"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// checkView compares the planner's view with one built from its snapshot and its plans in flight.
func (w *world) checkView() {
	p := w.planner
	rebuilt, inFlight := viewOf(p.snapshot), map[string][]*structs.Allocation{}
	for alloc := range p.unapplied() {
		inFlight[alloc.NodeID] = append(inFlight[alloc.NodeID], alloc)
		rebuilt.ClaimAddresses(alloc)
	}
	for id, placed := range inFlight {
		if node := p.snapshot.Node(id); node != nil {
			rebuilt.SetNode(node, slices.AppendSeq(placed, p.snapshot.Holders(id)))
		}
	}
	if err := p.cluster.Compare(rebuilt.Cluster); err != nil {
		w.t.Fatalf("the planner's view is not the one rebuilt from index %d: %v", p.snapshot.Index(), err)
	}
}

// disown notes what a purge has freed, though the node may still run it.
func (s *simulation) disown(before *state.Snapshot, nodeID string) {
	for alloc := range before.Holders(nodeID) {
		s.disowned.Add(alloc.ID)
	}
}

// running returns what the machines have started and not released, whatever the state says.
func (s *simulation) running() (all []*structs.Allocation) {
	for _, m := range s.machines {
		for _, t := range m.tasks {
			if m.dead || t.released || t.status == structs.AllocClientPending {
				continue
			}
			if _, disowned := s.disowned[t.alloc.ID]; !disowned {
				all = append(all, t.alloc)
			}
		}
	}
	return all
}

// checkMachines holds that whatever runs has its address, ports, interface and disks, and has them to itself.
func (s *simulation) checkMachines() {
	running := s.running()
	for i, alloc := range running {
		for _, other := range running[:i] {
			sharesAddress := slices.ContainsFunc(alloc.Addresses, func(a structs.AllocatedAddress) bool {
				return ipam.Has(other, a.Address.Addr()) || alloc.NodeID == other.NodeID && slices.Contains(other.Addresses, a)
			})
			sharesPort := alloc.NodeID == other.NodeID && slices.ContainsFunc(alloc.Ports, func(p structs.AllocatedPort) bool {
				return slices.ContainsFunc(other.Ports, func(q structs.AllocatedPort) bool { return p.Value == q.Value })
			})
			sharesCore := alloc.NodeID == other.NodeID && slices.ContainsFunc(alloc.Resources.Tasks[0].Cores, func(core uint16) bool {
				return slices.Contains(other.Resources.Tasks[0].Cores, core)
			})
			if sharesAddress || sharesPort || sharesCore || ledger.Contends(alloc, other) {
				s.t.Fatalf("%s and %s run together, with one address, port, core or volume", alloc.ID, other.ID)
			}
		}
		for _, claim := range alloc.Volumes {
			if volume := s.store.Snapshot().Volume(alloc.Namespace, claim.ID); volume == nil || !slices.Contains(s.storage.disks[volume.ExternalID], claim.PluginNode) {
				s.t.Fatalf("%s runs without its volume %s", alloc.ID, claim.ID)
			}
		}
		if eni := alloc.ENI; eni != nil && eni.Way != structs.ENIDevice {
			n := s.cloud.holder(alloc.Addresses[0].Address.Addr())
			switch {
			case n == nil || n.ID != eni.ID || n.MAC != eni.MAC || n.Owner.Alloc != alloc.ID,
				eni.Way == structs.ENIBranch && (n.trunk != eni.TrunkID || n.branch.VLAN != eni.VLAN),
				eni.Way == structs.ENIDedicated && (n.Attachment.Instance != eni.InstanceID || !n.Attachment.Settled || !n.Attachment.DeletedWithInstance):
				s.t.Fatalf("%s runs without its interface %+v", alloc.ID, *eni)
			}
		}
	}
}

// checkWorldMatchesState holds at rest: just what the state claims is running or
// attached, and the state offers all that the cloud has left.
func (s *simulation) checkWorldMatchesState() {
	snapshot, running := s.store.Snapshot(), s.running()
	s.checkMachines()
	s.checkNodeFaults()
	var claimed state.Set[string]
	for alloc := range snapshot.Allocs("") {
		if runs := slices.ContainsFunc(running, func(a *structs.Allocation) bool { return a.ID == alloc.ID }); runs == alloc.Released || runs != isLive(alloc) {
			s.t.Fatalf("%s runs: %t, but the state has %+v", alloc.ID, runs, *alloc)
		}
	}
	for _, alloc := range running {
		if snapshot.Alloc(alloc.ID) == nil {
			s.t.Fatalf("%s runs, but the state has forgotten it", alloc.ID)
		}
		if alloc.ENI != nil {
			claimed.Add(alloc.ENI.ID)
		}
		for _, claim := range alloc.Volumes {
			claimed.Add(snapshot.Volume(alloc.Namespace, claim.ID).ExternalID + claim.PluginNode)
		}
	}
	for _, m := range s.machines {
		if node := snapshot.Node(m.id); !m.dead {
			s.checkOffer(m, node)
			if m.way == structs.ENIBranch {
				claimed.Add(cmp.Or(node.CloudCapacity.TrunkID, s.waitingTrunk(m, node)))
			}
		}
	}
	for _, n := range s.cloud.where(func(n *nic) bool { return n.Owner.Cluster != "" }) {
		if _, ok := claimed[n.ID]; !ok {
			s.t.Fatalf("nothing claims the interface %+v", n.Interface)
		}
	}
	for _, disk := range s.storage.names() {
		for _, node := range s.storage.disks[disk] {
			if _, ok := claimed[disk+node]; !ok {
				s.t.Fatalf("nothing claims %s on node %s", disk, node)
			}
		}
	}
	for volume := range snapshot.Volumes(state.AllNamespaces, "") {
		if _, exists := s.storage.disks[volume.ExternalID]; volume.Deleting || !exists {
			s.t.Fatalf("volume %s is half deleted", volume.ID)
		}
	}
	for pool := range snapshot.IPPools("") {
		if excludesOthers(pool) {
			s.t.Fatalf("pool %s excludes %v, though nobody else has an address", pool.Name, pool.Exclude)
		}
	}
}

// waitingTrunk returns the one trunk that may lie idle: the node says that volumes leave no slot for it.
func (s *simulation) waitingTrunk(m *machine, node *structs.Node) string {
	trunk := s.cloud.first(func(n *nic) bool { return n.IsTrunk && n.Idle && n.Owner.Instance == m.instance() })
	if trunk == nil || !node.Managed || node.CloudCapacity.Problem == "" || s.cloud.slotsUsed(m) < instanceLimits.Slots {
		return ""
	}
	return trunk.ID
}

// excludesOthers reports whether a subnet's pool leaves out more than the cloud's own addresses, at either end.
func excludesOthers(pool *structs.IPPool) bool {
	first := subnets[pool.Subnet].Addr()
	return pool.Subnet != "" && !slices.Equal(pool.Exclude, []string{
		netipx.IPRangeFrom(first, first.Next()).String(), netipx.PrefixLastIP(subnets[pool.Subnet]).String(),
	})
}

func (s *simulation) checkOffer(m *machine, node *structs.Node) {
	if node == nil || node.Status != structs.NodeStatusReady || len(node.Ceilings) > 0 {
		s.t.Fatalf("node %s is held back: %+v", m.name, node)
	}
	if !m.inCloud() {
		return
	}
	want := structs.CloudCapacity{ENIs: instanceLimits.Interfaces - 1, Slots: simulatedSlots, SlotsShared: true}
	if m.way == structs.ENIBranch {
		want.ENIs = instanceLimits.Branches
		if trunk := s.cloud.first(func(n *nic) bool { return n.IsTrunk && n.Attachment.Instance == m.instance() }); trunk != nil {
			want.Slots, want.TrunkID, want.TrunkMAC = want.Slots-1, trunk.ID, trunk.MAC
		} else if node.Managed && s.cloud.slotsUsed(m) < instanceLimits.Slots {
			s.t.Fatalf("node %s has no trunk", m.name)
		} else if node.CloudCapacity != nil {
			want.Problem = node.CloudCapacity.Problem
		}
	}
	if node.CloudCapacity == nil || *node.CloudCapacity != want {
		s.t.Fatalf("node %s offers %+v, and not %+v", m.name, node.CloudCapacity, want)
	}
}
