package reconcile

import (
	"cmp"
	"iter"
	"maps"
	"slices"

	"github.com/tidwall/btree"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Summary holds a job's allocations by slot, with what was last decided for each slot. A pass decides
// only the slots that have changed since, which in a new summary are all. It is not safe for concurrent use.
type Summary struct {
	byNode bool
	purged bool // it was made without a job, so its first allocation tells the type
	// isExcerpt is set if it has only the slots that ask for work, and so can decide none again.
	isExcerpt bool
	groups    map[string]*groupSummary
	allocs    int
}

// NewSummary returns a summary without allocations. job may be nil.
func NewSummary(job *structs.Job) *Summary {
	return &Summary{byNode: runsOnEachNode(job), purged: job == nil, groups: map[string]*groupSummary{}}
}

func runsOnEachNode(job *structs.Job) bool {
	return job != nil && (job.Type == structs.JobTypeSystem || job.Type == structs.JobTypeSysBatch)
}

// Matches reports whether the summary's slots are of the kind that a job needs. They
// are not if a purged job has made way for one of another type.
func (s *Summary) Matches(job *structs.Job) bool {
	return job == nil || job.Stop || s.byNode == runsOnEachNode(job)
}

// Len returns the number of allocations.
func (s *Summary) Len() int { return s.allocs }

// Groups yields the names of the groups that have allocations, in any order.
func (s *Summary) Groups() iter.Seq[string] {
	return func(yield func(string) bool) {
		for name, group := range s.groups {
			if len(group.versions) > 0 && !yield(name) {
				return
			}
		}
	}
}

// Put adds an allocation, or replaces it with a later form.
func (s *Summary) Put(alloc *structs.Allocation) {
	if s.purged && len(s.groups) == 0 {
		s.byNode = runsOnEachNode(alloc.Job)
	}
	g := s.group(alloc.TaskGroup)
	home := g.slotFor(alloc)
	i, found := home.find(alloc)
	if found {
		g.countAlloc(home.allocs[i], -1)
		if home.occupant.alloc == home.allocs[i] { // or the old form would stay in memory until the next pass
			home.occupant.alloc = alloc
		}
		home.allocs[i] = alloc
	} else {
		s.Remove(alloc) // a promoted canary changes its slot
		home.allocs = slices.Insert(home.allocs, i, alloc)
		s.allocs++
	}
	g.countAlloc(alloc, +1)
	g.noteChange(home)
}

// Remove drops an allocation, if it is there.
func (s *Summary) Remove(alloc *structs.Allocation) {
	g := s.group(alloc.TaskGroup)
	for _, home := range g.slotsOf(alloc) {
		if i, found := home.find(alloc); found {
			g.countAlloc(home.allocs[i], -1)
			home.allocs = slices.Delete(home.allocs, i, i+1)
			s.allocs--
			g.noteChange(home)
		}
	}
}

// Recheck notes that an allocation's node or services have changed.
func (s *Summary) Recheck(alloc *structs.Allocation) {
	g := s.group(alloc.TaskGroup)
	for _, home := range g.slotsOf(alloc) {
		if home != nil {
			g.noteChange(home)
		}
	}
}

// FollowsNodes reports whether RecheckNode matters.
func (s *Summary) FollowsNodes() bool { return s.byNode }

// RecheckNode notes that a node has come, gone or changed, whether or not the job has allocations there.
func (s *Summary) RecheckNode(id string) {
	for _, g := range s.groups {
		if g.byNode != nil {
			g.noteChange(g.slotOn(id))
		}
	}
}

func (s *Summary) group(name string) *groupSummary {
	g := s.groups[name]
	if g == nil {
		g = &groupSummary{}
		if s.byNode {
			g.byNode = map[string]*slot{}
		}
		s.groups[name] = g
	}
	return g
}

// Prune forgets the groups that have no allocations and that a job, which may be nil, does not have.
func (s *Summary) Prune(job *structs.Job) {
	if job == nil || len(s.groups) > len(job.TaskGroups) {
		maps.DeleteFunc(s.groups, func(name string, g *groupSummary) bool {
			return len(g.versions) == 0 && job.LookupTaskGroup(name) == nil
		})
	}
}

// groupSummary is one group's part of a Summary.
type groupSummary struct {
	// slots are by replica index, and nil for a gap that no pass has seen. In a
	// system job they are in no order, and byNode finds them.
	slots    []*slot
	byNode   map[string]*slot
	canaries []*slot // by index

	// These three follow from the allocations alone.
	versions  []version
	runningOn map[string]int      // the running replicas on each node
	newest    *structs.Allocation // what RemovedGroup found, until an allocation changes

	// premises are what the decisions of this epoch rest on, besides each slot's allocations, nodes and services.
	premises   premises
	epoch      uint32
	decidedAt  int64 // the time of the last pass
	seeksNodes bool  // the nodes that would take a replica have yet to get their slots
	// swept counts the slots, from the first, that need no visit unless they are in dirty.
	swept int
	dirty []*slot
	same  map[*structs.Job]bool // whether a version's tasks are those of the job

	totals        [markCount]int32
	lists         *btree.BTreeG[listed] // nil while nothing has been listed
	presence      presences
	postponements postponements
	indexes
}

// version counts a group's allocations of one version of the job.
type version struct {
	job         *structs.Job
	modifyIndex uint64
	allocs      int
	wanted      int // neither canaries nor told to stop
	running     int // by isRunningReplica
}

func (g *groupSummary) countAlloc(alloc *structs.Allocation, delta int) {
	g.newest = nil
	i := slices.IndexFunc(g.versions, func(v version) bool { return v.modifyIndex == alloc.JobModifyIndex })
	if i < 0 {
		i = len(g.versions)
		g.versions = append(g.versions, version{job: alloc.Job, modifyIndex: alloc.JobModifyIndex})
	}
	v := &g.versions[i]
	v.allocs += delta
	if !isCanary(alloc) && !alloc.ToldToStop() {
		v.wanted += delta
	}
	if isRunningReplica(alloc) {
		v.running += delta
		if g.runningOn == nil {
			g.runningOn = map[string]int{}
		}
		g.runningOn[alloc.NodeID] += delta
		if delta < 0 && g.runningOn[alloc.NodeID] == 0 {
			delete(g.runningOn, alloc.NodeID)
		}
	}
	if v.allocs == 0 {
		g.versions = slices.Delete(g.versions, i, i+1)
	}
}

// slotFor returns the slot that an allocation belongs in.
func (g *groupSummary) slotFor(alloc *structs.Allocation) *slot {
	switch {
	case g.byNode != nil:
		return g.slotOn(alloc.NodeID)
	case !isCanary(alloc):
		return g.slotAt(alloc.Index)
	}
	for len(g.canaries) <= alloc.Index {
		canary := newSlot(len(g.canaries))
		canary.canary = true
		g.canaries = append(g.canaries, canary)
		g.noteChange(canary)
	}
	return g.canaries[alloc.Index]
}

// slotsOf returns the slots that may have an allocation in any of its forms. Either may be nil.
func (g *groupSummary) slotsOf(alloc *structs.Allocation) (homes [2]*slot) {
	if g.byNode != nil {
		return [2]*slot{g.byNode[alloc.NodeID]}
	}
	if alloc.Index < len(g.slots) {
		homes[0] = g.slots[alloc.Index]
	}
	if alloc.Index < len(g.canaries) {
		homes[1] = g.canaries[alloc.Index]
	}
	return homes
}

func (g *groupSummary) slotAt(index int) *slot {
	if index >= len(g.slots) {
		g.slots = append(g.slots, make([]*slot, index+1-len(g.slots))...)
	}
	if g.slots[index] == nil {
		g.slots[index] = newSlot(index)
	}
	return g.slots[index]
}

func (g *groupSummary) slotOn(nodeID string) *slot {
	s := g.byNode[nodeID]
	if s == nil {
		s = newSlot(len(g.slots))
		s.nodeID = nodeID
		g.byNode[nodeID] = s
		g.slots = append(g.slots, s)
	}
	return s
}

// noteChange has a slot decided again, since its allocations or what they depend on have changed.
func (g *groupSummary) noteChange(s *slot) {
	s.changed = true
	g.markDirty(s)
}

func (g *groupSummary) markDirty(s *slot) {
	awaitsSweep := !s.canary && int(s.position) >= g.swept
	if !s.dirty && !awaitsSweep {
		s.dirty = true
		g.dirty = append(g.dirty, s)
	}
}

// find returns where an allocation is, or would be, in a slot, which may be nil.
func (s *slot) find(alloc *structs.Allocation) (int, bool) {
	if s == nil {
		return 0, false
	}
	return slices.BinarySearchFunc(s.allocs, alloc, func(a, b *structs.Allocation) int { return cmp.Compare(a.ID, b.ID) })
}
