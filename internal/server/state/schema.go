package state

import (
	"fmt"
	"iter"

	"github.com/hashicorp/go-memdb"

	"github.com/berth-scheduler/berth/internal/base/uuid"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const (
	byID   = "id"
	byJob  = "job"
	byNode = "node"
)

// Each index of allocations costs about a third of a placement, so there are
// only three. Those by node and by job put the rows that still matter first.
var (
	allocs = table[structs.Allocation]{"allocs", indexes[structs.Allocation]{
		byID:   func(a *structs.Allocation) []byte { return idKey(a.ID) },
		byJob:  func(a *structs.Allocation) []byte { return appendID(AllocJob(a).key(), a.ID) },
		byNode: func(a *structs.Allocation) []byte { return appendID(nodeAllocsKey(a.NodeID, a.Released), a.ID) },
	}}
	evals = table[structs.Evaluation]{"evals", indexes[structs.Evaluation]{
		byID:  func(e *structs.Evaluation) []byte { return idKey(e.ID) },
		byJob: func(e *structs.Evaluation) []byte { return appendID(appendFlag(EvalJob(e).key(), !e.Open()), e.ID) },
	}}
	jobs       = table[JobRecord]{"jobs", indexes[JobRecord]{byID: func(r *JobRecord) []byte { return r.Key().key() }}}
	nodes      = table[NodeRecord]{"nodes", indexes[NodeRecord]{byID: func(r *NodeRecord) []byte { return idKey(r.Node.ID) }}}
	books      = table[book]{"books", indexes[book]{byID: func(b *book) []byte { return idKey(b.nodeID) }}}
	namespaces = table[structs.Namespace]{"namespaces", indexes[structs.Namespace]{byID: func(n *structs.Namespace) []byte { return nameKey(n.Name) }}}
	nodePools  = table[structs.NodePool]{"node_pools", indexes[structs.NodePool]{byID: func(p *structs.NodePool) []byte { return nameKey(p.Name) }}}
)

func newDB() *memdb.MemDB {
	schema := &memdb.DBSchema{Tables: map[string]*memdb.TableSchema{}}
	for _, entry := range allTables() {
		table := entry.schema()
		schema.Tables[table.Name] = table
	}
	db, err := memdb.NewMemDB(schema)
	mustHold(err)
	// A snapshot skips memdb's watch tracking, which walks a whole index after
	// each large commit. Store.Wait takes its place.
	return db.Snapshot()
}

// mustHold is for memdb's errors, which all mean that the schema is misused.
func mustHold(err error) {
	if err != nil {
		panic(fmt.Sprintf("state schema: %v", err))
	}
}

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

// indexer makes a row's key in one index, or nil to leave it out. Queries pass ready-made keys.
type indexer[T any] func(*T) []byte

func (f indexer[T]) FromObject(row any) (bool, []byte, error) {
	key := f(row.(*T))
	return key != nil, key, nil
}

func (f indexer[T]) FromArgs(args ...any) ([]byte, error)       { return args[0].([]byte), nil }
func (f indexer[T]) PrefixFromArgs(args ...any) ([]byte, error) { return f.FromArgs(args...) }

type indexes[T any] map[string]indexer[T]

// table gives a memdb table its row type.
type table[T any] struct {
	name    string
	indexes indexes[T]
}

func (t table[T]) schema() *memdb.TableSchema {
	schema := &memdb.TableSchema{Name: t.name, Indexes: map[string]*memdb.IndexSchema{}}
	for name, key := range t.indexes {
		schema.Indexes[name] = &memdb.IndexSchema{Name: name, Unique: true, AllowMissing: name != byID, Indexer: key}
	}
	return schema
}

func (t table[T]) get(txn *memdb.Txn, key []byte) *T { return t.find(txn, byID, key) }

func (t table[T]) find(txn *memdb.Txn, index string, key []byte) *T {
	row, err := txn.First(t.name, index, key)
	mustHold(err)
	found, _ := row.(*T)
	return found
}

// getByID looks up an ID that may be malformed.
func (t table[T]) getByID(txn *memdb.Txn, id string) *T {
	if !uuid.Valid(id) {
		return nil
	}
	return t.get(txn, idKey(id))
}

// getAll returns the rows that exist, of IDs that differ.
func (t table[T]) getAll(txn *memdb.Txn, ids []string) (rows []*T) {
	for _, id := range ids {
		if row := t.getByID(txn, id); row != nil {
			rows = append(rows, row)
		}
	}
	return rows
}

func (t table[T]) scan(txn *memdb.Txn, index string, prefix []byte) iter.Seq[*T] {
	return func(yield func(*T) bool) {
		rows, err := txn.Get(t.name, index+"_prefix", prefix)
		mustHold(err)
		for row := rows.Next(); row != nil && yield(row.(*T)); row = rows.Next() {
		}
	}
}

func (t table[T]) put(txn *memdb.Txn, row *T)    { mustHold(txn.Insert(t.name, row)) }
func (t table[T]) delete(txn *memdb.Txn, row *T) { mustHold(txn.Delete(t.name, row)) }
