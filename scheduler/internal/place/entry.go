package place

import (
	"cmp"
	"crypto/sha256"
	"math"
	"slices"

	"github.com/berth-scheduler/berth/internal/resource/ledger"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// entry is what the view knows of a node and its holders.
type entry struct {
	profile
	account   ledger.Account
	stakes    []stake // by priority
	occupancy occupancy
	// usedPlugins are the CSI plugins whose volumes its holders have.
	usedPlugins []string
	forks       int // the cluster's, when the entry was made
}

// profile is the part of an entry that follows from the node alone.
type profile struct {
	node   *structs.Node
	hosts  map[string]*hostNetwork
	traits []trait
	limits hostLimits
	class  [sha256.Size]byte
	site   uint64
}

// stake is the most that evicting a node's holders of one priority could free.
type stake struct {
	priority    int
	cpu, memory int64
}

// Description is a node with its holders, ready to be installed in one view.
type Description struct{ entry *entry }

// Describe does the dear part of SetNode. It needs no view, so many nodes can be described at once.
func Describe(node *structs.Node, holders []*structs.Allocation) Description {
	made := profile{node: node, hosts: hostNetworksOf(node), limits: hostLimitsOf(node), site: siteOf(node)}
	made.traits = traitsOf(node, made.hosts)
	made.class = classKey(node, made.traits)
	return Description{entryOf(made, holders)}
}

func entryOf(of profile, holders []*structs.Allocation) *entry {
	e := &entry{profile: of, account: ledger.Count(holders), occupancy: occupancyOf(of.node, holders)}
	for _, alloc := range holders {
		e.addStake(alloc)
		e.notePlugins(alloc)
	}
	return e
}

func (e *entry) addStake(alloc *structs.Allocation) {
	at, found := slices.BinarySearchFunc(e.stakes, alloc.Job.Priority, func(s stake, priority int) int {
		return cmp.Compare(s.priority, priority)
	})
	if !found {
		e.stakes = slices.Insert(e.stakes, at, stake{priority: alloc.Job.Priority})
	}
	cpu, memory := alloc.Resources.Peak()
	e.stakes[at].cpu += cpu
	e.stakes[at].memory += memory
}

func (e *entry) lowestPriority() int {
	if len(e.stakes) == 0 {
		return math.MaxInt
	}
	return e.stakes[0].priority
}

// mayEvictEnough reports whether a node's holders that an ask may evict have the CPU and memory that it lacks.
func (c *Cluster) mayEvictEnough(ask *Ask, slot int) bool {
	if c.room[slot].lowest > ask.evictsUpTo {
		return false
	}
	freed := c.room[slot]
	for _, stake := range c.nodes[slot].stakes {
		if stake.priority <= ask.evictsUpTo {
			freed.freeCPU += stake.cpu
			freed.freeMemory += stake.memory
		}
	}
	return ask.fitsIn(&freed)
}
