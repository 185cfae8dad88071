package state

import (
	"cmp"
	"errors"
	"iter"
	"slices"
	"strings"

	"github.com/hashicorp/go-memdb"

	"github.com/berth-scheduler/berth/internal/base/errkind"
)

//msgp:ignore VariableConflict

const (
	kindPutVariable     commandKind = 55
	kindDeleteVariable  commandKind = 56
	kindResealVariables commandKind = 57
	kindAddSealingKey   commandKind = 58
	kindCondemnKeys     commandKind = 59
	kindDropSealingKey  commandKind = 60

	frameVariable   frameKind = 22
	frameSealingKey frameKind = 23

	bySealingKey = "sealing_key"
)

var variablePart = part{
	commands: []func() Command{
		blank[PutVariable], blank[DeleteVariable], blank[ResealVariables], blank[AddSealingKey], blank[CondemnKeys], blank[DropSealingKey],
		blank[ReleaseLock],
	},
	tables: []tableEntry{stored(frameVariable, variables), stored(frameSealingKey, sealingKeys)},
}

var variables = table[Variable]{"variables", indexes[Variable]{
	byID:         func(v *Variable) []byte { return v.Name.key() },
	bySealingKey: func(v *Variable) []byte { return append(idKey(v.KeyID), v.Name.key()...) },
	byLock:       lockKey,
}}

// VariableName identifies a variable.
type VariableName struct{ Namespace, Path string }

func (n VariableName) key() []byte { return append(nameKey(n.Namespace), nameKey(n.Path)...) }

// Variable is a set of secrets. Neither the log nor the state has them in the clear.
type Variable struct {
	Name   VariableName
	KeyID  string // of the SealingKey
	Sealed []byte
	Lock   *VariableLock `msg:",omitempty"`

	CreateTime  int64 // Unix nanoseconds
	ModifyTime  int64
	CreateIndex uint64
	ModifyIndex uint64
}

// Variable returns a variable.
func (s *Snapshot) Variable(name VariableName) *Variable { return variables.get(s.read(), name.key()) }

// VariableIndex returns an index no older than the last change to a variable, or than its deletion.
func (s *Snapshot) VariableIndex(name VariableName) uint64 {
	if variable := s.Variable(name); variable != nil {
		return max(variable.ModifyIndex, s.marks.Restored)
	}
	return s.IndexOf(VariablesTopic)
}

// Variables yields the variables whose path starts with prefix, by namespace and then path.
func (s *Snapshot) Variables(namespace, prefix string) iter.Seq[*Variable] {
	if namespace != AllNamespaces {
		return variables.scan(s.read(), byID, append(nameKey(namespace), prefix...))
	}
	return where(variables.scan(s.read(), byID, nil), func(v *Variable) bool { return strings.HasPrefix(v.Name.Path, prefix) })
}

// VariablesSealedBy yields the variables that a key encrypts.
func (s *Snapshot) VariablesSealedBy(key *SealingKey) iter.Seq[*Variable] {
	return sealedBy(s.read(), key.ID)
}

func sealedBy(txn *memdb.Txn, keyID string) iter.Seq[*Variable] {
	return variables.scan(txn, bySealingKey, idKey(keyID))
}

// checkNoVariables keeps a namespace's secrets from passing to the next of its name.
func (t *tx) checkNoVariables(namespace string) error {
	for variable := range variables.scan(t.txn, byID, nameKey(namespace)) {
		return errkind.New(errkind.Conflict, "namespace %q still has variable %q: purge its variables first", namespace, variable.Name.Path)
	}
	return nil
}

// VariableConflict refuses a write that expected another version of a variable, or another lock on it.
type VariableConflict struct {
	Current *Variable // nil if there is none, or if Locked
	Locked  bool
}

func (c *VariableConflict) Error() string {
	if c.Locked {
		return "the variable's lock is not the caller's"
	}
	return "the variable has changed meanwhile"
}

func checkVariableIndex(current *Variable, expect *uint64) error {
	if expect == nil || current == nil && *expect == 0 || current != nil && *expect == current.ModifyIndex {
		return nil
	}
	return errkind.New(errkind.Conflict, "%w", &VariableConflict{Current: current})
}

// ErrKeyRotated refuses what was sealed with a key that is no longer the active one.
var ErrKeyRotated = errors.New("the cluster's key was rotated meanwhile: try again")

// checkActive lets a retired key only lose variables, so that it can be emptied.
func (t *tx) checkActive(keyID string) error {
	if root := rootKeys.getByID(t.txn, keyID); root == nil || !root.Active || sealingKeys.getByID(t.txn, keyID) == nil {
		return errkind.New(errkind.Unavailable, "%w", ErrKeyRotated)
	}
	return nil
}

// PutVariable creates or replaces a variable.
type PutVariable struct {
	// Variable lacks its indexes and CreateTime. They are set in place. It has a Lock to acquire that.
	Variable *Variable
	// ExpectIndex, if set, is the ModifyIndex that the variable must have; 0 for a new one.
	ExpectIndex *uint64
	// LockID is that of the lock that the writer holds, if any.
	LockID string
	// KeepItems leaves an existing variable's items as they are.
	KeepItems bool
}

func (*PutVariable) kind() commandKind { return kindPutVariable }

func (c *PutVariable) apply(t *tx) error {
	variable := c.Variable
	if namespace := variable.Name.Namespace; namespaces.get(t.txn, nameKey(namespace)) == nil {
		return errkind.New(errkind.Invalid, "namespace %q does not exist: create it with `berth namespace apply`", namespace)
	}
	old := variables.get(t.txn, variable.Name.key())
	if err := checkHolder(old, c.LockID); err != nil && (variable.Lock == nil || old.lockID() != "") { // anyone may acquire a free one
		return err
	}
	if err := checkVariableIndex(old, c.ExpectIndex); err != nil {
		return err
	}
	if err := t.checkActive(variable.KeyID); err != nil {
		return err
	}
	variable.CreateTime, variable.CreateIndex = variable.ModifyTime, t.index
	if variable.Lock != nil {
		variable.Lock.ID, variable.Lock.Index = cmp.Or(old.lockID(), variable.Lock.ID), t.index
	}
	if old != nil {
		variable.CreateTime, variable.CreateIndex, variable.Lock = old.CreateTime, old.CreateIndex, cmp.Or(variable.Lock, old.Lock)
		if c.KeepItems {
			variable.KeyID, variable.Sealed = old.KeyID, old.Sealed
		}
	}
	variable.ModifyIndex = t.index
	t.marks.Variables = t.index
	variables.put(t.txn, variable)
	t.result.Variable = variable
	return nil
}

// DeleteVariable removes a variable that is not locked. A missing one is no error.
type DeleteVariable struct {
	Name        VariableName
	ExpectIndex *uint64
}

func (*DeleteVariable) kind() commandKind { return kindDeleteVariable }

func (c *DeleteVariable) apply(t *tx) error {
	old := variables.get(t.txn, c.Name.key())
	if err := cmp.Or(checkHolder(old, ""), checkVariableIndex(old, c.ExpectIndex)); err != nil || old == nil {
		return err
	}
	variables.delete(t.txn, old)
	t.marks.Variables = t.index
	return nil
}

// ResealVariables moves variables to the active key. Their indexes stay, so no
// reader sees a change. It passes over those that were written meanwhile.
type ResealVariables struct{ Variables []*Variable }

func (*ResealVariables) kind() commandKind { return kindResealVariables }

func (c *ResealVariables) apply(t *tx) error {
	if slices.ContainsFunc(c.Variables, func(v *Variable) bool { return t.checkActive(v.KeyID) != nil }) {
		return errkind.New(errkind.Unavailable, "%w", ErrKeyRotated)
	}
	for _, resealed := range c.Variables {
		if old := variables.get(t.txn, resealed.Name.key()); old != nil && old.ModifyIndex == resealed.ModifyIndex {
			variables.put(t.txn, resealed)
		}
	}
	return nil
}
