package place

import (
	"net/netip"
	"slices"

	"github.com/berth-scheduler/berth/internal/feature"
	"github.com/berth-scheduler/berth/internal/resource/ledger"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// split gives a named host network a part for each of its addresses of the advertised family, if there
// are several. The other family stays with the first. The default network is never split, since tasks
// that name no host network commonly listen on all addresses.
func (h *hostNetwork) split() {
	var alike, rest []netip.Addr
	for _, address := range h.addresses {
		if address.Is4() == h.addresses[0].Is4() {
			alike = append(alike, address)
		} else {
			rest = append(rest, address)
		}
	}
	if h.name == structs.DefaultHostNetwork || len(alike) < 2 {
		return
	}
	for _, address := range alike {
		part := &hostNetwork{name: h.name, reserved: h.reserved, addresses: append([]netip.Addr{address}, rest...)}
		// A holder of the whole network is in the way of every part.
		part.claimed = append(slices.Clip(part.addresses), ledger.AnyAddress(h.name))
		h.parts = append(h.parts, part)
		rest = nil
	}
}

// partFor returns where on a host network a static port should go: where the replica's predecessor has it, or
// else on the first part on which it is free. If there is none, the part that it returns says what is in the way.
func (a *Ask) partFor(ask portAsk, entry *entry, network *hostNetwork, account *ledger.Account,
	inherited []ledger.Item, chosen []structs.AllocatedPort,
) *hostNetwork {
	if len(network.parts) == 0 || ask.dynamic || ask.IgnoreCollision || a.level < feature.PortPerAddress {
		return network
	}
	var firstFree *hostNetwork
	for _, part := range network.parts {
		if !part.free(ask.Value, account, inherited, chosen) || entry.limits.listener(ask.Value, part.addresses) != nil {
			continue
		}
		if slices.Contains(inherited, ledger.PortItem(part.addresses[0], ask.Value)) {
			return part
		}
		if firstFree == nil {
			firstFree = part
		}
	}
	if firstFree == nil {
		return network.parts[0]
	}
	return firstFree
}
