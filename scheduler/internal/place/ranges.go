package place

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/berth-scheduler/berth/internal/feature"
	"github.com/berth-scheduler/berth/internal/resource/ipam"
	"github.com/berth-scheduler/berth/internal/resource/ledger"
	structs "github.com/berth-scheduler/berth/nomad-structs"
	"github.com/berth-scheduler/berth/scheduler/internal/match"
)

// handover has the addresses from CNI files' ranges that a predecessor can pass on.
type handover struct {
	shared []netip.Addr // to a successor on any node
	local  []netip.Addr // to one on its own node
}

func (c *Cluster) handoverOf(predecessor *structs.Allocation) (b handover) {
	if c.level < feature.SharedRanges {
		return b
	}
	for held := range ipam.Claimed(predecessor) {
		address := held.Address.Addr()
		claim := c.claims[address]
		if held.Pool == "" && claim != nil && claim.AllocID == predecessor.ID && c.occupied[address] == 0 &&
			!slices.Contains(predecessor.ForeignAddresses, address) {
			b.shared = append(b.shared, address)
		}
	}
	node := c.Node(predecessor.NodeID)
	if node == nil {
		return b
	}
	shared, local := ipam.Unreserved(node, predecessor)
	for _, address := range shared {
		if c.claims[address] == nil && c.occupied[address] == 1 {
			b.shared = append(b.shared, address)
		}
	}
	b.local = local
	for _, held := range predecessor.Addresses {
		if held.Local {
			b.local = append(b.local, held.Address.Addr())
		}
	}
	return b
}

// rangeChooser finds one replica's addresses in the ranges of one node's CNI files.
type rangeChooser struct {
	*Group
	entry     *entry
	account   *ledger.Account
	inherited []ledger.Item
	chosen    []structs.AllocatedAddress
}

// chooseAll adds an address from each of the ranges' sets, or says what is lacking.
func (r *rangeChooser) chooseAll() cause {
	for _, request := range r.Ask.addressRequests {
		network := r.entry.node.Network(request.Mode)
		sets := r.setsFor(network, request)
		if !network.SharedLink && len(network.RangeSets) > 0 { // its site says nothing of them
			r.depth = itsItems
		}
		if len(sets) > 0 && network.SharedLink && r.cluster.unreconciled[request.Mode] > 0 {
			return cause{reason: structs.ReasonPoolNotReady, subject: request.Mode, number: unreconciled}
		}
		for _, set := range sets {
			address, found := r.choose(network, set)
			if !found {
				return r.shortage(network, set)
			}
			within, _ := set.Find(address)
			r.chosen = append(r.chosen, structs.AllocatedAddress{
				Network: request.Mode, Address: netip.PrefixFrom(address, within.Prefix), Local: !network.SharedLink,
			})
		}
	}
	return cause{}
}

// setsFor returns the sets from each of which the replica needs an address. A pool outranks the file's ranges of its family.
func (r *rangeChooser) setsFor(network *structs.NodeNetwork, request structs.AddressRequest) (sets []structs.RangeSet) {
	// An address that only the node can work out is the plugins' to decide, and counts once it is reported.
	if supplied, known := suppliedOn(r.entry.node, request); known {
		for _, set := range network.RangeSets {
			if !r.poolsOutrank(request.Mode, set) {
				sets = append(sets, narrowed(set, supplied))
			}
		}
		if network.SharedLink && network.NeedsAddresses && len(r.cluster.pools[request.Mode]) == 0 {
			for _, address := range supplied {
				sets = append(sets, only(address, address.BitLen()))
			}
		}
	}
	mac := network.MAC
	if request.MAC != "" {
		mac, _ = match.Value(r.entry.node, request.MAC)
	}
	if mac == "" || !network.SharedLink {
		return sets
	}
	if address, valid := ipam.ForMAC(mac); valid {
		sets = append(sets, only(address, 64))
	}
	return sets
}

func only(address netip.Addr, prefix int) structs.RangeSet {
	return structs.RangeSet{Ranges: []structs.AddressRange{{First: address, Last: address, Prefix: prefix}}}
}

// poolsOutrank holds for a static address of either family, since that plugin forgets its own when it is given any.
func (r *rangeChooser) poolsOutrank(mode string, set structs.RangeSet) bool {
	return slices.ContainsFunc(r.cluster.pools[mode], func(p *pool) bool {
		return set.Static || len(set.Ranges) > 0 && p.bitLen == set.Ranges[0].First.BitLen()
	})
}

// suppliedOn returns the addresses in the job's CNI argument IP, unless only the node can work them out.
func suppliedOn(node *structs.Node, request structs.AddressRequest) (supplied []netip.Addr, known bool) {
	if request.Supplied == "" {
		return nil, true
	}
	list, _ := match.Value(node, request.Supplied)
	for item := range strings.SplitSeq(list, ",") {
		text, _, _ := strings.Cut(item, "/")
		address, err := netip.ParseAddr(text)
		if err != nil {
			return nil, false
		}
		supplied = append(supplied, address)
	}
	return supplied, true
}

// narrowed returns the set with only the address that the job supplies, if that is in it.
func narrowed(set structs.RangeSet, supplied []netip.Addr) structs.RangeSet {
	for _, address := range supplied {
		if within, found := set.Find(address); found {
			return only(address, within.Prefix)
		}
	}
	return set
}

// choose lets a successor elsewhere take a fresh address if there is one, as pools do.
func (r *rangeChooser) choose(network *structs.NodeNetwork, set structs.RangeSet) (netip.Addr, bool) {
	own, inherits := r.ownIn(network, set)
	if inherits && r.demand.predecessorNode == r.entry.node.ID {
		return own, true
	}
	for _, within := range set.Ranges {
		for address := within.First; address.IsValid(); address = address.Next() {
			if network.SharedLink {
				address = r.cluster.taken.NextOutside(address)
			}
			if !within.Contains(address) {
				break
			}
			if r.freeOnNode(network, address) && !slices.Contains(r.entry.occupancy.local, address) {
				return address, true
			}
		}
	}
	return own, inherits
}

// ownIn returns the address in a set that the replica may take over from its predecessor.
func (r *rangeChooser) ownIn(network *structs.NodeNetwork, set structs.RangeSet) (netip.Addr, bool) {
	var candidates []netip.Addr
	switch {
	case network.SharedLink:
		candidates = r.demand.handover.shared
	case r.demand.predecessorNode == r.entry.node.ID:
		candidates = r.demand.handover.local
	}
	for _, address := range candidates {
		if _, found := set.Find(address); found && r.freeOnNode(network, address) {
			return address, true
		}
	}
	return netip.Addr{}, false
}

func (r *rangeChooser) freeOnNode(network *structs.NodeNetwork, address netip.Addr) bool {
	r.depth = itsItems
	item := ledger.AddressItem(address)
	if r.account.Holds(item) && !slices.Contains(r.inherited, item) || slices.Contains(network.Leased, address) {
		return false
	}
	return !slices.ContainsFunc(r.chosen, func(a structs.AllocatedAddress) bool { return a.Address.Addr() == address })
}

// shortage names the holder of a set's only address, where stopping allocations would not help.
func (r *rangeChooser) shortage(network *structs.NodeNetwork, set structs.RangeSet) cause {
	lacking := cause{reason: structs.ReasonPoolExhausted, subject: network.Mode, number: localRange, detail: set.String()}
	if !network.SharedLink {
		return lacking
	}
	lacking.number = sharedRange
	if len(set.Ranges) != 1 || set.Ranges[0].First != set.Ranges[0].Last {
		return lacking
	}
	if mac := ipam.MACOf(set.Ranges[0].First); mac != nil {
		lacking.number, lacking.detail = sharedMAC, mac.String()
	} else if network.NeedsAddresses {
		lacking.number = suppliedAddress
	}
	claim := r.cluster.claims[set.Ranges[0].First]
	if claim == nil {
		return lacking
	}
	if claim.Foreign {
		return usedOutside(network.Mode, claim.Address)
	}
	if node := r.cluster.Node(claim.NodeID); node != nil && node.Status == structs.NodeStatusDown {
		return heldByLostNode(network.Mode, claim.Address, node)
	}
	return lacking
}
