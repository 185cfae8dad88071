package reconcile

import (
	"iter"
	"math"
	"slices"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Replica is an allocation that should exist.
type Replica struct {
	Index  int
	NodeID string // set if no other node will do
	// Previous is the allocation that it replaces, if any. If that is not told
	// to stop yet, it is stopped with Because once the replica is placed.
	Previous *structs.Allocation
	Because  structs.StopCause
	// Predecessor is an allocation that must end first, and whose resources it may inherit.
	Predecessor *structs.Allocation
	Reschedules []structs.RescheduleEvent
	Rollout     *structs.Rollout
	// Retained is set if it runs Previous's version, since the job's own awaits promotion or has failed.
	Retained bool
	// Leaving is set if Previous runs, and is among those that a Presence counts as leaving.
	Leaving bool
	// Copies, if set, makes it stand for that many replicas, from Index on. Their placements are counted and not kept.
	Copies int

	health Health // of Previous, if the replica is Outdated
}

// Count returns how many replicas it stands for.
func (r *Replica) Count() int { return max(r.Copies, 1) }

// Outdated reports whether the replica replaces one that runs, which is then
// both Previous and Predecessor.
func (r *Replica) Outdated() bool { return r.Because == structs.StopUpdated || r.Migrates() }

// Migrates reports whether the replica takes over from a draining node.
func (r *Replica) Migrates() bool { return r.Because == structs.StopMigrated }

// WaitsFor returns the ID of the replica's predecessor, or "".
func (r *Replica) WaitsFor() string {
	if r.Predecessor == nil {
		return ""
	}
	return r.Predecessor.ID
}

// Canary reports whether the replica runs beside the old version until it is promoted.
func (r *Replica) Canary() bool { return r.Rollout != nil && r.Rollout.Canary }

// Stop is an allocation that should not run.
type Stop struct {
	Alloc *structs.Allocation
	Cause structs.StopCause
	Lost  bool
}

// Changes is what one group needs. Its lists are read from the summary as far as
// they are asked for, and so it holds only until the summary next changes.
type Changes struct {
	Stopped int // what Stops yields
	Updated int // what Updates yields
	// Wanted is what Replicas yields. The next three are parts of it.
	Wanted                       int
	Migrated, Replaced, Canaries int
	// Unlisted more are wanted, but are not listed until the others are dealt with.
	Unlisted int
	// HeldUpdates is what Held yields.
	HeldUpdates int
	// Again is set if some of the Unlisted replicas can be listed as soon as the stops are applied.
	Again bool
	// HasExtras is set while a lower count is deferred.
	HasExtras bool
	// Tentative is set if which indexes the group keeps may change with any change to the job's allocations.
	Tentative bool
	// Paced is set if running allocations are to be replaced as the health of others allows.
	Paced bool
	// WatchesUnproven is set if it also matters whether allocations serve whose health is not set yet.
	WatchesUnproven bool
	// Spared are beyond the count, and run on for now. They are leaving, and no Presence counts them.
	Spared  []*structs.Allocation
	Ignored int
	// Holds counts the replicas that wait for something other than a node.
	Holds map[HoldCause]int
	// Occupied counts the replicas that have an allocation, whether or not it runs.
	Occupied int

	r                        *reconciler
	migrations, updates      queue
	inDrain, inDeployment    *structs.Rollout
	newCanaries, newReplicas addition
	// fallbacks counts the migrations, or a system job's updates, that may yet be tried in place of a
	// replica that finds no room. lastFallback is the last that was.
	fallbacks    int
	lastFallback *listed
	screened     *screened
}

// addition counts the indexes beyond the last slot that want a replica.
type addition struct {
	listed   int // one by one
	copies   int // as the copies of one
	unlisted int
}

func (a addition) wanted() int { return a.listed + a.copies }

// Changes must follow a CatchUp that succeeded. Of the indexes that have no history, limit are listed.
// The others are left for later or, with copies, follow as the copies of one.
func (g *Group) Changes(limit int, copies bool) *Changes {
	r := &g.r
	c := &Changes{
		r: r, Stopped: r.totalOf(toWithdraw, toStop), Updated: r.total(toUpdateInPlace),
		Unlisted: r.total(toWithdraw), Again: r.total(toWithdraw) > 0, Ignored: r.total(ignored) + r.total(notDue),
		Occupied: r.total(occupied),
		Paced:    r.total(paced) > 0, WatchesUnproven: r.total(watchesUnproven) > 0,
	}
	if r.group == nil {
		return c
	}
	for i, cause := range holdCauses {
		c.hold(cause, r.total(firstHold+mark(i)))
	}
	toFill := r.total(fresh) + c.addNew(limit, copies)
	c.settleSurplus(toFill)
	c.pace(toFill)
	c.chooseRollouts()
	c.Migrated, c.Replaced, c.Canaries = c.migrations.allowed, c.updates.allowed, r.total(canaryWanted)+c.newCanaries.wanted()
	c.Wanted = r.totalOf(toInherit, toAdd) + c.Migrated + c.Replaced + c.newCanaries.wanted() + c.newReplicas.wanted()
	c.Unlisted += c.newCanaries.unlisted + c.newReplicas.unlisted
	c.fallbacks = limit
	if r.byNode != nil {
		c.fallbacks = math.MaxInt
	}
	return c
}

// addNew asks for the canaries and replicas beyond the last slot, and returns how many of the latter are to be added now.
func (c *Changes) addNew(limit int, copies bool) int {
	r := c.r
	if r.byNode != nil {
		return 0
	}
	list := func(wanted int) addition {
		listed := min(wanted, limit)
		if copies {
			return addition{listed: listed, copies: wanted - listed}
		}
		return addition{listed: listed, unlisted: wanted - listed}
	}
	if r.canarying && !r.paused {
		c.newCanaries = list(max(0, r.canaryCount-len(r.canaries)))
	}
	beyond := max(0, r.below-len(r.slots))
	if r.unpromoted {
		c.hold(r.updateHold(), beyond)
		return 0
	}
	c.newReplicas = list(beyond)
	return beyond
}

// Stops yields the allocations to stop.
func (c *Changes) Stops() iter.Seq[Stop] {
	return func(yield func(Stop) bool) {
		for _, items := range []iter.Seq[listed]{c.r.list(toWithdraw, toStop), part(c.r.covers(), len(c.Spared), math.MaxInt)} {
			for item := range items {
				if !yield(Stop{item.alloc, item.cause, item.lost}) {
					return
				}
			}
		}
	}
}

// Updates yields the allocations to update in place.
func (c *Changes) Updates() iter.Seq[*structs.Allocation] { return c.r.allocsOf(toUpdateInPlace) }

// Stopping yields the allocations that have been told to stop, and may still run.
func (c *Changes) Stopping() iter.Seq[*structs.Allocation] { return c.r.allocsOf(stopping) }

// Successors yields the live allocations that wait for a predecessor.
func (c *Changes) Successors() iter.Seq[*structs.Allocation] { return c.r.allocsOf(waiting) }

func (g *groupSummary) allocsOf(list mark) iter.Seq[*structs.Allocation] {
	return func(yield func(*structs.Allocation) bool) {
		for item := range g.list(list, list) {
			if !yield(item.alloc) {
				return
			}
		}
	}
}

// Replicas yields the replicas to place. Those that can inherit, or have run before, get the room first.
func (c *Changes) Replicas() iter.Seq[Replica] {
	r := c.r
	return func(yield func(Replica) bool) {
		slots := func(items iter.Seq[listed]) bool {
			for item := range items {
				if !yield(c.replicaOf(item)) {
					return false
				}
			}
			return true
		}
		beyond := func(next Replica, added addition) bool {
			for range added.listed {
				if !yield(next) {
					return false
				}
				next.Index++
			}
			next.Copies = added.copies
			return next.Copies == 0 || yield(next)
		}
		more := slots(r.list(toInherit, toInherit)) &&
			slots(r.inLine(c.migrations, 0, c.Migrated)) &&
			slots(r.inLine(c.updates, 0, c.Replaced))
		if left := c.screened; left != nil {
			_ = more && slots(slices.Values(left.passed)) && left.rest != nil && slots(r.listFrom(*left.rest, toAdd))
			return
		}
		_ = more && slots(r.list(toReplace, toAddCanary)) &&
			beyond(r.canaryAt(len(r.canaries)), c.newCanaries) &&
			slots(r.list(toAdd, toAdd)) &&
			beyond(c.withVersion(Replica{Index: len(r.slots)}), c.newReplicas)
	}
}

// Held yields the updates that wait for the new replicas, unless none of those finds room.
func (c *Changes) Held() iter.Seq[Replica] {
	return c.updatesFrom(c.Replaced, c.Replaced+c.HeldUpdates)
}

// Outdated yields the replicas that are to be updated, in this plan or a later one.
func (c *Changes) Outdated() iter.Seq[Replica] { return c.updatesFrom(0, c.updates.waiting) }

func (c *Changes) updatesFrom(from, to int) iter.Seq[Replica] {
	return func(yield func(Replica) bool) {
		for item := range c.r.inLine(c.updates, from, to) {
			if !yield(c.replicaOf(item)) {
				return
			}
		}
	}
}

// replicaOf decides a slot again, which spares the summary a copy of each replica.
func (c *Changes) replicaOf(item listed) Replica { return c.withVersion(c.r.decide(item.slot).replica) }

// StandsForRest reports whether the replicas after one can find no room if it finds none.
// lacksRoom is asked whether all nodes lack what every replica needs, if they need different things too.
func (c *Changes) StandsForRest(replica *Replica, lacksRoom func() bool) bool {
	r := c.r
	if replica.Predecessor != nil || replica.NodeID != "" || r.held || c.HasExtras || len(r.group.CSIPlugins()) > 0 {
		return false
	}
	return !namesResources(r.group) || lacksRoom()
}

// MayScreen reports whether Screen could leave anything out.
func (c *Changes) MayScreen() bool {
	return c.r.byNode != nil && !c.r.held && c.r.totalOf(toReplace, toAdd) > 0
}

// Screen has Replicas leave out those without a predecessor whose node refuses them. It asks until limit nodes have not.
func (c *Changes) Screen(refuses func(nodeID string) bool, limit int) {
	c.screened = &screened{}
	for item := range c.r.list(toReplace, toAdd) {
		if len(c.screened.passed) >= limit {
			c.screened.rest = new(item)
			return
		}
		if !refuses(item.slot.nodeID) {
			c.screened.passed = append(c.screened.passed, item)
		}
	}
}

// screened is what Screen has left.
type screened struct {
	passed []listed
	rest   *listed // the first that it did not come to, if any
}

// NextFallback returns the replica to try in place of one that found no room, or nil.
// A stuck replica that does not serve has no fallback: it is down already, and the fallback would be too.
func (c *Changes) NextFallback(stuck *Replica) *Replica {
	boundToNode := stuck.Outdated() && stuck.NodeID != ""
	if !stuck.Migrates() && !boundToNode || stuck.health < Serving || c.fallbacks == 0 {
		return nil
	}
	q := c.migrations
	if boundToNode {
		q = c.updates
	}
	if q.allowed == q.waiting {
		return nil
	}
	rest := c.r.inLine(q, q.allowed, q.waiting)
	if c.lastFallback != nil {
		rest = part(c.r.listFrom(*c.lastFallback, q.first.at(Serving)), 1, 2)
	}
	for item := range rest {
		next := c.replicaOf(item)
		if next.Retained != stuck.Retained || next.Retained && next.Previous.Job != stuck.Previous.Job {
			break // it runs another version
		}
		c.fallbacks--
		c.lastFallback = &item
		return &next
	}
	return nil
}
