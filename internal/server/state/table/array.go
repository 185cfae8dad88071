package table

import (
	"math"
	"math/bits"
	"sync/atomic"
	"unsafe"
)

// place is where a table keeps a row, from its first Insert until its Remove. Indexes name rows by their
// place, so a write that changes no key copies one short path of the array, and nothing of any index.
type place uint32

// array holds a table's rows by place, in a copy-on-write radix tree. The zero value is empty.
type array struct {
	root  *branch
	shift uint8 // of a place, for its position in root
	// owner marks the branches that no other version has, and that a write may therefore change.
	owner uint64
}

const (
	branchBits = 5
	branchSize = 1 << branchBits
)

type branch struct {
	// below has branches or, at the bottom, each a *T of the Rows[T] that owns the array. With an interface
	// it would be twice as large, and with a type parameter the code would be compiled once for each table.
	below [branchSize]unsafe.Pointer
	owner uint64
	// used has a bit for each of below that is set, and full for each that has no free place.
	used, full uint32
}

var owners atomic.Uint64

// detach makes later writes leave the copies of a as they are.
func (a *array) detach() { a.owner = owners.Add(1) }

// get returns the row in a place that is taken.
func (a *array) get(at place) unsafe.Pointer {
	b := a.root
	for shift := a.shift; shift > 0; shift -= branchBits {
		b = (*branch)(b.below[at>>shift%branchSize])
	}
	return b.below[at%branchSize]
}

// add puts a row in the first free place, so that rows which come together share their branches.
func (a *array) add(row unsafe.Pointer) (at place) {
	if a.root != nil && a.root.full == math.MaxUint32 {
		a.root = &branch{below: [branchSize]unsafe.Pointer{unsafe.Pointer(a.root)}, owner: a.owner, used: 1, full: 1}
		a.shift += branchBits
	}
	for b, shift := a.root, a.shift; b != nil; shift -= branchBits {
		i := bits.TrailingZeros32(^b.full)
		at |= place(i) << shift
		b = (*branch)(b.below[i]) // nil at the bottom, since that place is free
	}
	a.set(at, row)
	return at
}

// set replaces the row in a place. A nil row frees the place.
func (a *array) set(at place, row unsafe.Pointer) { a.root = a.setBelow(a.root, a.shift, at, row) }

// setBelow returns what takes the place of b. An empty branch is nil.
func (a *array) setBelow(b *branch, shift uint8, at place, row unsafe.Pointer) *branch {
	if b == nil {
		b = &branch{owner: a.owner}
	} else if b.owner != a.owner {
		b = new(*b)
		b.owner = a.owner
	}
	i := at >> shift % branchSize
	item, full := row, row != nil
	if shift > 0 {
		child := a.setBelow((*branch)(b.below[i]), shift-branchBits, at, row)
		item, full = unsafe.Pointer(child), child != nil && child.full == math.MaxUint32
	}
	b.below[i] = item
	b.used = withBit(b.used, i, item != nil)
	b.full = withBit(b.full, i, full)
	if b.used == 0 {
		return nil
	}
	return b
}

func withBit(set uint32, i place, on bool) uint32 {
	if on {
		return set | 1<<i
	}
	return set &^ (1 << i)
}
