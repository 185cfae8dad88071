package state

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"iter"
	"slices"
	"strings"

	"github.com/berth-scheduler/berth/internal/base/pqueue"
	"github.com/berth-scheduler/berth/internal/server/state/table"
)

//msgp:ignore Position Cursor Scope Pager lane

// Position is a row's place in a list. An order uses the fields that it needs.
type Position struct {
	Index     uint64
	Namespace string
	ID        string
}

// Compare orders by index, namespace and ID.
func (p Position) Compare(q Position) int {
	if p.Index != q.Index {
		return cmp.Compare(p.Index, q.Index)
	}
	if p.Namespace != q.Namespace {
		return strings.Compare(p.Namespace, q.Namespace)
	}
	return strings.Compare(p.ID, q.ID)
}

// Cursor says where a list is read from, and in which direction. A zero From is the beginning.
type Cursor struct {
	From    Position
	Reverse bool
}

func (c Cursor) atStart() bool { return c.From == Position{} }

// Pager yields a list in order from a cursor, at the cost of the rows that are taken. If the cursor's
// ID is no whole UUID where it should be one, some rows that lie before it may come first.
type Pager[T any] func(Cursor) iter.Seq[T]

// Scope is the namespaces that a list covers.
type Scope struct {
	Namespace string // or AllNamespaces
	Admits    func(namespace string) bool
}

// key is the start of the scope's keys in an index that begins with the namespace.
func (s Scope) key() []byte {
	if s.Namespace == AllNamespaces {
		return nil
	}
	return nameKey(s.Namespace)
}

// byCreation names an index whose keys are a lane, such as a namespace, and then a creationKey.
const (
	byCreation      = "creation"
	creationKeySize = 8 + 16
)

func creationKey(lane []byte, index uint64, id string) []byte {
	key := append(make([]byte, 0, len(lane)+creationKeySize), lane...)
	return appendID(binary.BigEndian.AppendUint64(key, index), id)
}

// highest follows, after a key, every longer key that starts with it. No name has such a byte.
var highest = bytes.Repeat([]byte{0xff}, creationKeySize+2)

// seek yields the rows whose keys start with prefix. It begins with those that start with from, unless that is nil.
func (t *Table[T]) seek(txn *table.Txn, index string, prefix, from []byte, reverse bool) iter.Seq[*T] {
	start := prefix
	if reverse {
		start = slices.Concat(prefix, highest)
	}
	if from != nil {
		if reverse {
			from = slices.Concat(from, highest)
		}
		if (bytes.Compare(from, start) < 0) == reverse {
			start = from
		}
	}
	keyOf := t.indexes[index]
	return func(yield func(*T) bool) {
		for row := range t.From(txn, index, start, reverse) {
			if len(prefix) > 0 && !bytes.HasPrefix(keyOf(row), prefix) || !yield(row) {
				return
			}
		}
	}
}

// firstOfEach yields one row for each start that the keys under prefix have, with that start, and reads no other.
func (t *Table[T]) firstOfEach(txn *table.Txn, index string, prefix []byte, startOf func(*T) []byte) iter.Seq2[[]byte, *T] {
	return func(yield func([]byte, *T) bool) {
		for row := first(t.seek(txn, index, prefix, nil, false)); row != nil; {
			start := startOf(row)
			if !yield(start, row) {
				return
			}
			row = first(t.seek(txn, index, prefix, slices.Concat(start, highest), false))
		}
	}
}

func first[T any](rows iter.Seq[*T]) *T {
	for row := range rows {
		return row
	}
	return nil
}

// ByName pages through the rows whose name or ID starts with prefix, by namespace and then
// that. The scope counts only if the table is Namespaced.
func (t *Table[T]) ByName(s *Snapshot, scope Scope, prefix string) Pager[*T] {
	return func(c Cursor) iter.Seq[*T] {
		var from []byte
		if !c.atStart() {
			from = t.key(c.From.Namespace, c.From.ID)
		}
		switch t.keyedBy {
		case nameOnly:
			return t.seek(s.txn, byID, []byte(prefix), from, c.Reverse)
		case uuidOnly:
			return t.withIDPrefix(prefix, func(key []byte) iter.Seq[*T] { return t.seek(s.txn, byID, key, from, c.Reverse) })
		}
		return t.inEachNamespace(s.txn, scope, prefix, from, c.Reverse)
	}
}

func (t *Table[T]) inEachNamespace(txn *table.Txn, scope Scope, prefix string, from []byte, reverse bool) iter.Seq[*T] {
	return func(yield func(*T) bool) {
		for next := first(t.seek(txn, byID, scope.key(), from, reverse)); next != nil; {
			namespace, _ := t.identify(next)
			if scope.Admits(namespace) {
				for row := range t.seek(txn, byID, append(nameKey(namespace), prefix...), from, reverse) {
					if !yield(row) {
						return
					}
				}
			}
			beyond := append(nameKey(namespace), highest...)
			if reverse {
				beyond = nameKey(namespace) // which precedes all of its rows
			}
			next = nil
			if scope.Namespace == AllNamespaces {
				next = first(t.From(txn, byID, beyond, reverse))
			}
		}
	}
}

// ByCreation pages through the rows of a table that has that order, oldest first and then by ID.
func (t *Table[T]) ByCreation(s *Snapshot, scope Scope) Pager[*T] {
	return t.mergeLanes(s.txn, scope, func(*T) bool { return true })
}

// lane is a part of the index byCreation that is in order, with the creationKey of its next row.
type lane struct{ prefix, next []byte }

// mergeLanes pages through those of the scope's lanes for which wanted holds. That is asked of one row in each.
func (t *Table[T]) mergeLanes(txn *table.Txn, scope Scope, wanted func(*T) bool) Pager[*T] {
	keyOf := t.indexes[byCreation]
	return func(c Cursor) iter.Seq[*T] {
		before := func(a, b lane) bool { return (bytes.Compare(a.next, b.next) < 0) != c.Reverse }
		return func(yield func(*T) bool) {
			lanes := pqueue.New(before, t.lanes(txn, scope, wanted, c))
			for lanes.Len() > 0 {
				l := lanes.Pop()
				for row := range t.seek(txn, byCreation, l.prefix, slices.Concat(l.prefix, l.next), c.Reverse) {
					if lanes.Len() > 0 {
						l.next = keyOf(row)[len(l.prefix):]
						if before(lanes.Peek(), l) {
							lanes.Push(l)
							break
						}
					}
					if !yield(row) {
						return
					}
				}
			}
		}
	}
}

// lanes returns those that have a row at or after the cursor.
func (t *Table[T]) lanes(txn *table.Txn, scope Scope, wanted func(*T) bool, c Cursor) (found []lane) {
	keyOf := t.indexes[byCreation]
	laneOf := func(row *T) []byte {
		key := keyOf(row)
		return key[:len(key)-creationKeySize]
	}
	for prefix, row := range t.firstOfEach(txn, byCreation, scope.key(), laneOf) {
		if namespace, _ := t.identify(row); !scope.Admits(namespace) || !wanted(row) {
			continue
		}
		var from []byte
		if !c.atStart() {
			from = creationKey(prefix, c.From.Index, c.From.ID)
		}
		if next := first(t.seek(txn, byCreation, prefix, from, c.Reverse)); next != nil {
			found = append(found, lane{prefix, keyOf(next)[len(prefix):]})
		}
	}
	return found
}
