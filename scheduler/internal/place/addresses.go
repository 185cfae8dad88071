package place

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/berth-scheduler/berth/internal/resource/ipam"
	"github.com/berth-scheduler/berth/internal/resource/ledger"
	structs "github.com/berth-scheduler/berth/nomad-structs"
	"github.com/berth-scheduler/berth/scheduler/internal/reconcile"
)

// The ways in which a pool is not ready, or addresses are lacking, as cause.number.
const (
	noPool int64 = iota
	noCapability
	unreconciled
	noSubnet
	poolProblem
	ofVolume // the cause is a volume's, not a network's
	sharedRange
	localRange
	foreignHolder
	sharedMAC
	suppliedAddress
)

// demand is what one replica needs from the pools: an address for each network
// and each family that the network has pools of. It has the replica's volumes too.
type demand struct {
	needs   []need
	volumes []volumeNeed
	// predecessorNode is the predecessor's node, if there is one.
	predecessorNode string
	handover        handover
	// impossible is set if no node could meet the demand.
	impossible cause
	// kind is the same for replicas that the same nodes can serve.
	kind string
}

type need struct {
	mode  string
	pools []*pool // those of one family
	// own is the replica's fixed or sticky address or, if optional, its predecessor's.
	own      netip.Addr
	optional bool
	// chosen is set if the job has picked the pools, by name or by an address.
	chosen bool
}

func (g *Group) demandOf(replica *reconcile.Replica) (d demand) {
	if replica.Predecessor != nil {
		d.predecessorNode = replica.Predecessor.NodeID
	}
	if replica.Predecessor != nil && len(g.Ask.addressRequests) > 0 {
		d.handover = g.cluster.handoverOf(replica.Predecessor)
	}
	if len(d.handover.shared) > 0 {
		d.kind = d.predecessorNode + ";" // Its ranges say which nodes can take those addresses.
	}
	for _, request := range g.Ask.addressRequests {
		pools := slices.DeleteFunc(slices.Clone(g.cluster.pools[request.Mode]), func(p *pool) bool { return !p.among(request.Subnets) })
		switch {
		case len(pools) == 0 && len(request.Subnets) > 0:
			detail := strings.Join(request.Subnets, ", ")
			d.impossible = cause{reason: structs.ReasonPoolNotReady, subject: request.Mode, number: noSubnet, detail: detail}
		case len(pools) == 0 && request.Keeps():
			d.impossible = cause{reason: structs.ReasonPoolNotReady, subject: request.Mode, number: noPool}
		case request.Fixed.IsValid() && poolWith(pools, request.Fixed) == nil:
			detail := request.Fixed.String() + " is in none of its pools"
			d.impossible = cause{reason: structs.ReasonAllocationFailed, subject: request.Mode, detail: detail}
		}
		for _, bitLen := range [...]int{32, 128} {
			n := need{mode: request.Mode, pools: slices.DeleteFunc(slices.Clone(pools), func(p *pool) bool { return p.bitLen != bitLen })}
			n.chosen = len(request.Subnets) > 0 || request.Fixed.IsValid()
			if len(n.pools) == 0 {
				continue
			}
			n.own, n.optional = g.ownAddress(request, bitLen, replica)
			if poolWith(n.pools, n.own) == nil {
				n.own = netip.Addr{}
			} else {
				d.kind += fmt.Sprint(poolWith(n.pools, n.own).Name, n.optional, ";")
				if impossible := g.addressObstacle(n, replica); impossible.reason != "" {
					d.impossible = impossible
				}
			}
			d.needs = append(d.needs, n)
		}
	}
	g.addVolumes(&d, replica)
	return d
}

// keptAddress returns a replica's sticky address of one family, or the zero one.
func (g *Group) keptAddress(request structs.AddressRequest, bitLen, index int) (kept netip.Addr) {
	if !request.Sticky || g.session.Kept == nil {
		return kept
	}
	for claim := range g.session.Kept(g.spec.Name, index) {
		if claim.Index != index {
			break
		}
		if claim.Network == request.Mode && claim.Address.BitLen() == bitLen {
			kept = claim.Address
		}
	}
	return kept
}

func (g *Group) ownAddress(request structs.AddressRequest, bitLen int, replica *reconcile.Replica) (own netip.Addr, optional bool) {
	if request.Fixed.BitLen() == bitLen {
		return request.Fixed, false
	}
	if kept := g.keptAddress(request, bitLen, replica.Index); kept.IsValid() {
		return kept, false
	}
	if replica.Predecessor != nil {
		for held := range ipam.Claimed(replica.Predecessor) {
			address := held.Address.Addr()
			contested := g.cluster.occupied[address] > 0 || slices.Contains(replica.Predecessor.ForeignAddresses, address)
			if held.Network == request.Mode && address.BitLen() == bitLen && (request.Sticky || !contested) {
				return address, !request.Sticky
			}
		}
	}
	return netip.Addr{}, false
}

// addressObstacle says who is in the way of a replica's own address.
func (g *Group) addressObstacle(n need, replica *reconcile.Replica) cause {
	claim, job := g.cluster.claims[n.own], g.session.job
	switch {
	case claim != nil && claim.Foreign, replica.Predecessor != nil && slices.Contains(replica.Predecessor.ForeignAddresses, n.own):
		return usedOutside(n.mode, n.own)
	case g.cluster.occupied[n.own] > 0:
		detail := fmt.Sprintf("%s is in use by a node, a server, or an allocation that has it from no pool", n.own)
		return cause{reason: structs.ReasonAllocationFailed, subject: n.mode, detail: detail}
	case claim == nil:
		return cause{}
	}
	taker := &structs.AddressClaim{Namespace: job.Namespace, JobID: job.ID, TaskGroup: g.spec.Name, Index: replica.Index}
	impossible := cause{reason: structs.ReasonAllocationFailed, subject: n.mode}
	switch node := g.cluster.Node(claim.NodeID); {
	case ipam.MayTake(claim, taker, replica.WaitsFor()):
		return cause{}
	case node != nil && node.Status == structs.NodeStatusDown:
		return heldByLostNode(n.mode, n.own, node)
	case ipam.SameReplica(claim, taker):
		impossible.detail = fmt.Sprintf("%s is not released yet by the replica's last allocation", n.own)
	case claim.Namespace != job.Namespace: // whose jobs this one's owner may not see
		impossible.detail = fmt.Sprintf("%s is taken by a job of another namespace", n.own)
	default:
		impossible.detail = fmt.Sprintf("%s is taken by job %q", n.own, claim.JobID)
	}
	return impossible
}

func heldByLostNode(mode string, address netip.Addr, node *structs.Node) cause {
	held := address.String()
	if mac := ipam.MACOf(address); mac != nil {
		held = "MAC address " + mac.String()
	}
	detail := fmt.Sprintf("%s is held on node %q, which is down", held, node.Name)
	return cause{reason: structs.ReasonHeldByLostNode, subject: mode, detail: detail}
}

func usedOutside(mode string, address netip.Addr) cause {
	return cause{reason: structs.ReasonAllocationFailed, subject: mode, number: foreignHolder, detail: address.String()}
}

// chooseAddresses appends a replica's addresses on a node to chosen, or says what is lacking.
func (g *Group) chooseAddresses(entry *entry, account *ledger.Account, inherited []ledger.Item,
	chosen []structs.AllocatedAddress,
) ([]structs.AllocatedAddress, cause) {
	node, lacking := entry.node, g.demand.impossible
	for _, need := range g.demand.needs {
		// A cloud takes its time to give an ENI's address back.
		address, missing := need.choose(node, g.demand.predecessorNode == node.ID && need.mode != structs.NetworkModeENI)
		if missing.reason == structs.ReasonPoolExhausted {
			return chosen, missing
		}
		lacking = cmp.Or(lacking, missing)
		chosen = append(chosen, address)
	}
	for _, request := range g.Ask.addressRequests {
		notReady := cause{reason: structs.ReasonPoolNotReady, subject: request.Mode}
		switch network, pooled := node.Network(request.Mode), len(g.cluster.pools[request.Mode]) > 0; {
		case !pooled && network.NeedsAddresses && request.Supplied == "":
			notReady.number = noPool
		case pooled && !network.TakesAddresses:
			notReady.number = noCapability
		case pooled && g.cluster.unreconciled[request.Mode] > 0:
			notReady.number = unreconciled
		default:
			continue
		}
		lacking = cmp.Or(lacking, notReady)
	}
	if lacking.reason != "" {
		return chosen, lacking
	}
	ranges := rangeChooser{g, entry, account, inherited, chosen}
	lacking = ranges.chooseAll()
	return ranges.chosen, lacking
}

// choose lets a successor elsewhere take a fresh address if there is one, so
// that it need not wait for its predecessor's teardown.
func (n need) choose(node *structs.Node, succeedsHere bool) (structs.AllocatedAddress, cause) {
	from := func(p *pool, address netip.Addr) (structs.AllocatedAddress, cause) {
		prefixed := netip.PrefixFrom(address, p.Prefix)
		return structs.AllocatedAddress{Network: n.mode, Pool: p.Name, Address: prefixed, Gateway: p.Gateway}, cause{}
	}
	var home *pool
	if n.own.IsValid() {
		home = poolWith(n.pools, n.own)
		switch {
		case home.Problem != "" && !n.optional:
			return structs.AllocatedAddress{}, home.notReady()
		case home.Problem != "":
			home = nil
		case ipam.Covers(home.IPPool, node) && n.withheld(home, node).reason != "":
			if !n.optional {
				return structs.AllocatedAddress{}, n.withheld(home, node)
			}
			home = nil
		case ipam.Covers(home.IPPool, node) && (succeedsHere || !n.optional):
			return from(home, n.own)
		case !n.optional:
			return structs.AllocatedAddress{}, cause{reason: structs.ReasonZoneMismatch, subject: n.mode, detail: home.Zone}
		}
	}
	lacking := cause{reason: structs.ReasonPoolNotReady, subject: n.mode, number: noPool}
	for _, pool := range n.pools {
		switch address, found := pool.free.Lowest(); {
		case !ipam.Reaches(pool.IPPool, node):
		case !ipam.Covers(pool.IPPool, node):
			if lacking.detail == "" {
				lacking.reason = structs.ReasonZoneMismatch
			}
		case n.withheld(pool, node).reason != "":
			if lacking.detail == "" {
				lacking = n.withheld(pool, node)
			}
		case !found:
			lacking = cause{reason: structs.ReasonPoolExhausted, subject: n.mode, detail: pool.Name}
		case pool.Problem == "":
			return from(pool, address)
		case lacking.reason != structs.ReasonPoolExhausted:
			lacking = pool.notReady()
		}
	}
	if home != nil && ipam.Covers(home.IPPool, node) {
		return from(home, n.own)
	}
	return structs.AllocatedAddress{}, lacking
}

func (p *pool) notReady() cause {
	detail := fmt.Sprintf("pool %s is not ready: %s", p.Name, p.Problem)
	return cause{reason: structs.ReasonPoolNotReady, subject: p.Network, number: poolProblem, detail: detail}
}
