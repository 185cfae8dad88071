package table

import "slices"

// Txn is a version of all tables. One from Begin is for one goroutine until its Commit.
// Any other is for reading only, never changes, and is safe to share. The zero value is empty.
type Txn struct {
	trees  []*tree // by an index's slot
	arrays []array // by a table's slot
	// These are nil unless the Txn may be written.
	treeWriters, arrayWriters []writer

	changes Changes
	changed map[rowKey]int // the position in changes; nil unless they are tracked
}

// writer is what a write knows of one tree or array.
type writer struct {
	// owned is set once it is no longer that of an earlier version.
	owned bool
	// scanned is set if one of the running scans may be reading it.
	scanned bool
	scans   int32
}

// mustCopy precedes each write, and reports whether that would change what someone else reads.
func (w *writer) mustCopy() bool {
	shared := !w.owned || w.scanned && w.scans > 0
	w.owned = true
	w.scanned = false
	return shared
}

func (w *writer) beginScan() {
	w.scans++
	w.scanned = true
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
	indexes, tables := indexSlots.Load(), tableSlots.Load()
	next := &Txn{
		trees: make([]*tree, indexes), treeWriters: make([]writer, indexes),
		arrays: make([]array, tables), arrayWriters: make([]writer, tables),
	}
	copy(next.trees, t.trees)
	copy(next.arrays, t.arrays)
	return next
}

// Commit ends the writing, and returns the version for readers.
func (t *Txn) Commit() *Txn {
	t.treeWriters, t.arrayWriters = nil, nil
	return &Txn{trees: t.trees, arrays: t.arrays}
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

// write returns a tree that may be changed.
func (t *Txn) write(slot int) *tree {
	switch shared := t.treeWriters[slot].mustCopy(); {
	case t.trees[slot] == nil:
		t.trees[slot] = newTree()
	case shared:
		t.trees[slot] = t.trees[slot].Copy()
	}
	return t.trees[slot]
}

// writeArray returns an array that may be changed.
func (t *Txn) writeArray(slot int) *array {
	if t.arrayWriters[slot].mustCopy() {
		t.arrays[slot].detach()
	}
	return &t.arrays[slot]
}

// beginScan returns an index and its table's rows, which stay as they are until endScan.
func (t *Txn) beginScan(index, table int) (*tree, array) {
	if t.treeWriters != nil {
		t.treeWriters[index].beginScan()
		t.arrayWriters[table].beginScan()
	}
	if table >= len(t.arrays) {
		return emptyTree, array{}
	}
	return t.read(index), t.arrays[table]
}

func (t *Txn) endScan(index, table int) {
	if t.treeWriters != nil {
		t.treeWriters[index].scans--
		t.arrayWriters[table].scans--
	}
}
