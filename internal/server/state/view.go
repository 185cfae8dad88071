package state

import (
	"iter"

	"github.com/berth-scheduler/berth/internal/base/uuid"
	"github.com/berth-scheduler/berth/internal/resource/ledger"
	"github.com/berth-scheduler/berth/internal/server/state/table"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Snapshot is the state at one Raft index. It never changes and is safe to
// share. What it returns must not be modified; look-ups return nil if nothing matches.
type Snapshot struct {
	txn   *table.Txn // for reading, which changes nothing in it
	marks Marks
	// directoryLog is no part of the state: servers differ in how far back it goes.
	directoryLog directoryLog
}

// Index is the Raft index of the last command applied.
func (s *Snapshot) Index() uint64 { return s.marks.Latest }

// PlanSequence is the number of the last batch of plans applied.
func (s *Snapshot) PlanSequence() uint64 { return s.marks.PlanSequence }

// Job returns a job.
func (s *Snapshot) Job(key JobKey) *JobRecord { return jobs.Get(s.txn, key.key()) }

// AllNamespaces stands for every namespace in Jobs.
const AllNamespaces = "*"

// Jobs yields the jobs whose ID starts with prefix, by namespace and then ID.
func (s *Snapshot) Jobs(namespace, prefix string) iter.Seq[*JobRecord] {
	return jobs.List(s, namespace, prefix)
}

// Alloc returns an allocation.
func (s *Snapshot) Alloc(id string) *structs.Allocation { return allocs.getByID(s.txn, id) }

// Allocs yields the allocations whose ID starts with prefix, by ID.
func (s *Snapshot) Allocs(prefix string) iter.Seq[*structs.Allocation] {
	return allocs.List(s, "", prefix)
}

// JobAllocs yields a job's allocations, by ID. They include those of an earlier,
// purged job of that name, whose Job.CreateIndex differs.
func (s *Snapshot) JobAllocs(key JobKey) iter.Seq[*structs.Allocation] {
	return allocs.Scan(s.txn, byJob, key.key())
}

// JobAllocsFrom is JobAllocs from an ID on, which may be "".
func (s *Snapshot) JobAllocsFrom(key JobKey, id string) iter.Seq[*structs.Allocation] {
	return allocs.seek(s.txn, byJob, key.key(), appendID(key.key(), id), false)
}

// NodeAllocs yields a node's allocations, unreleased ones first.
func (s *Snapshot) NodeAllocs(nodeID string) iter.Seq[*structs.Allocation] {
	if !uuid.Valid(nodeID) {
		return none
	}
	return allocs.Scan(s.txn, byNode, idKey(nodeID))
}

// Holders yields the unreleased allocations of a known node.
func (s *Snapshot) Holders(nodeID string) iter.Seq[*structs.Allocation] {
	return holders(s.txn, nodeID)
}

func holders(txn *table.Txn, nodeID string) iter.Seq[*structs.Allocation] {
	return allocs.Scan(txn, byNode, nodeAllocsKey(nodeID, false))
}

// Eval returns an evaluation.
func (s *Snapshot) Eval(id string) *structs.Evaluation { return evals.getByID(s.txn, id) }

// Evals yields the evaluations whose ID starts with prefix, by ID.
func (s *Snapshot) Evals(prefix string) iter.Seq[*structs.Evaluation] {
	return evals.List(s, "", prefix)
}

// JobEvals yields a job's evaluations, open ones first.
func (s *Snapshot) JobEvals(key JobKey) iter.Seq[*structs.Evaluation] {
	return evals.Scan(s.txn, byJob, key.key())
}

// OpenEvals yields a job's pending and blocked evaluations.
func (s *Snapshot) OpenEvals(key JobKey) iter.Seq[*structs.Evaluation] {
	return openEvals(s.txn, key)
}

func openEvals(txn *table.Txn, key JobKey) iter.Seq[*structs.Evaluation] {
	return evals.Scan(txn, byJob, appendFlag(key.key(), false))
}

// NodeRecord returns a node with its secret's hash.
func (s *Snapshot) NodeRecord(id string) *NodeRecord { return nodes.getByID(s.txn, id) }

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
		for record := range nodes.List(s, "", prefix) {
			if !yield(record.Node) {
				return
			}
		}
	}
}

// Account returns what is claimed on a node, released or not by its tasks.
// A network's used addresses are Used(ledger.Row{Kind: ledger.Addresses, Of: mode}).
func (s *Snapshot) Account(nodeID string) *ledger.Account { return &s.accountRow(nodeID).account }

func (s *Snapshot) accountRow(nodeID string) *accountRow {
	if row := accounts.getByID(s.txn, nodeID); row != nil {
		return row
	}
	return &accountRow{}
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
