package reconcile

import (
	"math"
	"slices"
	"time"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Context is what the groups of a job have in common in one pass.
type Context struct {
	Summary    *Summary
	Job        *structs.Job        // nil if it is purged
	Deployment *structs.Deployment // that of the job's version, or nil
	Node       func(id string) *structs.Node
	Services   Registry
	Level      int // the cluster's feature level
	Now        time.Time
	// Effort is about how many more slots and allocations the pass may look at.
	Effort int

	decision      decision // the space for one slot's at a time
	lastNode      *structs.Node
	oldestRunning uint64 // 0 until it is needed
}

// Group reconciles one group in one pass.
type Group struct{ r reconciler }

type reconciler struct {
	*groupSummary
	*decision
	context  *Context
	job      *structs.Job
	group    *structs.TaskGroup // nil if it is not wanted
	nodes    func() Nodes
	services Registry
	now      time.Time
	fixed    bool // by hasFixedIndexes
	rollout
}

// node remembers its last answer, since the rules for one slot ask again and again.
func (r *reconciler) node(id string) *structs.Node {
	if last := r.context.lastNode; last == nil || last.ID != id {
		r.context.lastNode = r.context.Node(id)
	}
	return r.context.lastNode
}

// premises are what every decision in a group rests on. If one changes, all slots are decided again.
type premises struct {
	wanted, stopped bool
	job, group      uint64 // the JobModifyIndex of the job, and of the version that has the group
	level           int
	rollout         rollout
}

// Group begins a group of a version, which is the job's unless that has removed the group.
// nodes is called only if there is something to decide, and should be cheap from then on.
func (c *Context) Group(version *structs.Job, group *structs.TaskGroup, nodes func() Nodes) *Group {
	g := c.begin(group.Name)
	r := &g.r
	r.group, r.nodes, r.fixed = group, nodes, hasFixedIndexes(c.Job, group)
	r.rollout = rolloutOf(c.Deployment, group)
	r.assume(premises{wanted: true, job: c.Job.JobModifyIndex, group: version.JobModifyIndex, level: c.Level, rollout: r.rollout})
	return g
}

// Unwanted begins a group that is to be stopped.
func (c *Context) Unwanted(name string) *Group {
	g := c.begin(name)
	g.r.assume(premises{stopped: c.Job == nil || c.Job.Stop})
	return g
}

func (c *Context) begin(name string) *Group {
	return &Group{reconciler{
		groupSummary: c.Summary.group(name), decision: &c.decision, context: c,
		job: c.Job, services: c.Services, now: c.Now,
	}}
}

// assume begins a new epoch if the premises have changed. That voids every decision without visiting it.
func (r *reconciler) assume(next premises) {
	g := r.groupSummary
	now := r.now.UnixNano()
	clockWentBack := now < g.decidedAt // so what was due may no longer be
	g.decidedAt = now
	hasSurplus := r.countsIndexes() && len(g.slots) > *r.group.Count
	if g.epoch > 0 && g.premises == next && !clockWentBack && (g.roster.isUsable() || !hasSurplus) {
		return
	}
	g.premises = next
	g.epoch++
	g.swept = 0
	g.totals, g.lists, g.presence, g.same = [markCount]int32{}, nil, presences{}, nil
	g.indexes, g.postponements = indexes{}, postponements{}
	if hasSurplus {
		g.roster = newRoster(len(g.slots))
	}
	for _, canary := range g.canaries {
		g.markDirty(canary)
	}
	switch {
	case r.group == nil:
	case g.byNode == nil:
		g.below = *r.group.Count
	default:
		g.seeksNodes = *r.group.Count > 0
	}
}

// groupEffort is what it costs, in slots, to compile a group and to compare its versions.
const groupEffort = 16

// CatchUp decides the slots that have changed, and reports whether the pass's effort was enough for all.
// If it was not, a later pass goes on from there.
func (g *Group) CatchUp() bool {
	r := &g.r
	if r.context.Summary.isExcerpt {
		return true
	}
	r.followOldest()
	r.wakeDue()
	if len(r.dirty) > 0 || r.swept < len(r.slots) {
		if r.context.Effort <= 0 {
			return false
		}
		defer func() { r.context.Effort -= groupEffort }()
	}
	if r.seeksNodes {
		r.seeksNodes = false
		for node := range r.nodes().Candidates() {
			r.slotOn(node.ID)
		}
	}
	if !r.decideChanged() {
		return false
	}
	r.chooseIndexes()
	if !r.decideChanged() {
		return false
	}
	r.slots, r.canaries = r.trim(r.slots), r.trim(r.canaries)
	r.swept = len(r.slots)
	r.decideVolatile()
	return true
}

func (r *reconciler) decideChanged() bool {
	for len(r.dirty) > 0 || r.swept < len(r.slots) {
		if r.context.Effort <= 0 {
			return false
		}
		s := r.nextChanged()
		r.context.Effort -= max(1, len(s.allocs))
		r.findOccupant(s)
		r.record(s, r.decide(s))
		if r.byNode != nil && len(s.allocs)+len(s.marks) == 0 {
			r.dropNode(s)
		}
	}
	r.dirty = nil
	return true
}

func (r *reconciler) nextChanged() *slot {
	last := len(r.dirty) - 1
	if last < 0 {
		s := r.slotAt(r.swept)
		s.changed = true
		r.swept++
		return s
	}
	s := r.dirty[last]
	r.dirty = slices.Delete(r.dirty, last, last+1)
	s.dirty = false
	return s
}

// dropNode drops the slot of a node that has no allocations and wants none. The last slot takes its place.
func (g *groupSummary) dropNode(s *slot) {
	last := len(g.slots) - 1
	moved := g.slots[last]
	wasSwept := last < g.swept
	g.slots[s.position], moved.position = moved, s.position
	g.slots = slices.Delete(g.slots, last, last+1)
	g.swept = min(g.swept, last)
	delete(g.byNode, s.nodeID)
	if !wasSwept && moved != s {
		g.markDirty(moved)
	}
}

// trim drops the empty slots at the end. Indexes beyond the last slot are only counted.
func (r *reconciler) trim(slots []*slot) []*slot {
	end := len(slots)
	for r.byNode == nil && end > 0 && len(slots[end-1].allocs) == 0 {
		end--
		r.forget(slots[end])
	}
	return slices.Delete(slots, end, len(slots))
}

func (r *reconciler) decideVolatile() {
	if r.total(volatile) == 0 {
		return
	}
	for _, item := range slices.Collect(r.list(volatile, volatile)) {
		r.record(item.slot, r.decide(item.slot))
	}
}

// oldestRunningVersion returns the JobModifyIndex of the oldest version that any of the job's replicas runs, or 0.
func (c *Context) oldestRunningVersion() uint64 {
	if c.oldestRunning == 0 {
		c.oldestRunning = math.MaxUint64
		for _, g := range c.Summary.groups {
			for _, v := range g.versions {
				if v.running > 0 {
					c.oldestRunning = min(c.oldestRunning, v.modifyIndex)
				}
			}
		}
	}
	if c.oldestRunning == math.MaxUint64 {
		return 0
	}
	return c.oldestRunning
}
