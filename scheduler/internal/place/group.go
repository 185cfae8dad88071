package place

import (
	"iter"
	"slices"

	"github.com/berth-scheduler/berth/internal/base/uuid"
	"github.com/berth-scheduler/berth/internal/resource/ledger"
	structs "github.com/berth-scheduler/berth/nomad-structs"
	"github.com/berth-scheduler/berth/scheduler/internal/reconcile"
)

// Target is a group, ready to be checked against nodes.
type Target struct {
	Ask     *Ask
	cluster *Cluster
	job     *structs.Job
	spec    *structs.TaskGroup
}

// Target compiles a group.
func (c *Cluster) Target(job *structs.Job, group *structs.TaskGroup) *Target {
	return &Target{c.askOf(job, group), c, job, group}
}

// Node returns a node, or nil.
func (t *Target) Node(id string) *structs.Node { return t.cluster.Node(id) }

// Feasible reports whether the job still chooses a node, whatever state that is in.
func (t *Target) Feasible(nodeID string) bool {
	slot, known := t.cluster.slots[nodeID]
	if !known {
		return false
	}
	// The job's choices are checked first, so a later failure means that they all hold.
	failure := t.Ask.filter.failure(t.cluster, slot)
	return failure == nil || !failure.chosen
}

// Candidates yields the nodes that would take a replica if they had room.
func (t *Target) Candidates() iter.Seq[*structs.Node] {
	return func(yield func(*structs.Node) bool) {
		t.Ask.filter.prepare(t.cluster)
		for slot := range t.cluster.room {
			if t.cluster.room[slot].open && t.Ask.filter.admits(t.cluster, slot) && !yield(t.cluster.nodes[slot].node) {
				return
			}
		}
	}
}

// IsCandidate reports whether Candidates would yield a node.
func (t *Target) IsCandidate(nodeID string) bool {
	slot, known := t.cluster.slots[nodeID]
	t.Ask.filter.prepare(t.cluster)
	return known && t.cluster.room[slot].open && t.Ask.filter.admits(t.cluster, slot)
}

// Group places the replicas of one group. A session has one at a time.
type Group struct {
	*Target
	// Placed has the placements so far.
	Placed []structs.GroupPlacements

	session        *Session
	rules          rules
	rankings       map[string]*ranking // by kind of demand, made when first needed
	demand         demand              // of the replica being placed
	unmet          *demand             // of the first that found no node
	addresses      []structs.AllocatedAddress
	attached       structs.Allocation         // only its namespace, ENI and volumes
	evictions      map[string]*evictionSearch // by kind of demand
	left           int                        // at most this many more replicas will be placed
	listed         int                        // how many replicas it was given, without their copies
	scratch        []structs.AllocatedPort
	refused        []int // the nodes that turned down a replica bound to them
	summaryCounted bool
	lastCopy       *structs.Allocation // see record
	portSeed       uint64
	wary           bool  // see ranking
	depth          depth // of the last call of obstacle
	// lacksRoom is what LacksRoom found, if it has looked since the last placement.
	lookedForRoom, lacksRoom bool
	// witnesses and hosts are what Explain leaves for Explanation.
	witnesses map[cause]string
	hosts     map[string]bool
}

// Group prepares to place at most limit of the replicas.
func (s *Session) Group(target *Target, replicas []reconcile.Replica, limit int) *Group {
	g := s.group(target, replicas, limit)
	g.drawPortSeed()
	return g
}

func (s *Session) group(target *Target, replicas []reconcile.Replica, limit int) *Group {
	g := &Group{
		Target: target, session: s, rules: rulesOf(target.job, target.spec),
		listed: len(replicas), rankings: map[string]*ranking{},
	}
	for i := range replicas {
		g.left = min(g.left+replicas[i].Count(), limit)
	}
	g.attached.Namespace = s.job.Namespace
	if target.Ask.evictsUpTo > 0 {
		g.evictions = map[string]*evictionSearch{}
	}
	target.Ask.filter.prepare(s.cluster)
	for _, slot := range s.touched {
		known := s.workOn(slot)
		*known = work{account: known.account}
	}
	g.countReplicas()
	for _, replica := range replicas {
		if replica.Previous != nil && replica.Previous.ClientStatus == structs.AllocClientFailed {
			for _, failure := range replica.Reschedules {
				if slot, known := s.cluster.slots[failure.PrevNodeID]; known {
					s.workOn(slot).avoid = true
				}
			}
		}
	}
	return g
}

// Place returns a new allocation for a replica, or nil if no node can take it.
func (g *Group) Place(replica *reconcile.Replica) *structs.Allocation {
	restore := g.discount(replica)
	g.demand = g.demandOf(replica)
	alloc := g.find(replica)
	if alloc == nil {
		alloc = g.preempt(replica)
	}
	if alloc == nil && g.unmet == nil {
		g.unmet = new(g.demand)
	}
	if slot, known := g.cluster.slots[replica.NodeID]; alloc == nil && known {
		g.refused = append(g.refused, slot)
	}
	restore(alloc)
	g.Ask.inherits = g.Ask.inherits || alloc == nil && replica.Predecessor != nil
	return alloc
}

func (g *Group) find(replica *reconcile.Replica) *structs.Allocation {
	if replica.NodeID != "" {
		return g.placeOn(replica.NodeID, replica)
	}
	if g.demand.impossible.reason != "" {
		return nil
	}
	if last := replica.Previous; last != nil && (followsData(g.spec, last) || g.MissesPlugin(last)) {
		if alloc := g.placeOn(last.NodeID, replica); alloc != nil {
			return alloc
		}
	}
	// An update stays where it is, which needs no spare room, unless the job
	// has preferences that deserve a fresh look.
	stays := replica.Outdated() && !g.rules.hasPreferences() || g.prefersOwnNode(replica)
	if stays {
		if alloc := g.placeOn(replica.Predecessor.NodeID, replica); alloc != nil {
			return alloc
		}
	}
	if alloc := g.placeOnBest(replica); alloc != nil {
		return alloc
	}
	if replica.Predecessor != nil && !stays {
		if alloc := g.placeOn(replica.Predecessor.NodeID, replica); alloc != nil {
			return alloc
		}
	}
	if replica.Predecessor != nil && len(g.rules.limits) > 0 {
		clear(g.rankings) // they dropped the value that this replica has just vacated
		return g.placeOnBest(replica)
	}
	return nil
}

// prefersOwnNode reports whether a replica's preferences favour its predecessor's node over all that
// have room. That node may have room only for the successor, in which case the ranking lacks it.
func (g *Group) prefersOwnNode(replica *reconcile.Replica) bool {
	if replica.Predecessor == nil || !g.rules.hasPreferences() {
		return false
	}
	slot, found := g.bestNode()
	return found && g.rules.preferenceFor(g.nodeOf(replica.Predecessor)) > g.rules.preferenceFor(g.cluster.nodes[slot].node)
}

func (g *Group) placeOn(nodeID string, replica *reconcile.Replica) *structs.Allocation {
	filter, missed := g.Ask.filter, false
	if replica.Previous != nil && replica.Previous.NodeID == nodeID {
		filter = g.Ask.homeFilter
		missed = g.MissesPlugin(replica.Previous)
	}
	slot, known := g.cluster.slots[nodeID]
	if !known || !g.cluster.room[slot].open && !missed || filter.failure(g.cluster, slot) != nil {
		return nil
	}
	if g.obstacleIn(slot, g.session.account(slot), inheritance(replica, nodeID)).reason != "" {
		return nil
	}
	return g.commit(slot, replica)
}

func inheritance(replica *reconcile.Replica, nodeID string) ledger.Charge {
	if replica.Predecessor == nil || replica.Predecessor.NodeID != nodeID {
		return ledger.Charge{}
	}
	return ledger.ChargeOf(replica.Predecessor)
}

func (g *Group) placeOnBest(replica *reconcile.Replica) *structs.Allocation {
	if slot, found := g.bestNode(); found {
		return g.commit(slot, replica)
	}
	return nil
}

// bestNode returns the best that has no obstacle to the current demand.
func (g *Group) bestNode() (slot int, found bool) {
	for fresh := false; ; {
		ranking := g.rankings[g.demand.kind]
		if ranking == nil {
			ranking = g.rank()
			fresh = true
			g.rankings[g.demand.kind] = ranking
		}
		if slot, found := ranking.best(); found {
			return slot, true
		}
		if !ranking.partial || fresh && ranking.wary == g.wary {
			return 0, false
		}
		delete(g.rankings, g.demand.kind) // others took the room on the nodes that it kept
	}
}

// obstacle returns what keeps a replica off a node that passes the filter. If
// nothing does, what it would get is in g.scratch, g.addresses and g.attached.
func (g *Group) obstacle(slot int) cause {
	return g.obstacleIn(slot, g.session.account(slot), ledger.Charge{})
}

func (g *Group) obstacleIn(slot int, account *ledger.Account, inherited ledger.Charge) (lacking cause) {
	g.cluster.effort++
	g.cluster.examined++
	g.depth = itsSite
	entry, work := g.cluster.nodes[slot], g.cluster.room[slot].work
	if work != nil && (work.stopping > 0 || g.rules.distinctInJob && work.ofJob > 0 || g.rules.distinctInGroup && work.ofGroup > 0) {
		return cause{reason: structs.ReasonDistinctHosts}
	}
	for _, limit := range g.rules.limits {
		if limit.tallyOf(entry.node).full() {
			return cause{reason: structs.ReasonDistinctProperty, subject: limit.attribute, number: int64(limit.allowed)}
		}
	}
	charge := ledger.Charge{Amounts: g.Ask.request.Amounts}
	if g.Ask.eni || len(g.Ask.volumes) > 0 {
		g.attached.Volumes, lacking = g.chooseVolumes(entry.node, g.attached.Volumes[:0])
		if lacking.reason != "" {
			return lacking
		}
		g.attached.ENI = g.Ask.eniOn(entry.node)
		charge = charge.WithAttachments(&g.attached)
		if row, over := account.AboveCeiling(entry.node, charge); over {
			return g.Ask.shortageOf(row)
		}
		for i := range g.attached.Volumes {
			volume := &g.attached.Volumes[i]
			holders := &g.session.volume(volume.ID).holders
			if row, promised := holders.PromisedSlot(entry.node, account, volume, g.session.isEvicted); promised {
				return g.Ask.shortageOf(row)
			}
		}
		if len(charge.Shares) > 0 && hasUncountedENIs(entry.node, account) {
			return g.Ask.shortageOf(ledger.Row{Kind: ledger.Slots})
		}
	}
	if len(g.Ask.addressRequests) > 0 || g.demand.impossible.reason != "" {
		g.addresses, lacking = g.chooseAddresses(entry, account, inherited.Items, g.addresses[:0])
		if lacking.reason != "" {
			return lacking
		}
	}
	g.depth = max(g.depth, itsRoom)
	if lacking := g.Ask.shortage(entry, account, charge, inherited); lacking.reason != "" {
		return lacking
	}
	g.depth = itsItems
	if lacking := g.Ask.grant(entry, account, inherited); lacking.reason != "" {
		return lacking
	}
	g.scratch, lacking = g.Ask.choosePorts(entry, account, inherited.Items, g.portSeed, g.scratch[:0])
	return lacking
}

// drawPortSeed picks where the next replica's dynamic ports begin. It is drawn once for each replica, and not
// for each node, so that a plan does not depend on how many nodes were examined.
func (g *Group) drawPortSeed() {
	if len(g.Ask.ports) > 0 {
		g.portSeed = g.session.random.Uint64()
	}
}

// commit places a replica on the node that obstacle has just cleared.
func (g *Group) commit(slot int, replica *reconcile.Replica, evicts ...string) *structs.Allocation {
	alloc := g.record(slot, replica, evicts)
	g.session.book(slot, g.Ask.request.Charge(alloc, replica.Predecessor))
	g.session.claimAddresses(alloc)
	g.session.claimVolumes(alloc)
	g.count(alloc, +1)
	g.countSpread(alloc, +1)
	g.left--
	g.lookedForRoom, g.lacksRoom = false, false
	g.drawPortSeed()
	for _, search := range g.evictions {
		search.forget(slot)
	}
	return alloc
}

// record keeps a placement, or only counts it if it is a copy.
func (g *Group) record(slot int, replica *reconcile.Replica, evicts []string) *structs.Allocation {
	nodeID := g.cluster.nodes[slot].node.ID
	if replica.Copies > 0 && g.Ask.isLocal() { // no claim will name it, so a million need not make a million of garbage
		if g.lastCopy == nil {
			g.lastCopy = &structs.Allocation{TaskGroup: g.spec.Name}
		}
		alloc := g.lastCopy
		alloc.NodeID, alloc.Resources, alloc.Ports = nodeID, g.Ask.granted, g.scratch
		alloc.Rollout, alloc.Evicts = replica.Rollout, evicts
		g.session.countCopy(slot, alloc)
		return alloc
	}
	var id [16]byte
	_, _ = g.session.random.Read(id[:]) // cannot fail
	placement := &structs.Placement{
		ID: uuid.Format(id), NodeID: nodeID, Index: replica.Index,
		Ports: slices.Clone(g.scratch), Addresses: slices.Clone(g.addresses),
		ENI: g.attached.ENI, Volumes: slices.Clone(g.attached.Volumes),
		Reschedules: replica.Reschedules, Rollout: replica.Rollout,
		WaitsFor: replica.WaitsFor(), Evicts: evicts,
	}
	if replica.Previous != nil {
		placement.Previous = replica.Previous.ID
	}
	if replica.Copies > 0 {
		alike := structs.GroupPlacements{TaskGroup: g.spec.Name, Resources: g.Ask.granted}
		alloc := alike.Allocation(placement, g.job)
		g.session.countCopy(slot, alloc)
		return alloc
	}
	placed := g.placedAlike(replica)
	placed.Placements = append(placed.Placements, *placement)
	alloc := placed.Allocation(placement, g.job)
	g.session.Live = append(g.session.Live, alloc)
	return alloc
}

// placedAlike returns the placements that hold the same resources as the replica that is being committed.
func (g *Group) placedAlike(replica *reconcile.Replica) *structs.GroupPlacements {
	if len(g.Placed) == 0 || g.Placed[len(g.Placed)-1].Resources != g.Ask.granted {
		next := structs.GroupPlacements{TaskGroup: g.spec.Name, Resources: g.Ask.granted, Retained: replica.Retained}
		if next.Resources == g.Ask.request.Resources { // all that follow will share them
			next.Placements = make([]structs.Placement, 0, min(g.left, g.listed))
		}
		g.Placed = append(g.Placed, next)
	}
	return &g.Placed[len(g.Placed)-1]
}
