package state

import (
	"slices"

	"github.com/berth-scheduler/berth/internal/server/state/table"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

//msgp:ignore awaitedRow awaitedKey awaitedChanges

// awaitedAllocs counts the allocations that a deployment may wait for, so that showing
// one reads none of them. Snapshots leave it out and recount.
var awaitedAllocs = declare(&Table[awaitedRow]{
	name:     "awaited",
	identify: func(r *awaitedRow) (string, string) { return r.job.Namespace, r.job.ID },
	indexes:  table.Indexes[awaitedRow]{byID: func(r *awaitedRow) []byte { return r.key() }},
})

type awaitedRow struct {
	awaitedKey
	count int // never 0
}

// awaitedKey names a group's allocations that a deployment has started and that have
// not proved healthy or, without a deployment, those that are withheld from their nodes.
type awaitedKey struct {
	job          JobKey
	group        string
	deploymentID string
}

func (k awaitedKey) key() []byte {
	return slices.Concat(k.job.key(), nameKey(k.group), nameKey(k.deploymentID))
}

// awaitedKeyOf returns the zero key for an allocation, which may be nil, that is not counted.
func awaitedKeyOf(alloc *structs.Allocation) awaitedKey {
	if alloc == nil || alloc.ToldToStop() {
		return awaitedKey{}
	}
	switch phase, rollout := alloc.Phase(), alloc.Rollout; {
	case phase < structs.PhaseAssigned:
		return awaitedKey{job: AllocJob(alloc), group: alloc.TaskGroup}
	case phase == structs.PhaseUnknown: // its silence says nothing of the version
	case rollout != nil && rollout.DeploymentID != "" && (rollout.Healthy == nil || !*rollout.Healthy):
		return awaitedKey{AllocJob(alloc), alloc.TaskGroup, rollout.DeploymentID}
	}
	return awaitedKey{}
}

// awaitedChanges has what is yet to be added to the counts, so that a batch writes each of them once.
type awaitedChanges map[awaitedKey]int

// count follows the replacement of old by alloc, either of which may be nil.
func (c awaitedChanges) count(old, alloc *structs.Allocation) {
	was, is := awaitedKeyOf(old), awaitedKeyOf(alloc)
	if was == is {
		return
	}
	if was != (awaitedKey{}) {
		c[was]--
	}
	if is != (awaitedKey{}) {
		c[is]++
	}
}

// store must precede any reading of the counts.
func (c awaitedChanges) store(txn *table.Txn) {
	for key, delta := range c {
		key.add(txn, delta)
	}
	clear(c)
}

func (k awaitedKey) add(txn *table.Txn, delta int) {
	if delta == 0 {
		return
	}
	row := &awaitedRow{k, k.countIn(txn) + delta}
	if row.count == 0 {
		awaitedAllocs.Remove(txn, row)
		return
	}
	awaitedAllocs.Insert(txn, row)
}

func (k awaitedKey) countIn(txn *table.Txn) int {
	if row := awaitedAllocs.Get(txn, k.key()); row != nil {
		return row.count
	}
	return 0
}
