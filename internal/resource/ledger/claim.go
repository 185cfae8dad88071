// Package ledger accounts for everything countable on a node. The scheduler
// plans with it and the state machine checks plans with it, so the two agree.
//
// A resource is either counted in a Row against the node's limit, or is a Unit
// with a single holder. An allocation holds its Claim from the commit of its
// placement until its node confirms the release.
package ledger

import (
	"cmp"
	"math"
	"net/netip"
	"slices"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Kind is a kind of counted resource.
type Kind uint8

const (
	Addresses Kind = iota
	CPU            // MHz
	Memory         // MiB
	Disk           // MiB
	ENIs
	Slots       // what ENIs and volumes take together
	PluginSlots // the volumes of one plugin, whose own limit allows for ENIs already
	Allocs
)

// Row is one counter of a node.
type Row struct {
	Kind    Kind
	Network string // the mode, for Addresses; the plugin, for PluginSlots
}

// Unlimited is the limit of a row whose size the node does not know.
const Unlimited = math.MaxInt64

// Limit returns how much of a row the node offers to allocations.
func Limit(node *structs.Node, row Row) int64 {
	has, reserved := &node.NodeResources, &node.ReservedResources
	switch row.Kind {
	case CPU:
		return has.Cpu.CpuShares - reserved.Cpu.CpuShares
	case Memory:
		return has.Memory.MemoryMB - reserved.Memory.MemoryMB
	case Disk:
		return has.Disk.DiskMB - reserved.Disk.DiskMB
	case Allocs:
		return cmp.Or(int64(node.NodeMaxAllocs), Unlimited)
	case ENIs, Slots, PluginSlots:
		return attachLimit(node, row)
	case Addresses:
		if network := node.Network(row.Network); network != nil {
			if network.AddressCapacity == nil {
				return Unlimited
			}
			return *network.AddressCapacity
		}
	}
	return 0
}

// Amount is a quantity of one row.
type Amount struct {
	Row      Row
	Quantity int64
}

// Amounts has at most one entry a row. It is short enough to search.
type Amounts []Amount

// Of returns the quantity of a row.
func (a Amounts) Of(row Row) int64 {
	if i := a.find(row); i >= 0 {
		return a[i].Quantity
	}
	return 0
}

func (a Amounts) find(row Row) int {
	for i := range a {
		if a[i].Row == row {
			return i
		}
	}
	return -1
}

func (a Amounts) plus(row Row, quantity int64) Amounts {
	i := a.find(row)
	switch {
	case i < 0 && quantity != 0:
		return append(a, Amount{row, quantity})
	case i < 0:
		return a
	}
	a[i].Quantity += quantity
	if a[i].Quantity == 0 {
		return slices.Delete(a, i, i+1)
	}
	return a
}

// AmountsOf returns the rows that resources draw on. Addresses come first, so
// that they are the shortage reported wherever they are one.
func AmountsOf(resources *structs.AllocatedResources) Amounts {
	amounts := make(Amounts, 0, len(resources.Addressed)+4)
	for _, mode := range resources.Addressed {
		amounts = amounts.plus(Row{Addresses, mode}, 1)
	}
	cpu, memory := resources.Peak()
	return amounts.plus(Row{Kind: CPU}, cpu).plus(Row{Kind: Memory}, memory).plus(Row{Kind: Disk}, resources.DiskMB).plus(Row{Kind: Allocs}, 1)
}

// Unit is a thing with at most one holder: a port on one host address, or an AddressUnit.
type Unit = netip.AddrPort

// AnyAddress stands for a host network as a whole. A port is held on it too, so
// that it stays taken when the host's addresses change.
func AnyAddress(hostNetwork string) netip.Addr { return netip.IPv6Unspecified().WithZone(hostNetwork) }

// UnitsOf returns the units that ports take.
func UnitsOf(ports []structs.AllocatedPort) []Unit {
	var units []Unit
	for _, port := range ports {
		if port.IgnoreCollision {
			continue
		}
		for _, address := range port.HostIPs {
			units = append(units, netip.AddrPortFrom(address, uint16(port.Value)))
		}
		if port.HostNetwork != "" && !port.Partial {
			units = append(units, netip.AddrPortFrom(AnyAddress(port.HostNetwork), uint16(port.Value)))
		}
	}
	return units
}

// AddressUnit stands for an address from a CNI file's range, which no two allocations of a node share.
func AddressUnit(address netip.Addr) Unit { return netip.AddrPortFrom(address, 0) }

// AllUnitsOf returns the units of an allocation's ports and addresses.
func AllUnitsOf(alloc *structs.Allocation) []Unit {
	units := UnitsOf(alloc.Ports)
	for _, address := range alloc.Addresses {
		if address.Pool == "" {
			units = append(units, AddressUnit(address.Address.Addr()))
		}
	}
	return units
}

// Claim is what one allocation holds.
type Claim struct {
	Amounts Amounts
	Units   []Unit
	Shares  []Share
}

// ClaimOf returns all that an allocation needs in order to run or, once it is
// vacated, what is still attached.
func ClaimOf(alloc *structs.Allocation) Claim {
	if alloc.Vacated {
		return Claim{}.WithAttachments(alloc)
	}
	return Claim{Amounts: AmountsOf(alloc.Resources), Units: AllUnitsOf(alloc)}.WithAttachments(alloc)
}

// Beyond returns the part of c that other does not cover.
func (c Claim) Beyond(other Claim) Claim {
	excess := Claim{Shares: c.Shares} // a second holder costs nothing
	for _, amount := range c.Amounts {
		excess.Amounts = excess.Amounts.plus(amount.Row, max(0, amount.Quantity-other.Amounts.Of(amount.Row)))
	}
	for _, unit := range c.Units {
		if !slices.Contains(other.Units, unit) {
			excess.Units = append(excess.Units, unit)
		}
	}
	return excess
}

// Charge returns what an allocation costs its node now. While it waits for
// predecessor on the same node the two never run together, so it pays only for
// what it needs beyond that. predecessor may be nil.
func Charge(alloc, predecessor *structs.Allocation) Claim {
	if predecessor == nil || predecessor.NodeID != alloc.NodeID {
		return ClaimOf(alloc)
	}
	return ClaimOf(alloc).Beyond(ClaimOf(predecessor))
}
