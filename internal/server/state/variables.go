package state

import (
	"cmp"
	"errors"
	"iter"
	"slices"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/server/state/table"
)

//msgp:ignore VariableConflict

const bySealingKey = "sealing_key"

// Variables are keyed by namespace and path.
var Variables = declare(&Table[Variable]{
	name: "variables", frame: 22, topic: VariablesTopic, keyedBy: namespaceAndName,
	identify: func(v *Variable) (string, string) { return v.Name.Namespace, v.Name.Path },
	indexes: table.Indexes[Variable]{
		bySealingKey: func(v *Variable) []byte { return append(idKey(v.KeyID), v.Name.key()...) },
		byLock:       lockKey,
	},
})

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
func (s *Snapshot) Variable(name VariableName) *Variable { return Variables.Get(s.txn, name.key()) }

// VariableIndex returns an index no older than the last change to a variable, or than its deletion.
func (s *Snapshot) VariableIndex(name VariableName) uint64 {
	if variable := s.Variable(name); variable != nil {
		return max(variable.ModifyIndex, s.marks.Restored)
	}
	return s.IndexOf(VariablesTopic)
}

// VariablesSealedBy yields the variables that a key encrypts.
func (s *Snapshot) VariablesSealedBy(key *SealingKey) iter.Seq[*Variable] {
	return sealedBy(s.txn, key.ID)
}

func sealedBy(txn *table.Txn, keyID string) iter.Seq[*Variable] {
	return Variables.Scan(txn, bySealingKey, idKey(keyID))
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

func (c *PutVariable) apply(t *tx) error {
	variable := c.Variable
	if namespace := variable.Name.Namespace; Namespaces.Get(t.txn, nameKey(namespace)) == nil {
		return errkind.New(errkind.Invalid, "namespace %q does not exist: create it with `berth namespace apply`", namespace)
	}
	old := Variables.Get(t.txn, variable.Name.key())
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
		variable.Lock.ID = cmp.Or(old.lockID(), variable.Lock.ID)
		variable.Lock.Index = t.index
	}
	if old != nil {
		variable.CreateTime = old.CreateTime
		variable.CreateIndex = old.CreateIndex
		variable.Lock = cmp.Or(variable.Lock, old.Lock)
		if c.KeepItems {
			variable.KeyID, variable.Sealed = old.KeyID, old.Sealed
		}
	}
	variable.ModifyIndex = t.index
	Variables.put(t, variable)
	t.result.Variable = variable
	return nil
}

// DeleteVariable removes a variable that is not locked. A missing one is no error.
type DeleteVariable struct {
	Name        VariableName
	ExpectIndex *uint64
}

func (c *DeleteVariable) apply(t *tx) error {
	old := Variables.Get(t.txn, c.Name.key())
	if err := cmp.Or(checkHolder(old, ""), checkVariableIndex(old, c.ExpectIndex)); err != nil || old == nil {
		return err
	}
	Variables.delete(t, old)
	return nil
}

// ResealVariables moves variables to the active key. Their indexes stay, so no
// reader sees a change. It passes over those that were written meanwhile.
type ResealVariables struct{ Variables []*Variable }

func (c *ResealVariables) apply(t *tx) error {
	if slices.ContainsFunc(c.Variables, func(v *Variable) bool { return t.checkActive(v.KeyID) != nil }) {
		return errkind.New(errkind.Unavailable, "%w", ErrKeyRotated)
	}
	for _, resealed := range c.Variables {
		if old := Variables.Get(t.txn, resealed.Name.key()); old != nil && old.ModifyIndex == resealed.ModifyIndex {
			Variables.Insert(t.txn, resealed)
		}
	}
	return nil
}
