// Package table gives go-memdb's tables their row types. It knows nothing of what the rows mean.
package table

import (
	"fmt"
	"iter"

	"github.com/hashicorp/go-memdb"
)

// The parts of go-memdb that callers handle.
type (
	DB      = memdb.MemDB
	Txn     = memdb.Txn
	Changes = memdb.Changes
	Schema  = memdb.TableSchema
)

// ByID names the primary index, which every table has.
const ByID = "id"

// NewDB returns an empty database. It has no watches: memdb's walk a whole index after each large commit.
func NewDB(tables []*Schema) *DB {
	schema := &memdb.DBSchema{Tables: map[string]*Schema{}}
	for _, table := range tables {
		schema.Tables[table.Name] = table
	}
	db, err := memdb.NewMemDB(schema)
	check(err)
	return db.Snapshot() // which tracks no watches
}

// check panics at an error of memdb's, since each means that the schema is misused.
func check(err error) {
	if err != nil {
		panic(fmt.Sprintf("state schema: %v", err))
	}
}

// Indexes has a function for each index, which returns a row's unique key in it, or nil to leave the row out.
type Indexes[T any] map[string]func(*T) []byte

// indexer adapts a key function to memdb. Queries pass ready-made keys.
type indexer[T any] func(*T) []byte

func (f indexer[T]) FromObject(row any) (bool, []byte, error) {
	key := f(row.(*T))
	return key != nil, key, nil
}

func (f indexer[T]) FromArgs(args ...any) ([]byte, error)       { return args[0].([]byte), nil }
func (f indexer[T]) PrefixFromArgs(args ...any) ([]byte, error) { return f.FromArgs(args...) }

// Rows reads and writes one table.
type Rows[T any] struct{ name string }

// New returns a table, and the schema that NewDB needs for it.
func New[T any](name string, indexes Indexes[T]) (Rows[T], *Schema) {
	schema := &Schema{Name: name, Indexes: map[string]*memdb.IndexSchema{}}
	for index, key := range indexes {
		schema.Indexes[index] = &memdb.IndexSchema{Name: index, Unique: true, AllowMissing: index != ByID, Indexer: indexer[T](key)}
	}
	return Rows[T]{name}, schema
}

// Get returns the row with a primary key, or nil.
func (r Rows[T]) Get(txn *Txn, key []byte) *T { return r.Find(txn, ByID, key) }

// Find returns the row with a key in an index, or nil.
func (r Rows[T]) Find(txn *Txn, index string, key []byte) *T {
	row, err := txn.First(r.name, index, key)
	check(err)
	found, _ := row.(*T)
	return found
}

// Scan yields the rows whose key in an index starts with prefix, in the order of those keys.
func (r Rows[T]) Scan(txn *Txn, index string, prefix []byte) iter.Seq[*T] {
	return func(yield func(*T) bool) {
		rows, err := txn.Get(r.name, index+"_prefix", prefix)
		check(err)
		for row := rows.Next(); row != nil && yield(row.(*T)); row = rows.Next() {
		}
	}
}

// From yields the rows whose key in an index is start or follows it or, in reverse, precedes it.
func (r Rows[T]) From(txn *Txn, index string, start []byte, reverse bool) iter.Seq[*T] {
	seek := txn.LowerBound
	if reverse {
		seek = txn.ReverseLowerBound
	}
	return func(yield func(*T) bool) {
		rows, err := seek(r.name, index, start)
		check(err)
		for row := rows.Next(); row != nil && yield(row.(*T)); row = rows.Next() {
		}
	}
}

// Insert stores a row in place of any with its primary key.
func (r Rows[T]) Insert(txn *Txn, row *T) { check(txn.Insert(r.name, row)) }

// Remove deletes the row with the primary key of the given one. It must exist.
func (r Rows[T]) Remove(txn *Txn, row *T) { check(txn.Delete(r.name, row)) }
