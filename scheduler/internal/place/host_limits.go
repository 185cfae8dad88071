package place

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/berth-scheduler/berth/internal/resource/ledger"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// hostLimit is the number of a PoolExhausted cause whose detail names a limit other than addresses.
const hostLimit = -1

// hostLimits is what a node's host keeps from allocations, beyond the rows of the ledger.
type hostLimits struct {
	listeners map[int][]structs.HostListener // by port
	networks  []limitedNetwork
}

type limitedNetwork struct {
	*structs.NodeNetwork
	full string // the detail of its cause
}

func hostLimitsOf(node *structs.Node) hostLimits {
	var limits hostLimits
	has := &node.NodeResources
	if len(has.Listeners) > 0 {
		limits.listeners = map[int][]structs.HostListener{}
	}
	for _, listener := range has.Listeners {
		limits.listeners[listener.Port] = append(limits.listeners[listener.Port], listener)
	}
	for i := range has.Networks {
		network := &has.Networks[i]
		if network.MaxAllocations > 0 || len(network.Excludes) > 0 {
			limits.networks = append(limits.networks, limitedNetwork{network, "is full: " + network.LimitedBy})
		}
	}
	return limits
}

// listener returns the host's listener on a port of one of the addresses, or nil.
func (l *hostLimits) listener(port int, addresses []netip.Addr) *structs.HostListener {
	listeners := l.listeners[port]
	for i := range listeners {
		if slices.ContainsFunc(addresses, listeners[i].Covers) {
			return &listeners[i]
		}
	}
	return nil
}

func describeListener(l *structs.HostListener) string {
	where := netip.AddrPortFrom(l.Address, uint16(l.Port))
	return fmt.Sprintf("%s, which listens on %s/%s", cmp.Or(l.Program, "the host"), where, l.Protocol)
}

// networkShortage says which of the modes has no room for another allocation.
// What the replica inherits does not count as used.
func (l *hostLimits) networkShortage(modes []string, account *ledger.Account, inherited ledger.Amounts) cause {
	used := func(mode string) int64 {
		row := ledger.Row{Kind: ledger.Addresses, Of: mode}
		return account.Used(row) - inherited.Of(row)
	}
	for _, network := range l.networks {
		if !slices.Contains(modes, network.Mode) {
			continue
		}
		lacking := cause{reason: structs.ReasonPoolExhausted, subject: network.Mode, number: hostLimit}
		if network.MaxAllocations > 0 && used(network.Mode) >= network.MaxAllocations {
			lacking.detail = network.full
			return lacking
		}
		for _, other := range network.Excludes {
			if used(other.Mode) > 0 || slices.Contains(modes, other.Mode) {
				lacking.detail = fmt.Sprintf("cannot share %s with network %q", other.Needs, other.Mode)
				return lacking
			}
		}
	}
	return cause{}
}
