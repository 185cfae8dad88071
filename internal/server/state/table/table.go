// Package table keeps rows in arrays, under ordered indexes that are B-trees. Both are copied on
// write, so that a reader holds a version without a lock. It knows nothing of what the rows mean.
package table

import (
	"bytes"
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
	// SameKeys may be set, to spare the making of keys. It is asked about two rows with one
	// primary key, and must report true only if all their other keys are equal too.
	SameKeys func(a, b *T) bool

	name    string
	slot    int        // of its array in every Txn
	indexes []index[T] // the primary one first
}

type index[T any] struct {
	name  string
	slot  int // of its tree in every Txn
	keyOf func(*T) []byte
}

// These count all tables, and their indexes.
var tableSlots, indexSlots atomic.Int32

// New returns a table, which is empty in every Txn.
func New[T any](name string, indexes Indexes[T]) *Rows[T] {
	rows := &Rows[T]{name: name, slot: int(tableSlots.Add(1)) - 1}
	secondary := slices.DeleteFunc(slices.Sorted(maps.Keys(indexes)), func(name string) bool { return name == ByID })
	for _, name := range append([]string{ByID}, secondary...) {
		rows.indexes = append(rows.indexes, index[T]{name, int(indexSlots.Add(1)) - 1, indexes[name]})
	}
	return rows
}

func (r *Rows[T]) slotOf(index string) int {
	for i := range r.indexes {
		if r.indexes[i].name == index {
			return r.indexes[i].slot
		}
	}
	panic(fmt.Sprintf("table %s has no index %s", r.name, index))
}

// Get returns the row with a primary key, or nil.
func (r *Rows[T]) Get(txn *Txn, key []byte) *T {
	row, _ := r.find(txn, r.indexes[0].slot, key)
	return row
}

// Find returns the row with a key in an index, or nil.
func (r *Rows[T]) Find(txn *Txn, index string, key []byte) *T {
	row, _ := r.find(txn, r.slotOf(index), key)
	return row
}

func (r *Rows[T]) find(txn *Txn, slot int, key []byte) (*T, place) {
	e, found := txn.read(slot).Get(entryOf(key, 0))
	if !found {
		return nil, 0
	}
	return (*T)(txn.arrays[r.slot].get(e.place)), e.place
}

// Len returns the number of rows in an index.
func (r *Rows[T]) Len(txn *Txn, index string) int { return txn.read(r.slotOf(index)).Len() }

// Scan yields the rows whose key in an index starts with prefix, in the order of those
// keys. It does not see what is written while it runs.
func (r *Rows[T]) Scan(txn *Txn, index string, prefix []byte) iter.Seq[*T] {
	return func(yield func(*T) bool) {
		slot, start := r.slotOf(index), entryOf(prefix, 0)
		tree, rows := txn.beginScan(slot, r.slot)
		defer txn.endScan(slot, r.slot)
		tree.Ascend(start, func(e entry) bool { return e.hasPrefix(start) && yield((*T)(rows.get(e.place))) })
	}
}

// From yields the rows whose key in an index is start or follows it or, in reverse, precedes it.
func (r *Rows[T]) From(txn *Txn, index string, start []byte, reverse bool) iter.Seq[*T] {
	return func(yield func(*T) bool) {
		slot := r.slotOf(index)
		tree, rows := txn.beginScan(slot, r.slot)
		defer txn.endScan(slot, r.slot)
		visit := func(e entry) bool { return yield((*T)(rows.get(e.place))) }
		if reverse {
			tree.Descend(entryOf(start, 0), visit)
		} else {
			tree.Ascend(entryOf(start, 0), visit)
		}
	}
}

// Insert stores a row in place of any with its primary key.
func (r *Rows[T]) Insert(txn *Txn, row *T) {
	key := r.primaryKey(row)
	old, at := r.find(txn, r.indexes[0].slot, key)
	if old == nil {
		at = txn.writeArray(r.slot).add(unsafe.Pointer(row))
		r.indexes[0].move(txn, at, nil, key)
	} else {
		txn.writeArray(r.slot).set(at, unsafe.Pointer(row))
	}
	if old == nil || r.SameKeys == nil || !r.SameKeys(old, row) {
		for _, index := range r.indexes[1:] {
			index.move(txn, at, index.keyOrNil(old), index.keyOf(row))
		}
	}
	r.track(txn, key, old, row)
}

// Load fills an empty table with rows whose primary keys differ. It sorts each index beside the others, which is
// several times as fast as Insert for a large table, and tracks no changes.
func (r *Rows[T]) Load(txn *Txn, rows []*T) error {
	sorted := make([][]entry, len(r.indexes))
	for i := range sorted {
		sorted[i] = make([]entry, 0, len(rows))
	}
	array := txn.writeArray(r.slot)
	for _, row := range rows { // on this goroutine, whose caller may recover from a row without a key
		at := array.add(unsafe.Pointer(row))
		for i, index := range r.indexes {
			if key := index.keyOf(row); key != nil {
				sorted[i] = append(sorted[i], entryOf(key, at))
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
func (r *Rows[T]) Remove(txn *Txn, row *T) {
	key := r.primaryKey(row)
	removed, found := txn.write(r.indexes[0].slot).Delete(entryOf(key, 0))
	if !found {
		panic(fmt.Sprintf("table %s has no row %q to remove", r.name, key))
	}
	array := txn.writeArray(r.slot)
	old := (*T)(array.get(removed.place))
	array.set(removed.place, nil)
	for _, index := range r.indexes[1:] {
		index.move(txn, removed.place, index.keyOf(old), nil)
	}
	r.track(txn, key, old, nil)
}

func (r *Rows[T]) primaryKey(row *T) []byte {
	key := r.indexes[0].keyOf(row)
	if key == nil {
		panic("a row of " + r.name + " has no primary key")
	}
	return key
}

func (x index[T]) keyOrNil(row *T) []byte {
	if row == nil {
		return nil
	}
	return x.keyOf(row)
}

// move follows a change in the key of the row in a place. Either key may be nil.
func (x index[T]) move(txn *Txn, at place, from, to []byte) {
	if from != nil && to != nil && bytes.Equal(from, to) {
		return
	}
	if from != nil {
		txn.write(x.slot).Delete(entryOf(from, 0))
	}
	if to != nil {
		txn.write(x.slot).Set(entryOf(to, at))
	}
}

func (r *Rows[T]) track(txn *Txn, key []byte, before, after *T) {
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
