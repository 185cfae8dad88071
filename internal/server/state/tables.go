package state

import (
	"cmp"
	"iter"
	"reflect"
	"slices"
	"strings"

	"github.com/tinylib/msgp/msgp"

	"github.com/berth-scheduler/berth/internal/base/uuid"
	"github.com/berth-scheduler/berth/internal/server/state/table"
)

//msgp:ignore Table

// Table declares one kind of row: how it is found and saved, and who learns of a change to it.
//
// Commands write with put and delete, which announce the change. Insert and Remove do not: they
// are for loading a snapshot, for derived rows, and for a change that no reader can see.
type Table[T any] struct {
	*table.Rows[T]
	name string

	// identify returns a row's namespace, if it has one, and its name or ID. The primary key follows
	// from these and from keyedBy, unless indexes has another.
	identify func(*T) (namespace, id string)
	keyedBy  keyForm
	indexes  table.Indexes[T]
	sameKeys func(a, b *T) bool // see table.Rows.SameKeys

	// frame marks the rows in a snapshot. Without one they follow from other rows, and loading recounts them.
	frame frameKind
	// level is the feature level of a table that the first release lacks, and of its commands.
	level int

	// topic holds the table's change index. Tables may share one; a table with a level gets its own by default.
	topic Topic
	// onChange, if set, wakes whatever else waits for a row that is put or deleted.
	onChange func(*tx, *T)
	events   *eventRules[T]
	commands *commandRules[T]
}

// keyForm is what a table's primary key is made of.
type keyForm uint8

const (
	nameOnly keyForm = iota
	namespaceAndName
	uuidOnly
)

// anyTable is a Table of any type of row.
type anyTable interface {
	info() tableInfo
	save(*frameWriter, *table.Txn)
	load(*table.Txn, []byte) error
	eventOf(cause Command, before, after any) Event
	deletingTopic() EventTopic
	modifyIndexes(*table.Txn) iter.Seq2[uint64, any]
}

type tableInfo struct {
	name  string
	frame frameKind
	level int
	row   reflect.Type
}

// storedRow is what `make generate` makes of a row's type.
type storedRow interface {
	msgp.Marshaler
	msgp.Unmarshaler
	msgp.Sizer
}

// What declare has registered. allTables is in the order of the frames.
var (
	allTables    []anyTable
	tablesByName = map[string]anyTable{}
)

// declare adds a table to the state.
func declare[T any](t *Table[T]) *Table[T] {
	if t.indexes == nil {
		t.indexes = table.Indexes[T]{}
	}
	if t.indexes[byID] == nil {
		t.indexes[byID] = func(row *T) []byte { return t.key(t.identify(row)) }
	}
	if t.topic == (Topic{}) && t.level != 0 {
		t.topic = namedTopic(t.name)
	}
	if tablesByName[t.name] != nil || t.frame != 0 && tableOfFrame(t.frame) != nil {
		panic("table " + t.name + " has the name or the frame of another")
	}
	t.Rows = table.New(t.name, t.indexes)
	t.SameKeys = t.sameKeys
	tablesByName[t.name] = t
	allTables = append(allTables, t)
	slices.SortFunc(allTables, func(a, b anyTable) int { return cmp.Compare(a.info().frame, b.info().frame) })
	if t.commands != nil {
		t.registerCommands()
	}
	return t
}

func (t *Table[T]) info() tableInfo { return tableInfo{t.name, t.frame, t.level, reflect.TypeFor[T]()} }

func (t *Table[T]) key(namespace, id string) []byte {
	switch t.keyedBy {
	case uuidOnly:
		return idKey(id)
	case namespaceAndName:
		return JobKey{namespace, id}.key()
	default:
		return nameKey(id)
	}
}

func (t *Table[T]) put(tx *tx, row *T) {
	t.Insert(tx.txn, row)
	t.announce(tx, row)
}

func (t *Table[T]) delete(tx *tx, row *T) {
	t.Remove(tx.txn, row)
	t.noteDeletion(tx, row)
	t.announce(tx, row)
}

func (t *Table[T]) announce(tx *tx, row *T) {
	if t.topic.tables != nil {
		t.topic.tables.set(&tx.marks, tx.index)
	}
	if t.onChange != nil {
		t.onChange(tx, row)
	}
}

// Topic is what a blocking query on the table waits on.
func (t *Table[T]) Topic() Topic { return t.topic }

// Identify returns a row's namespace, if it has one, and its name or ID.
func (t *Table[T]) Identify(row *T) (namespace, id string) { return t.identify(row) }

// Namespaced reports whether the name of a row is unique only within its namespace.
func (t *Table[T]) Namespaced() bool { return t.keyedBy == namespaceAndName }

// Lookup returns a row, or nil. The namespace counts only if the table is Namespaced.
func (t *Table[T]) Lookup(s *Snapshot, namespace, id string) *T {
	return t.lookup(s.txn, namespace, id)
}

func (t *Table[T]) lookup(txn *table.Txn, namespace, id string) *T {
	if t.keyedBy == uuidOnly {
		return t.getByID(txn, id)
	}
	return t.Get(txn, t.key(namespace, id))
}

// List yields the rows whose name or ID starts with prefix, by their keys. The namespace
// counts only if the table is Namespaced, and may be AllNamespaces.
func (t *Table[T]) List(s *Snapshot, namespace, prefix string) iter.Seq[*T] {
	scan := func(key []byte) iter.Seq[*T] { return t.Scan(s.txn, byID, key) }
	switch {
	case t.keyedBy == nameOnly:
		return scan([]byte(prefix))
	case t.keyedBy == uuidOnly:
		return t.withIDPrefix(prefix, scan)
	case namespace != AllNamespaces:
		return scan(append(nameKey(namespace), prefix...))
	case prefix == "":
		return scan(nil)
	}
	return t.inEachNamespace(s.txn, Scope{AllNamespaces, func(string) bool { return true }}, prefix, nil, false)
}

// withIDPrefix yields the rows whose UUID starts with prefix, given those whose keys start with its whole bytes.
func (t *Table[T]) withIDPrefix(prefix string, scan func(key []byte) iter.Seq[*T]) iter.Seq[*T] {
	key, possible := uuid.AppendPrefix(nil, prefix)
	if !possible {
		return none
	}
	return where(scan(key), func(row *T) bool {
		_, id := t.identify(row)
		return strings.HasPrefix(id, prefix)
	})
}

// getByID looks up a UUID that may be malformed.
func (t *Table[T]) getByID(txn *table.Txn, id string) *T {
	key, possible := uuid.AppendPrefix(make([]byte, 0, len(rawID{})), id)
	if !possible || len(key) != len(rawID{}) {
		return nil
	}
	return t.Get(txn, key)
}

// getAll returns the rows that exist, given UUIDs that differ.
func (t *Table[T]) getAll(txn *table.Txn, ids []string) (rows []*T) {
	for _, id := range ids {
		if row := t.getByID(txn, id); row != nil {
			rows = append(rows, row)
		}
	}
	return rows
}
