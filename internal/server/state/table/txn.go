package table

import (
	"slices"
	"unsafe"
)

// Txn is a version of all tables. One from Begin is for one goroutine until its Commit.
// Any other is for reading only, never changes, and is safe to share. The zero value is empty.
type Txn struct {
	trees []*tree // by slot
	// writers is nil unless the Txn may be written.
	writers []writer

	changes Changes
	changed map[rowKey]int // the position in changes; nil unless they are tracked
}

// writer is what a write knows of one index.
type writer struct {
	// owned is set once the tree is no longer that of an earlier version.
	owned bool
	// scanned is set if one of the running scans may be reading the tree.
	scanned bool
	scans   int32
}

// Change is what a transaction did to one row. Before is nil for a new row, and After for a removed one.
type Change struct {
	Table         string
	Before, After any
}

// Changes has each row once.
type Changes []Change

type rowKey struct{ table, key string }

// Begin starts the version after t, which it leaves as it is. Only one goroutine at a time
// may write what follows from a version.
func (t *Txn) Begin() *Txn {
	count := slots.Load()
	next := &Txn{trees: make([]*tree, count), writers: make([]writer, count)}
	copy(next.trees, t.trees)
	return next
}

// Commit ends the writing, and returns the version for readers.
func (t *Txn) Commit() *Txn {
	t.writers = nil
	return &Txn{trees: t.trees}
}

// TrackChanges must precede the writes that Changes is to return.
func (t *Txn) TrackChanges() { t.changed = map[rowKey]int{} }

// Changes returns the rows that were written, apart from those that were added and removed again.
func (t *Txn) Changes() Changes {
	return slices.DeleteFunc(slices.Clone(t.changes), func(c Change) bool { return c.Before == nil && c.After == nil })
}

func (t *Txn) track(key string, change Change) {
	if i, ok := t.changed[rowKey{change.Table, key}]; ok {
		t.changes[i].After = change.After
		return
	}
	t.changed[rowKey{change.Table, key}] = len(t.changes)
	t.changes = append(t.changes, change)
}

func (t *Txn) read(slot int) *tree {
	if slot >= len(t.trees) || t.trees[slot] == nil {
		return emptyTree
	}
	return t.trees[slot]
}

func (t *Txn) get(slot int, key []byte) unsafe.Pointer {
	found, _ := t.read(slot).Get(entryOf(key, nil))
	return found.row
}

// write returns a tree that may be changed.
func (t *Txn) write(slot int) *tree {
	w := &t.writers[slot]
	switch {
	case t.trees[slot] == nil:
		t.trees[slot] = newTree()
	case !w.owned, w.scanned && w.scans > 0:
		t.trees[slot] = t.trees[slot].Copy()
	}
	w.owned = true
	w.scanned = false
	return t.trees[slot]
}

// beginScan returns a tree that stays as it is until endScan.
func (t *Txn) beginScan(slot int) *tree {
	if t.writers != nil {
		t.writers[slot].scans++
		t.writers[slot].scanned = true
	}
	return t.read(slot)
}

func (t *Txn) endScan(slot int) {
	if t.writers != nil {
		t.writers[slot].scans--
	}
}
