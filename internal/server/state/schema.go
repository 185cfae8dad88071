package state

import (
	"github.com/berth-scheduler/berth/internal/base/uuid"
	"github.com/berth-scheduler/berth/internal/server/state/table"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const (
	byID   = table.ByID
	byJob  = "job"
	byNode = "node"
)

// Each index of allocations costs about a tenth of a placement, so there are
// only three. Those by node and by job put the rows that still matter first.
var allocs = declare(&Table[structs.Allocation]{
	name: "allocs", frame: frameAlloc, topic: AllocsTopic, keyedBy: uuidOnly, events: allocEvents,
	identify: func(a *structs.Allocation) (string, string) { return a.Namespace, a.ID },
	indexes: table.Indexes[structs.Allocation]{
		byJob:  func(a *structs.Allocation) []byte { return appendID(AllocJob(a).key(), a.ID) },
		byNode: func(a *structs.Allocation) []byte { return appendID(nodeAllocsKey(a.NodeID, a.Released), a.ID) },
	},
	sameKeys: func(a, b *structs.Allocation) bool {
		return AllocJob(a) == AllocJob(b) && a.NodeID == b.NodeID && a.Released == b.Released
	},
})

var evals = declare(&Table[structs.Evaluation]{
	name: "evals", frame: 8, topic: EvalsTopic, keyedBy: uuidOnly, events: evalEvents,
	identify: func(e *structs.Evaluation) (string, string) { return e.Namespace, e.ID },
	indexes: table.Indexes[structs.Evaluation]{
		byJob: func(e *structs.Evaluation) []byte { return appendID(appendFlag(EvalJob(e).key(), !e.Open()), e.ID) },
		byCreation: func(e *structs.Evaluation) []byte {
			return creationKey(appendFlag(nameKey(e.Namespace), !e.Open()), e.CreateIndex, e.ID)
		},
	},
})

// jobs and accounts are written once for a whole batch, so their changes are announced by editJob and touchAccount.
var jobs = declare(&Table[JobRecord]{
	name: "jobs", frame: frameJob, topic: JobsTopic, keyedBy: namespaceAndName, events: jobEvents,
	identify: func(r *JobRecord) (string, string) { return r.Summary.Namespace, r.Summary.JobID },
})

var accounts = declare(&Table[accountRow]{
	name: "accounts", keyedBy: uuidOnly, identify: func(b *accountRow) (string, string) { return "", b.nodeID },
})

var nodes = declare(&Table[NodeRecord]{
	name: "nodes", frame: 4, topic: NodesTopic, keyedBy: uuidOnly, events: nodeEvents,
	identify: func(r *NodeRecord) (string, string) { return "", r.Node.ID },
	indexes:  table.Indexes[NodeRecord]{byTunnelKey[0]: tunnelKeyIn(0), byTunnelKey[1]: tunnelKeyIn(1)},
	onChange: func(t *tx, r *NodeRecord) {
		t.topics.Add(NodeTopic(r.Node.ID))
		t.changes.Nodes.Add(r.Node.ID)
	},
})

func nameKey(name string) []byte { return append([]byte(name), 0) }

func idKey(id string) []byte { return appendID(make([]byte, 0, 16), id) }

func appendID(key []byte, id string) []byte {
	key, _ = uuid.AppendPrefix(key, id)
	return key
}

func appendFlag(key []byte, flag bool) []byte {
	if flag {
		return append(key, 1)
	}
	return append(key, 0)
}

func nodeAllocsKey(nodeID string, released bool) []byte {
	return appendFlag(appendID(make([]byte, 0, 33), nodeID), released)
}
