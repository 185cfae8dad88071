// Package state is the replicated state machine: the tables, the commands that
// change them, and their snapshots.
//
// Applying a command is deterministic: times and IDs travel in the command. A
// command makes all of its checks before its first write, so a refused one
// leaves no trace.
package state

//go:generate go tool msgp -file . -o codec_gen.go -io=false -tests=false

//msgp:ignore Store Snapshot Feed Changes Set Topic Entry Result Retention accountEdit

import (
	"maps"
	"sync"
	"sync/atomic"

	"github.com/berth-scheduler/berth/internal/resource/ledger"
	"github.com/berth-scheduler/berth/internal/server/state/table"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Store holds the current state. One goroutine at a time may call Apply or
// Restore; everything else is safe for concurrent use.
type Store struct {
	current atomic.Pointer[Snapshot]

	mu      sync.Mutex // makes a new snapshot, its signals and its changes appear together
	signals map[Topic]*signal
	feeds   Set[*Feed]

	journal journal
}

// New returns the state of a new cluster.
func New() *Store {
	store := &Store{signals: map[Topic]*signal{}}
	txn := new(table.Txn).Begin()
	Namespaces.Insert(txn, &structs.Namespace{
		Name: structs.DefaultNamespace, Description: "Default shared namespace", CreateIndex: 1, ModifyIndex: 1,
	})
	NodePools.Insert(txn, &structs.NodePool{
		Name: structs.DefaultNodePool, Description: "Default node pool.", CreateIndex: 1, ModifyIndex: 1,
	})
	NodePools.Insert(txn, &structs.NodePool{
		Name: structs.NodePoolAll, Description: "Node pool with all nodes in the cluster.", CreateIndex: 1, ModifyIndex: 1,
	})
	store.current.Store(&Snapshot{txn: txn.Commit()})
	return store
}

// Snapshot returns the current state.
func (s *Store) Snapshot() *Snapshot { return s.current.Load() }

// Entry is a committed command with its place in the log.
type Entry struct {
	Index, Term uint64
	Command     Command
}

// Result is the outcome of one command.
type Result struct {
	Index uint64
	Err   error
	// JobModifyIndex and EvalID are set by commands that change a job.
	JobModifyIndex uint64
	EvalID         string
	// RevertedTo is the version that a failed deployment's job went back to.
	RevertedTo *uint64
	// Rejected has the cause for each plan or report of a batch that was not applied, by position.
	Rejected map[int]error
	// Variable is what PutVariable stored.
	Variable *Variable
}

// Apply runs entries, in one transaction unless their events are wanted. How
// entries are split among calls has no effect on the outcome.
func (s *Store) Apply(entries ...Entry) []*Result {
	return s.journal.observe(s.Snapshot, entries, s.apply)
}

func (s *Store) apply(txn *table.Txn, entries []Entry) []*Result {
	before := &s.Snapshot().marks
	tx := &tx{
		txn: txn, marks: *before,
		jobs: map[JobKey]*JobRecord{}, accounts: map[string]*accountEdit{}, awaited: awaitedChanges{},
		directory: s.Snapshot().editDirectory(),
	}
	results := make([]*Result, len(entries))
	for i, entry := range entries {
		tx.index = entry.Index
		tx.term = entry.Term
		tx.command = entry.Command
		tx.marks.Latest = entry.Index
		tx.result = &Result{Index: entry.Index}
		tx.result.Err = entry.Command.apply(tx)
		tx.advanceDeployments()
		tx.settleJobs()
		tx.settleDirectory()
		tx.beginMarkingDeletions()
		results[i] = tx.result
	}
	for _, record := range tx.jobs {
		jobs.Insert(tx.txn, record)
	}
	for id, edit := range tx.accounts {
		if edit.stored || nodes.Get(tx.txn, idKey(id)) != nil { // a purged node's allocations still change
			accounts.Insert(tx.txn, &edit.accountRow)
		}
	}
	tx.awaited.store(tx.txn)

	s.journal.addDeletions(tx.deletions)
	for _, tables := range changeIndexes {
		if tables.get(&tx.marks) != tables.get(before) {
			tx.topics.Add(Topic{tables: tables})
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.publish(&Snapshot{txn: tx.txn.Commit(), marks: tx.marks, directoryLog: tx.directory.log}, &tx.changes)
	for topic := range tx.topics {
		s.notify(topic)
	}
	return results
}

// publish is called with s.mu held.
func (s *Store) publish(snapshot *Snapshot, changes *Changes) {
	s.current.Store(snapshot)
	for feed := range s.feeds {
		feed.push(changes)
	}
}

// Subscribe returns the events at and after an index or, for 0, those to come.
// If the first were not kept, it begins with the wanted rows that have changed
// since, as they are now, and the deletions: see MissesDeletions. Index 1 asks
// for all that there is now. Other events are the caller's to filter, although
// with filters it may be spared the batches that have nothing for any of them.
func (s *Store) Subscribe(from uint64, wanted func(*Event) bool, filters ...EventFilter) *Subscription {
	return s.journal.subscribe(s.Snapshot, from, wanted, filters)
}

// tx is a write in progress.
type tx struct {
	txn         *table.Txn
	marks       Marks
	index, term uint64
	command     Command
	result      *Result

	// A batch changes these rows many times, so they are copied once and
	// written at the end.
	jobs     map[JobKey]*JobRecord
	accounts map[string]*accountEdit
	awaited  awaitedChanges
	// deployments has those that the current entry has changed, in that order.
	deployments []*structs.Deployment
	directory   directoryEdits

	topics    Set[Topic]
	changes   Changes
	deletions []deletion
}

func (t *tx) job(key JobKey) *JobRecord {
	if record, ok := t.jobs[key]; ok {
		return record
	}
	return jobs.Get(t.txn, key.key())
}

// editJob notes a change to something of a job's, and returns its record for
// writing, or nil if the job is gone.
func (t *tx) editJob(key JobKey) *JobRecord {
	record, copied := t.jobs[key]
	if !copied {
		t.topics.Add(JobTopic(key))
		stored := jobs.Get(t.txn, key.key())
		if stored == nil {
			return nil
		}
		record = new(*stored)
		record.Summary.Summary = maps.Clone(stored.Summary.Summary)
		t.jobs[key] = record
	}
	record.ChangeIndex = t.index
	return record
}

// accountEdit is a transaction's copy of a node's row.
type accountEdit struct {
	accountRow
	stored bool // the table has the row, so its node exists
	owned  bool // the account shares nothing with that row
}

func (t *tx) accountRow(nodeID string) *accountRow {
	if edit, ok := t.accounts[nodeID]; ok {
		return &edit.accountRow
	}
	if row := accounts.Get(t.txn, idKey(nodeID)); row != nil {
		return row
	}
	return &accountRow{nodeID: nodeID}
}

// touchAccount notes a change to a node's allocations, and returns its row, whose indexes may be written.
func (t *tx) touchAccount(nodeID string) *accountEdit {
	edit, copied := t.accounts[nodeID]
	if !copied {
		t.topics.Add(NodeTopic(nodeID))
		edit = &accountEdit{accountRow: accountRow{nodeID: nodeID}}
		if row := accounts.Get(t.txn, idKey(nodeID)); row != nil {
			edit.accountRow, edit.stored = *row, true
		}
		t.accounts[nodeID] = edit
	}
	edit.allocsIndex = t.index
	return edit
}

// editAccount is touchAccount for a change to what the node's allocations hold.
func (t *tx) editAccount(nodeID string) *ledger.Account {
	edit := t.touchAccount(nodeID)
	if !edit.owned {
		edit.account, edit.owned = edit.account.Clone(), true
	}
	return &edit.account
}

// setAccount is editAccount for an account that is replaced, and so need not be copied.
func (t *tx) setAccount(nodeID string, account ledger.Account) {
	edit := t.touchAccount(nodeID)
	edit.account, edit.owned = account, true
}
