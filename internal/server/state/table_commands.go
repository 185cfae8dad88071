package state

import (
	"github.com/tinylib/msgp/msgp"

	"github.com/berth-scheduler/berth/internal/base/errkind"
)

//msgp:ignore Put Delete

// commandRules gives a table the commands that put and delete a whole row.
type commandRules[T any] struct {
	put, delete commandKind
	// name follows Put and Delete in the commands' names. field is the stored name of the row in a put.
	name, field string
	// noun names a row in errors.
	noun string
	// indexes returns a row's CreateIndex and ModifyIndex.
	indexes func(*T) (create, modify *uint64)
	// checkPut and checkDelete, if set, may refuse an entry. old is nil for a new row. If they refer
	// to their own table, even indirectly, Go wants them set in an init function.
	checkPut    func(t *tx, old, row *T) error
	checkDelete func(t *tx, old *T) error
}

func (t *Table[T]) registerCommands() {
	rules := t.commands
	register(rules.put, commandType{"Put" + rules.name, t.level, func() Command { return &Put[T]{table: t} }})
	register(rules.delete, commandType{"Delete" + rules.name, t.level, func() Command { return &Delete[T]{table: t} }})
}

// PutCommand returns the command that creates or replaces a row.
func (t *Table[T]) PutCommand(row *T) Command { return &Put[T]{table: t, Row: row} }

// DeleteCommand returns the command that removes a row. The namespace counts only if the table is Namespaced.
func (t *Table[T]) DeleteCommand(namespace, name string) Command {
	if !t.Namespaced() {
		namespace = ""
	}
	return &Delete[T]{table: t, RowName: RowName{Name: name, Namespace: namespace}}
}

// replace sets the indexes of a row, and puts it in place of old, which may be nil.
func (t *Table[T]) replace(tx *tx, old, row *T) {
	create, modify := t.commands.indexes(row)
	*create, *modify = tx.index, tx.index
	if old != nil {
		created, _ := t.commands.indexes(old)
		*create = *created
	}
	t.put(tx, row)
}

// Put creates or replaces a row.
type Put[T any] struct {
	table *Table[T]
	Row   *T
}

func (c *Put[T]) apply(t *tx) error {
	old := c.table.Get(t.txn, c.table.indexes[byID](c.Row))
	if check := c.table.commands.checkPut; check != nil {
		if err := check(t, old, c.Row); err != nil {
			return err
		}
	}
	c.table.replace(t, old, c.Row)
	return nil
}

// Msgsize implements msgp.Sizer.
func (c *Put[T]) Msgsize() int {
	size := msgp.MapHeaderSize + msgp.StringPrefixSize + len(c.table.commands.field)
	if c.Row == nil {
		return size + msgp.NilSize
	}
	return size + any(c.Row).(storedRow).Msgsize()
}

// MarshalMsg writes what the generated code of a struct with one field would.
func (c *Put[T]) MarshalMsg(out []byte) ([]byte, error) {
	out = msgp.AppendString(msgp.AppendMapHeader(out, 1), c.table.commands.field)
	if c.Row == nil {
		return msgp.AppendNil(out), nil
	}
	return any(c.Row).(storedRow).MarshalMsg(out)
}

// UnmarshalMsg undoes MarshalMsg, and skips fields that it does not know.
func (c *Put[T]) UnmarshalMsg(in []byte) ([]byte, error) {
	fields, in, err := msgp.ReadMapHeaderBytes(in)
	for ; fields > 0 && err == nil; fields-- {
		var key []byte
		key, in, err = msgp.ReadMapKeyZC(in)
		switch {
		case err != nil:
		case string(key) != c.table.commands.field || msgp.IsNil(in):
			in, err = msgp.Skip(in)
		default:
			c.Row = new(T)
			in, err = any(c.Row).(storedRow).UnmarshalMsg(in)
		}
	}
	return in, err
}

// RowName identifies a row.
type RowName struct {
	Name      string
	Namespace string `msg:",omitempty" level:"2"`
}

// Delete removes a row.
type Delete[T any] struct {
	table *Table[T]
	RowName
}

func (c *Delete[T]) apply(t *tx) error {
	old := c.table.lookup(t.txn, c.Namespace, c.Name)
	if old == nil {
		return errkind.New(errkind.NotFound, "%s not found", c.table.commands.noun)
	}
	if check := c.table.commands.checkDelete; check != nil {
		if err := check(t, old); err != nil {
			return err
		}
	}
	c.table.delete(t, old)
	return nil
}
