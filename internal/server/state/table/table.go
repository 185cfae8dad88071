// Package table keeps rows in ordered indexes, which are copy-on-write B-trees, so that
// a reader holds a version without a lock. It knows nothing of what the rows mean.
package table

import (
	"fmt"
	"iter"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"unsafe"
)

// ByID names the primary index, which every table has.
const ByID = "id"

// Indexes has a function for each index, which returns a row's unique key in it, or nil to leave the row out.
// The key is kept, so its bytes must never change.
type Indexes[T any] map[string]func(*T) []byte

// Rows reads and writes one table. A stored row must not change in what its keys are made of.
type Rows[T any] struct {
	name    string
	indexes []index[T] // the primary one first
}

type index[T any] struct {
	name  string
	slot  int // of its tree in every Txn
	keyOf func(*T) []byte
}

// slots counts the indexes of all tables.
var slots atomic.Int32

// New returns a table, which is empty in every Txn.
func New[T any](name string, indexes Indexes[T]) Rows[T] {
	rows := Rows[T]{name: name}
	secondary := slices.DeleteFunc(slices.Sorted(maps.Keys(indexes)), func(name string) bool { return name == ByID })
	for _, name := range append([]string{ByID}, secondary...) {
		rows.indexes = append(rows.indexes, index[T]{name, int(slots.Add(1)) - 1, indexes[name]})
	}
	return rows
}

func (r Rows[T]) slotOf(index string) int {
	for i := range r.indexes {
		if r.indexes[i].name == index {
			return r.indexes[i].slot
		}
	}
	panic(fmt.Sprintf("table %s has no index %s", r.name, index))
}

// Get returns the row with a primary key, or nil.
func (r Rows[T]) Get(txn *Txn, key []byte) *T { return (*T)(txn.get(r.indexes[0].slot, key)) }

// Find returns the row with a key in an index, or nil.
func (r Rows[T]) Find(txn *Txn, index string, key []byte) *T {
	return (*T)(txn.get(r.slotOf(index), key))
}

// Len returns the number of rows in an index.
func (r Rows[T]) Len(txn *Txn, index string) int { return txn.read(r.slotOf(index)).Len() }

// Scan yields the rows whose key in an index starts with prefix, in the order of those
// keys. It does not see what is written while it runs.
func (r Rows[T]) Scan(txn *Txn, index string, prefix []byte) iter.Seq[*T] {
	return func(yield func(*T) bool) {
		slot, start := r.slotOf(index), entryOf(prefix, nil)
		defer txn.endScan(slot)
		txn.beginScan(slot).Ascend(start, func(e entry) bool { return e.hasPrefix(start) && yield((*T)(e.row)) })
	}
}

// From yields the rows whose key in an index is start or follows it or, in reverse, precedes it.
func (r Rows[T]) From(txn *Txn, index string, start []byte, reverse bool) iter.Seq[*T] {
	return func(yield func(*T) bool) {
		slot, visit := r.slotOf(index), func(e entry) bool { return yield((*T)(e.row)) }
		defer txn.endScan(slot)
		if tree := txn.beginScan(slot); reverse {
			tree.Descend(entryOf(start, nil), visit)
		} else {
			tree.Ascend(entryOf(start, nil), visit)
		}
	}
}

// Insert stores a row in place of any with its primary key.
func (r Rows[T]) Insert(txn *Txn, row *T) {
	key := r.primaryKey(row)
	replaced, _ := txn.write(r.indexes[0].slot).Set(entryOf(key, unsafe.Pointer(row)))
	old := (*T)(replaced.row)
	for _, index := range r.indexes[1:] {
		if key := index.keyOf(row); key != nil {
			if was, _ := txn.write(index.slot).Set(entryOf(key, unsafe.Pointer(row))); was.row == replaced.row {
				continue // its key has not changed, or it is new
			}
		}
		index.remove(txn, old)
	}
	r.track(txn, key, old, row)
}

// Load fills an empty table with rows whose primary keys differ. It sorts each index beside the others, which is
// several times as fast as Insert for a large table, and tracks no changes.
func (r Rows[T]) Load(txn *Txn, rows []*T) error {
	sorted := make([][]entry, len(r.indexes))
	for i, index := range r.indexes { // on this goroutine, whose caller may recover from a row without a key
		sorted[i] = make([]entry, 0, len(rows))
		for _, row := range rows {
			if key := index.keyOf(row); key != nil {
				sorted[i] = append(sorted[i], entryOf(key, unsafe.Pointer(row)))
			}
		}
	}
	var loading sync.WaitGroup
	for i, index := range r.indexes {
		tree := txn.write(index.slot)
		loading.Go(func() {
			slices.SortFunc(sorted[i], entry.compare)
			for _, e := range sorted[i] {
				tree.Load(e)
			}
		})
	}
	loading.Wait()
	if stored := r.Len(txn, ByID); stored != len(rows) {
		return fmt.Errorf("%d rows of %s have %d keys", len(rows), r.name, stored)
	}
	return nil
}

// Remove deletes the row with the primary key of the given one. It must exist.
func (r Rows[T]) Remove(txn *Txn, row *T) {
	key := r.primaryKey(row)
	removed, found := txn.write(r.indexes[0].slot).Delete(entryOf(key, nil))
	if !found {
		panic(fmt.Sprintf("table %s has no row %q to remove", r.name, key))
	}
	for _, index := range r.indexes[1:] {
		index.remove(txn, (*T)(removed.row))
	}
	r.track(txn, key, (*T)(removed.row), nil)
}

func (r Rows[T]) primaryKey(row *T) []byte {
	key := r.indexes[0].keyOf(row)
	if key == nil {
		panic("a row of " + r.name + " has no primary key")
	}
	return key
}

// remove takes a row, which may be nil, out of a secondary index.
func (x index[T]) remove(txn *Txn, row *T) {
	if row == nil {
		return
	}
	if key := x.keyOf(row); key != nil {
		txn.write(x.slot).Delete(entryOf(key, nil))
	}
}

func (r Rows[T]) track(txn *Txn, key []byte, before, after *T) {
	if txn.changed == nil {
		return
	}
	change := Change{Table: r.name}
	if before != nil {
		change.Before = before
	}
	if after != nil {
		change.After = after
	}
	txn.track(string(key), change)
}
