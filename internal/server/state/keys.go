package state

import (
	"iter"
	"slices"

	"github.com/berth-scheduler/berth/internal/base/errkind"
)

var rootKeys = declare(&Table[RootKey]{
	name: "root_keys", frame: 11, topic: KeysTopic, keyedBy: uuidOnly,
	identify: func(k *RootKey) (string, string) { return "", k.ID },
})

// RootKey is one generation of the cluster's keys. At most one is active.
type RootKey struct {
	ID        string
	Algorithm string
	Public    []byte
	// Private is wrapped with the key that WrappedBy names or, if that is empty, in the clear.
	// A retired key has none: it never signs again, so a snapshot need not expose it.
	Private   []byte
	WrappedBy string

	Active      bool
	CreateTime  int64 // Unix nanoseconds
	PublishTime int64 // when a key that was published ahead of its use is to become active
	RetireTime  int64 // when it stopped being active
	CreateIndex uint64
	ModifyIndex uint64
}

// RootKey returns a key.
func (s *Snapshot) RootKey(id string) *RootKey { return rootKeys.getByID(s.txn, id) }

// RootKeys yields the keys, by ID.
func (s *Snapshot) RootKeys() iter.Seq[*RootKey] { return rootKeys.Scan(s.txn, byID, nil) }

// Prepublished reports whether the key is waiting to become active.
func (k *RootKey) Prepublished() bool { return !k.Active && k.PublishTime != 0 && k.RetireTime == 0 }

// ActiveRootKey returns the key that signs, or nil.
func (s *Snapshot) ActiveRootKey() *RootKey {
	return s.findRootKey(func(key *RootKey) bool { return key.Active })
}

// PrepublishedRootKey returns the key that will sign next, or nil.
func (s *Snapshot) PrepublishedRootKey() *RootKey { return s.findRootKey((*RootKey).Prepublished) }

func (s *Snapshot) findRootKey(matches func(*RootKey) bool) *RootKey {
	for key := range s.RootKeys() {
		if matches(key) {
			return key
		}
	}
	return nil
}

// PutRootKey creates or replaces a key. An active one retires the last. Any
// supersedes one that is prepublished, which has signed nothing.
type PutRootKey struct {
	Time int64
	Key  *RootKey
	// ExpectIndex is the ModifyIndex that the key must have; 0 for a new one.
	ExpectIndex uint64
}

func (c *PutRootKey) apply(t *tx) error {
	old := rootKeys.Get(t.txn, idKey(c.Key.ID))
	if old == nil {
		old = &RootKey{CreateIndex: t.index}
	}
	if old.ModifyIndex != c.ExpectIndex {
		return errkind.New(errkind.Conflict, "key %s has changed meanwhile", c.Key.ID)
	}
	for _, other := range slices.Collect(rootKeys.Scan(t.txn, byID, nil)) {
		if other.Active && other.WrappedBy == "" && c.Key.WrappedBy != "" {
			t.endExposure()
		}
		if other.Prepublished() {
			rootKeys.delete(t, other)
		} else if c.Key.Active && other.Active {
			retired := *other
			retired.Private, retired.WrappedBy = nil, ""
			retired.Active = false
			retired.RetireTime = c.Time
			retired.ModifyIndex = t.index
			rootKeys.put(t, &retired)
		}
	}
	c.Key.CreateIndex = old.CreateIndex
	c.Key.ModifyIndex = t.index
	rootKeys.put(t, c.Key)
	return nil
}

// DeleteRootKey removes a key that is not active.
type DeleteRootKey struct{ ID string }

func (c *DeleteRootKey) apply(t *tx) error {
	old := rootKeys.getByID(t.txn, c.ID)
	switch {
	case old == nil:
		return errkind.New(errkind.NotFound, "key not found")
	case old.Active:
		return errkind.New(errkind.Conflict, "key %s is the active one: rotate first", c.ID)
	}
	rootKeys.delete(t, old)
	return nil
}
