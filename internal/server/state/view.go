package state

import (
	"iter"
	"strings"

	"github.com/hashicorp/go-memdb"

	"github.com/berth-scheduler/berth/internal/base/uuid"
	"github.com/berth-scheduler/berth/internal/resource/ledger"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Snapshot is the state at one Raft index. It never changes and is safe to
// share. What it returns must not be modified; look-ups return nil if nothing matches.
type Snapshot struct {
	txn   *memdb.Txn // for reading, which changes nothing in it
	marks Marks
}

func (s *Snapshot) read() *memdb.Txn { return s.txn }

// Index is the Raft index of the last command applied.
func (s *Snapshot) Index() uint64 { return s.marks.Latest }

// PlanSequence is the number of the last batch of plans applied.
func (s *Snapshot) PlanSequence() uint64 { return s.marks.PlanSequence }

// Job returns a job.
func (s *Snapshot) Job(key JobKey) *JobRecord { return jobs.get(s.read(), key.key()) }

// AllNamespaces stands for every namespace in Jobs.
const AllNamespaces = "*"

// Jobs yields the jobs whose ID starts with prefix, by namespace and then ID.
func (s *Snapshot) Jobs(namespace, prefix string) iter.Seq[*JobRecord] {
	if namespace != AllNamespaces {
		return jobs.scan(s.read(), byID, append(nameKey(namespace), prefix...))
	}
	return where(jobs.scan(s.read(), byID, nil), func(r *JobRecord) bool { return strings.HasPrefix(r.Summary.JobID, prefix) })
}

// Alloc returns an allocation.
func (s *Snapshot) Alloc(id string) *structs.Allocation { return allocs.getByID(s.read(), id) }

// Allocs yields the allocations whose ID starts with prefix, by ID.
func (s *Snapshot) Allocs(prefix string) iter.Seq[*structs.Allocation] {
	return withIDPrefix(s, allocs, prefix, func(a *structs.Allocation) string { return a.ID })
}

// JobAllocs yields a job's allocations, by ID. They include those of an earlier,
// purged job of that name, whose Job.CreateIndex differs.
func (s *Snapshot) JobAllocs(key JobKey) iter.Seq[*structs.Allocation] {
	return allocs.scan(s.read(), byJob, key.key())
}

// NodeAllocs yields a node's allocations, unreleased ones first.
func (s *Snapshot) NodeAllocs(nodeID string) iter.Seq[*structs.Allocation] {
	if !uuid.Valid(nodeID) {
		return none
	}
	return allocs.scan(s.read(), byNode, idKey(nodeID))
}

// Holders yields the unreleased allocations of a known node.
func (s *Snapshot) Holders(nodeID string) iter.Seq[*structs.Allocation] {
	return holders(s.read(), nodeID)
}

func holders(txn *memdb.Txn, nodeID string) iter.Seq[*structs.Allocation] {
	return allocs.scan(txn, byNode, nodeAllocsKey(nodeID, false))
}

// Eval returns an evaluation.
func (s *Snapshot) Eval(id string) *structs.Evaluation { return evals.getByID(s.read(), id) }

// Evals yields the evaluations whose ID starts with prefix, by ID.
func (s *Snapshot) Evals(prefix string) iter.Seq[*structs.Evaluation] {
	return withIDPrefix(s, evals, prefix, func(e *structs.Evaluation) string { return e.ID })
}

// JobEvals yields a job's evaluations, open ones first.
func (s *Snapshot) JobEvals(key JobKey) iter.Seq[*structs.Evaluation] {
	return evals.scan(s.read(), byJob, key.key())
}

// OpenEvals yields a job's pending and blocked evaluations.
func (s *Snapshot) OpenEvals(key JobKey) iter.Seq[*structs.Evaluation] {
	return openEvals(s.read(), key)
}

func openEvals(txn *memdb.Txn, key JobKey) iter.Seq[*structs.Evaluation] {
	return evals.scan(txn, byJob, appendFlag(key.key(), false))
}

// NodeRecord returns a node with its secret's hash.
func (s *Snapshot) NodeRecord(id string) *NodeRecord { return nodes.getByID(s.read(), id) }

// Node returns a node.
func (s *Snapshot) Node(id string) *structs.Node {
	if record := s.NodeRecord(id); record != nil {
		return record.Node
	}
	return nil
}

// Nodes yields the nodes whose ID starts with prefix, by ID.
func (s *Snapshot) Nodes(prefix string) iter.Seq[*structs.Node] {
	return func(yield func(*structs.Node) bool) {
		for record := range withIDPrefix(s, nodes, prefix, func(r *NodeRecord) string { return r.Node.ID }) {
			if !yield(record.Node) {
				return
			}
		}
	}
}

// Account returns what is claimed on a node, released or not by its tasks.
// A network's used addresses are Used(ledger.Row{Kind: ledger.Addresses, Of: mode}).
func (s *Snapshot) Account(nodeID string) *ledger.Account { return &s.book(nodeID).account }

func (s *Snapshot) book(nodeID string) *book {
	if page := books.getByID(s.read(), nodeID); page != nil {
		return page
	}
	return &book{}
}

// Namespace returns a namespace.
func (s *Snapshot) Namespace(name string) *structs.Namespace {
	return namespaces.get(s.read(), nameKey(name))
}

// Namespaces yields the namespaces whose name starts with prefix, by name.
func (s *Snapshot) Namespaces(prefix string) iter.Seq[*structs.Namespace] {
	return namespaces.scan(s.read(), byID, []byte(prefix))
}

// NodePool returns a node pool.
func (s *Snapshot) NodePool(name string) *structs.NodePool {
	return nodePools.get(s.read(), nameKey(name))
}

// NodePools yields the node pools whose name starts with prefix, by name.
func (s *Snapshot) NodePools(prefix string) iter.Seq[*structs.NodePool] {
	return nodePools.scan(s.read(), byID, []byte(prefix))
}

func withIDPrefix[T any](s *Snapshot, t table[T], prefix string, id func(*T) string) iter.Seq[*T] {
	key, possible := uuid.AppendPrefix(nil, prefix)
	if !possible {
		return none
	}
	// The key drops an odd last digit.
	return where(t.scan(s.read(), byID, key), func(row *T) bool { return strings.HasPrefix(id(row), prefix) })
}

func where[T any](rows iter.Seq[*T], keep func(*T) bool) iter.Seq[*T] {
	return func(yield func(*T) bool) {
		for row := range rows {
			if keep(row) && !yield(row) {
				return
			}
		}
	}
}

func none[T any](func(*T) bool) {}
