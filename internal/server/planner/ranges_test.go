package planner

import (
	"cmp"
	"net/netip"
	"strings"

	"github.com/berth-scheduler/berth/internal/resource/ipam"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// rangedNetwork builds a network whose file has one address, or a range FIRST-LAST.
func rangedNetwork(mode, addresses string, shared bool) structs.NodeNetwork {
	first, last, _ := strings.Cut(addresses, "-")
	r := structs.AddressRange{First: netip.MustParseAddr(first), Last: netip.MustParseAddr(cmp.Or(last, first)), Prefix: 16}
	return structs.NodeNetwork{Mode: mode, SharedLink: shared, RangeSets: []structs.RangeSet{{Ranges: []structs.AddressRange{r}}}}
}

// addressReport has a node say that an allocation "uses" an address, or that its own have a "foreign" holder.
func (w *world) addressReport(verb string, args []string) state.Command {
	alloc := w.live(args[0])
	report := structs.AllocReport{ID: alloc.ID, ClientStatus: structs.AllocClientRunning}
	if verb == "uses" {
		address := netip.PrefixFrom(netip.MustParseAddr(args[1]), 16)
		report.Networks = []structs.AllocNetwork{{Mode: alloc.Group().Networks[0].Mode, Addresses: []netip.Prefix{address}}}
	} else {
		report.ClientStatus, report.NodeFault, report.Vacated = structs.AllocClientFailed, true, true
		report.ForeignAddresses = []netip.Addr{alloc.Addresses[0].Address.Addr()}
	}
	return &state.ReportAllocs{Stamp: w.stamp(), NodeID: alloc.NodeID, Reports: []structs.AllocReport{report}}
}

// meetsForeignHolder now and then fails a task, as if another machine had answered for its address.
func (m *machine) meetsForeignHolder(t *task) bool {
	for held := range ipam.Claimed(t.alloc) {
		if held.Network != structs.NetworkModeENI && m.chance(3) {
			t.foreign = []netip.Addr{held.Address.Addr()}
			m.end(t, structs.AllocClientFailed)
			return true
		}
	}
	return false
}
