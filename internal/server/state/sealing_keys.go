package state

import (
	"iter"
	"slices"

	"github.com/berth-scheduler/berth/internal/base/errkind"
)

var sealingKeys = declare(&Table[SealingKey]{
	name: "sealing_keys", frame: 23, topic: KeysTopic, keyedBy: uuidOnly,
	identify: func(k *SealingKey) (string, string) { return "", k.ID },
})

// SealingKey encrypts the variables and volume secrets that are written while the
// RootKey of the same ID is active. It is a row of its own because it lasts as long as they do.
type SealingKey struct {
	ID string
	// Secret is wrapped with the key that WrappedBy names or, if that is empty, in the clear.
	Secret    []byte
	WrappedBy string
	// Condemned asks the leader to move the key's variables to the active one.
	Condemned bool
}

// SealingKey returns a key.
func (s *Snapshot) SealingKey(id string) *SealingKey { return sealingKeys.getByID(s.txn, id) }

// RetiredSealingKeys yields the keys that seal nothing new.
func (s *Snapshot) RetiredSealingKeys() iter.Seq[*SealingKey] {
	return where(sealingKeys.Scan(s.txn, byID, nil), func(key *SealingKey) bool {
		root := s.RootKey(key.ID)
		return root == nil || !root.Active
	})
}

// AddSealingKey stores a key, unless there is one of its ID.
type AddSealingKey struct{ Key *SealingKey }

func (c *AddSealingKey) apply(t *tx) error {
	if sealingKeys.getByID(t.txn, c.Key.ID) == nil {
		sealingKeys.put(t, c.Key)
	}
	return nil
}

// CondemnKeys marks every retired sealing key as Condemned.
type CondemnKeys struct{}

func (*CondemnKeys) apply(t *tx) error {
	for _, key := range slices.Collect(sealingKeys.Scan(t.txn, byID, nil)) {
		if t.checkActive(key.ID) != nil {
			condemned := *key
			condemned.Condemned = true
			sealingKeys.put(t, &condemned)
		}
	}
	return nil
}

// DropSealingKey removes a retired key that encrypts nothing.
type DropSealingKey struct{ ID string }

func (c *DropSealingKey) apply(t *tx) error {
	key := sealingKeys.getByID(t.txn, c.ID)
	switch {
	case key == nil:
		return nil
	case t.checkActive(c.ID) == nil, !isEmpty(sealedBy(t.txn, c.ID)), !isEmpty(volumesSealedBy(t.txn, c.ID)):
		return errkind.New(errkind.Conflict, "key %s is in use", c.ID)
	}
	for root := range rootKeys.Scan(t.txn, byID, nil) {
		if root.WrappedBy != "" && key.WrappedBy == "" {
			t.endExposure()
		}
	}
	sealingKeys.delete(t, key)
	return nil
}
