package state

import (
	"iter"
	"time"

	"github.com/berth-scheduler/berth/internal/base/errkind"
)

const byLock = "lock"

// VariableLock reserves a variable's writes for whoever knows its ID. Its
// renewals are known only to the leader.
type VariableLock struct {
	ID string
	// The holder must renew within TTL. If it does not, the lock is freed after a further Delay.
	TTL, Delay time.Duration
	Index      uint64 // when it was last acquired
}

func lockKey(v *Variable) []byte {
	if v.Lock == nil {
		return nil
	}
	return v.Name.key()
}

// LockedVariables yields the variables that have a lock.
func (s *Snapshot) LockedVariables() iter.Seq[*Variable] {
	return Variables.Scan(s.txn, byLock, nil)
}

// lockID returns "" for a variable that is free or nil.
func (v *Variable) lockID() string {
	if v == nil || v.Lock == nil {
		return ""
	}
	return v.Lock.ID
}

// checkHolder also refuses a former holder's write to a variable that is free.
func checkHolder(current *Variable, lockID string) error {
	if current.lockID() != lockID {
		return errkind.New(errkind.Conflict, "%w", &VariableConflict{Locked: true})
	}
	return nil
}

// ReleaseLock frees a variable, and keeps its items.
type ReleaseLock struct {
	Time   int64
	Name   VariableName
	LockID string
	// LapsedIndex, if set, is the Index that the lock must have.
	LapsedIndex uint64
}

func (c *ReleaseLock) apply(t *tx) error {
	old := Variables.Get(t.txn, c.Name.key())
	if c.LockID == "" || old.lockID() != c.LockID || c.LapsedIndex != 0 && c.LapsedIndex != old.Lock.Index {
		return errkind.New(errkind.Conflict, "%w", &VariableConflict{Locked: true})
	}
	freed := *old
	freed.Lock = nil
	freed.ModifyTime = c.Time
	freed.ModifyIndex = t.index
	Variables.put(t, &freed)
	return nil
}
