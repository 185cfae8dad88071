package place

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/berth-scheduler/berth/internal/resource/ledger"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Nodes are at one site if they reach the same pools and volumes, and have the same limits in the rows that are checked before
// CPU. Two of them that are also short in the same rows refuse a replica for the same cause, so only the first is examined.

// noSite is for a node with limits that its rows do not show.
const noSite = 0

func siteOf(node *structs.Node) uint64 {
	if len(node.Ceilings) > 0 || lacksSlotLimit(node) {
		return noSite
	}
	key := make(signature, 0, 256)
	limit := func(kind ledger.Kind, of string) {
		key.add(strconv.FormatInt(ledger.Limit(node, ledger.Row{Kind: kind, Of: of}), 10))
	}
	key.add(node.Zone)
	if node.Cloud != nil {
		key.add(node.Cloud.VPC, node.Cloud.Subnet)
	}
	key.end()
	if node.ENI != nil {
		key.add(fmt.Sprint(node.ENI.Way, ledger.ENITakesSlot(node)))
	}
	for kind := range ledger.CPU {
		limit(kind, "")
	}
	for i := range node.NodeResources.Networks {
		n := &node.NodeResources.Networks[i]
		key.add(n.Mode, fmt.Sprint(n.NeedsAddresses, n.TakesAddresses, n.SharedLink, len(n.RangeSets) > 0, n.MAC != ""))
		limit(ledger.Addresses, n.Mode)
		if n.SharedLink {
			key.add(n.MAC, fmt.Sprint(n.RangeSets))
		}
	}
	key.end()
	for _, plugin := range node.CSIPlugins {
		if service := plugin.Node; service != nil {
			key.add(plugin.ID, service.Problem, fmt.Sprintf("%d %q", service.MaxVolumes, service.Topology))
		}
	}
	sum := sha256.Sum256(key)
	return binary.BigEndian.Uint64(sum[:]) | 1
}

// SetThorough has each node examined by itself, for tests to compare the results.
func (c *Cluster) SetThorough(thorough bool) { c.thorough = thorough }

// kinship is the same for nodes that refuse a replica alike.
type kinship struct {
	site  uint64
	short uint64 // a digit for each row, which says how much the node lacks; or anyRoom
	class int32  // 0 unless that matters too
}

// anyRoom is for a cause that was found before the node's room was read.
const anyRoom = math.MaxUint64

// depth is how much of a node was read to find its obstacle.
type depth uint8

const (
	itsSite depth = iota
	itsRoom
	itsItems
)

// siteRow is a row of which a replica takes from least to most, depending on the site.
type siteRow struct {
	ledger.Row
	least, most int64
}

// refusals remembers the causes on nodes, for one demand and while nothing is placed.
type refusals struct {
	group   *Group
	rows    []siteRow
	byClass bool
	// special has the slots on which the replica would inherit or share something.
	special map[int]bool
	limits  map[uint64][]int64 // by site, for each row
	causes  map[kinship]cause
	last    struct {
		kinship
		cause
	}
}

// maxSiteVolumes keeps the digits of a kinship within its 64 bits.
const maxSiteVolumes = 8

// newRefusals returns nil where each node must be examined.
func (g *Group) newRefusals() *refusals {
	ask, d := g.Ask, &g.demand
	namesOwn := func(request structs.AddressRequest) bool { return request.Supplied != "" || request.MAC != "" }
	if g.cluster.thorough || len(g.rules.limits) > 0 && g.rules.unique || len(d.volumes) > maxSiteVolumes ||
		len(ask.request.Amounts) > 2*maxSiteVolumes || slices.ContainsFunc(ask.addressRequests, namesOwn) {
		return nil
	}
	r := &refusals{group: g, special: map[int]bool{}, limits: map[uint64][]int64{}, causes: map[kinship]cause{}}
	r.byClass = len(g.rules.limits) > 0 || slices.ContainsFunc(d.needs, func(n need) bool { return n.chosen })
	for _, amount := range ask.request.Amounts {
		if amount.Row.Kind < ledger.CPU {
			r.rows = append(r.rows, siteRow{amount.Row, amount.Quantity, amount.Quantity})
		}
	}
	volumes := int64(len(d.volumes))
	if ask.eni || volumes > 0 {
		r.rows = append(r.rows, siteRow{ledger.Row{Kind: ledger.ENIs}, 1, 1}, siteRow{ledger.Row{Kind: ledger.Slots}, 1, 1 + volumes})
	}
	r.setApart(d.predecessorNode)
	for _, need := range d.volumes {
		if need.volume == nil { // a host volume is a trait
			r.byClass = true
			continue
		}
		r.rows = append(r.rows, siteRow{ledger.Row{Kind: ledger.PluginSlots, Of: need.volume.PluginID}, 1, volumes})
		for _, nodeID := range g.session.volume(need.claim.ID).hosts {
			r.setApart(nodeID)
		}
	}
	return r
}

func (r *refusals) setApart(nodeID string) {
	if slot, known := r.group.cluster.slots[nodeID]; known {
		r.special[slot] = true
	}
}

// known returns the cause on a node if its kin has shown it. Otherwise the kinship is
// the one to remember it under, whose site is noSite if the node has no kin.
func (r *refusals) known(slot int) (kinship, cause) {
	if r == nil {
		return kinship{}, cause{}
	}
	room := &r.group.cluster.room[slot]
	if room.site == noSite || r.special[slot] || room.work != nil && r.group.rules.hasDistinct() {
		return kinship{}, cause{}
	}
	k := kinship{site: room.site, short: anyRoom}
	if r.byClass {
		k.class = room.class
	}
	found := r.causeOf(k)
	if found.reason == "" {
		k = r.withRoom(k, slot)
		found = r.causeOf(k)
	}
	return k, found
}

func (r *refusals) causeOf(k kinship) cause {
	if k != r.last.kinship { // most nodes are like the one before
		found, met := r.causes[k]
		if !met {
			return found
		}
		r.last.kinship, r.last.cause = k, found
	}
	return r.last.cause
}

func (r *refusals) withRoom(k kinship, slot int) kinship {
	g := r.group
	room, entry, account := &g.cluster.room[slot], g.cluster.nodes[slot], g.session.account(slot)
	if modes := g.Ask.request.Resources.Addressed; len(modes) > 0 && entry.limits.networkShortage(modes, account, nil).reason != "" {
		return kinship{}
	}
	k.short = 0
	lack := func(row siteRow, free int64) {
		digits := row.most - row.least + 1
		k.short = k.short*uint64(digits+1) + uint64(min(row.most-min(max(free, -1), row.most), digits))
	}
	for i, limit := range r.limitsAt(k.site, entry) {
		lack(r.rows[i], limit-account.Used(r.rows[i].Row))
	}
	lack(siteRow{least: g.Ask.cpu, most: g.Ask.cpu}, max(room.freeCPU, 0))
	lack(siteRow{least: g.Ask.memory, most: g.Ask.memory}, max(room.freeMemory, 0))
	return k
}

func (r *refusals) limitsAt(site uint64, entry *entry) []int64 {
	if len(r.rows) == 0 {
		return nil
	}
	limits := r.limits[site]
	if limits == nil {
		for _, row := range r.rows {
			limits = append(limits, ledger.Limit(entry.node, row.Row))
		}
		r.limits[site] = limits
	}
	return limits
}

// obstacleAmong is obstacle for a caller that needs only the cause.
func (g *Group) obstacleAmong(r *refusals, slot int) cause {
	kin, found := r.known(slot)
	if found.reason != "" {
		return found
	}
	found = g.obstacle(slot)
	if found.reason == "" || kin.site == noSite || g.depth == itsItems || found.stage() > memoryStage {
		return found
	}
	if g.depth == itsSite {
		kin.short = anyRoom
	}
	r.causes[kin] = found
	return found
}
