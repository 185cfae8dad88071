package ledger

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Item is a thing with at most one holder on its node. Its kind decides which fields name it.
type Item struct {
	Address netip.Addr
	Number  uint16
	Kind    Kind
}

func (i Item) compare(other Item) int {
	if i.Number != other.Number {
		return int(i.Number) - int(other.Number)
	}
	return cmp.Or(int(i.Kind)-int(other.Kind), i.Address.Compare(other.Address))
}

func (i Item) String() string {
	if i.Address.IsValid() {
		return netip.AddrPortFrom(i.Address, i.Number).String()
	}
	return fmt.Sprintf("number %d of the %s", i.Number, Kinds[i.Kind].Name)
}

// PortItem stands for a port on one host address.
func PortItem(address netip.Addr, port int) Item { return Item{address, uint16(port), Ports} }

// AddressItem stands for an address from a CNI file's range.
func AddressItem(address netip.Addr) Item { return Item{Address: address, Kind: Addresses} }

// AnyAddress stands for a host network as a whole. A port is held on it too, so
// that it stays taken when the host's addresses change.
func AnyAddress(hostNetwork string) netip.Addr { return netip.IPv6Unspecified().WithZone(hostNetwork) }

// PortItems returns the items that ports take.
func PortItems(ports []structs.AllocatedPort) []Item {
	items := slices.Grow([]Item(nil), 2*len(ports)) // Most are on one address, and on AnyAddress.
	for _, port := range ports {
		if port.IgnoreCollision {
			continue
		}
		for _, address := range port.HostIPs {
			items = append(items, PortItem(address, port.Value))
		}
		if port.HostNetwork != "" && !port.Partial {
			items = append(items, PortItem(AnyAddress(port.HostNetwork), port.Value))
		}
	}
	return items
}

// ItemsOf returns all of an allocation's items: its ports, its addresses, and what its tasks were granted.
func ItemsOf(alloc *structs.Allocation) []Item {
	items := PortItems(alloc.Ports)
	for _, address := range alloc.Addresses {
		if address.Pool == "" {
			items = append(items, AddressItem(address.Address.Addr()))
		}
	}
	for kind := range kindCount {
		if spec := Kinds[kind].items; spec != nil {
			items = append(items, spec.heldIn(alloc.Resources)...)
		}
	}
	return items
}

// itemSpec describes a kind of which a task asks for a number, and is granted particular ones.
// Each item also counts as one in the kind's row.
type itemSpec struct {
	// offered returns a new list of a node's items, in the order in which they are given out.
	offered func(*structs.Node) []Item
	wanted  func(*structs.Task) int64
	// grant chooses a task's items among the free ones, and writes them into its share with whatever
	// else they cost on the node. It reports whether enough of them were of use.
	grant func(node *structs.Node, task *structs.Task, free []Item, share *structs.AllocatedTask) bool
	// held reads back what grant wrote.
	held func(*structs.AllocatedTask) []Item
}

// heldIn lists each item once, although tasks that never run together may both have it.
func (s *itemSpec) heldIn(resources *structs.AllocatedResources) (items []Item) {
	for i := range resources.Tasks {
		items = append(items, s.held(&resources.Tasks[i])...)
	}
	slices.SortFunc(items, Item.compare)
	return slices.Compact(items)
}
