package state

import (
	"iter"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// NodePools can be deleted once they have no nodes or live jobs.
var NodePools = declare(&Table[structs.NodePool]{
	name: "node_pools", frame: 3, topic: NodePoolsTopic,
	identify: func(p *structs.NodePool) (string, string) { return "", p.Name },
	events: &eventRules[structs.NodePool]{
		topic: NodePoolEvents, written: "NodePoolUpserted", deleted: "NodePoolDeleted",
		modifyIndex: func(p *structs.NodePool) uint64 { return p.ModifyIndex },
	},
	commands: &commandRules[structs.NodePool]{
		put: 13, delete: 14, name: "NodePool", field: "Pool", noun: "node pool",
		indexes:     func(p *structs.NodePool) (_, _ *uint64) { return &p.CreateIndex, &p.ModifyIndex },
		checkPut:    func(_ *tx, _, pool *structs.NodePool) error { return checkNotBuiltIn(pool.Name) },
		checkDelete: checkNodePoolUnused,
	},
})

// NodePool returns a node pool.
func (s *Snapshot) NodePool(name string) *structs.NodePool { return NodePools.Lookup(s, "", name) }

// NodePools yields the node pools whose name starts with prefix, by name.
func (s *Snapshot) NodePools(prefix string) iter.Seq[*structs.NodePool] {
	return NodePools.List(s, "", prefix)
}

func checkNotBuiltIn(pool string) error {
	if pool == structs.DefaultNodePool || pool == structs.NodePoolAll {
		return errkind.New(errkind.Invalid, "node pool %q is built in and cannot be changed", pool)
	}
	return nil
}

func checkNodePoolUnused(t *tx, pool *structs.NodePool) error {
	if err := checkNotBuiltIn(pool.Name); err != nil {
		return err
	}
	for record := range nodes.Scan(t.txn, byID, nil) {
		if node := record.Node; node.NodePool == pool.Name {
			return errkind.New(errkind.Conflict, "node pool %q still has node %q: move its nodes to another pool first",
				pool.Name, node.Name)
		}
	}
	if job := t.liveJob(func(j *structs.Job) bool { return j.NodePool == pool.Name }); job != nil {
		return errkind.New(errkind.Conflict, "node pool %q still has job %q: stop its jobs first", pool.Name, job.ID)
	}
	return nil
}
