package table

import "unsafe"

// Seen is a table as a reader last saw it, whose rows it keeps in memory. The zero value has none.
type Seen[T any] struct{ rows array }

// Changed calls each for the rows that only one of two versions has: the one that was seen, and that of a committed Txn,
// which is then the one seen. So a row that was replaced comes twice. The cost follows what was written between the two.
func (r *Rows[T]) Changed(seen *Seen[T], txn *Txn, each func(*T)) {
	var now array
	if r.slot < len(txn.arrays) {
		now = txn.arrays[r.slot]
	}
	shift := max(seen.rows.shift, now.shift)
	differences(seen.rows.rootAt(shift), now.rootAt(shift), shift, func(row unsafe.Pointer) { each((*T)(row)) })
	seen.rows = now
}

// rootAt returns the root that the array would have if it had grown to a height.
func (a array) rootAt(shift uint8) *branch {
	root := a.root
	for at := a.shift; at < shift; at += branchBits {
		root = &branch{below: [branchSize]unsafe.Pointer{unsafe.Pointer(root)}}
	}
	return root
}

func differences(a, b *branch, shift uint8, each func(unsafe.Pointer)) {
	if a == b {
		return
	}
	for i := range branchSize {
		pair := [2]unsafe.Pointer{a.at(i), b.at(i)}
		switch {
		case pair[0] == pair[1]:
		case shift > 0:
			differences((*branch)(pair[0]), (*branch)(pair[1]), shift-branchBits, each)
		default:
			for _, row := range pair {
				if row != nil {
					each(row)
				}
			}
		}
	}
}

// at may be called on a nil branch.
func (b *branch) at(i int) unsafe.Pointer {
	if b == nil {
		return nil
	}
	return b.below[i]
}
