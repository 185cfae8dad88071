package state

import (
	"iter"
	"slices"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/feature"
	"github.com/berth-scheduler/berth/internal/server/state/table"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const byPlainSecrets = "plain_secrets"

func sealingKeyOf(v *structs.CSIVolume) []byte {
	if v.KeyID == "" {
		return nil
	}
	return append(idKey(v.KeyID), volumeKey(v.Namespace, v.ID)...)
}

func plainSecretsKey(v *structs.CSIVolume) []byte {
	if !v.HasPlainSecrets() {
		return nil
	}
	return volumeKey(v.Namespace, v.ID)
}

// VolumesSealedBy yields the volumes whose secrets a key encrypts.
func (s *Snapshot) VolumesSealedBy(key *SealingKey) iter.Seq[*structs.CSIVolume] {
	return volumesSealedBy(s.txn, key.ID)
}

func volumesSealedBy(txn *table.Txn, keyID string) iter.Seq[*structs.CSIVolume] {
	return volumes.Scan(txn, bySealingKey, idKey(keyID))
}

// VolumesInTheClear yields the volumes whose secrets were stored below feature.SealedVolumes.
func (s *Snapshot) VolumesInTheClear() iter.Seq[*structs.CSIVolume] {
	return volumes.Scan(s.txn, byPlainSecrets, nil)
}

// ExposedBefore returns the index before which the log and snapshots have
// a secret in the clear that this state has not, or 0.
func (s *Snapshot) ExposedBefore() uint64 { return s.marks.Cluster.Exposed }

// endExposure notes that the entry removes a secret that was in the clear.
func (t *tx) endExposure() {
	if t.has(feature.SealedVolumes) {
		t.marks.Cluster.Exposed, t.marks.Keys = t.index, t.index
	}
}

// replaceSecrets precedes the storing of a volume in place of old, which may be nil.
func (t *tx) replaceSecrets(old, volume *structs.CSIVolume) error {
	if volume.KeyID != "" {
		if err := t.checkActive(volume.KeyID); err != nil {
			return err
		}
	}
	if volume.HasPlainSecrets() && t.has(feature.SealedVolumes) {
		t.marks.Keys = t.index // it was proposed as the level rose, and the leader has to seal it
	} else if old != nil && old.HasPlainSecrets() {
		t.endExposure()
	}
	return nil
}

// ResealVolumes is ResealVariables for the secrets of volumes, also those in the clear.
type ResealVolumes struct{ Volumes []*structs.CSIVolume }

func (c *ResealVolumes) apply(t *tx) error {
	if slices.ContainsFunc(c.Volumes, func(v *structs.CSIVolume) bool { return t.checkActive(v.KeyID) != nil }) {
		return errkind.New(errkind.Unavailable, "%w", ErrKeyRotated)
	}
	for _, resealed := range c.Volumes {
		if old := volumes.Get(t.txn, volumeKey(resealed.Namespace, resealed.ID)); old != nil && old.ModifyIndex == resealed.ModifyIndex {
			if old.HasPlainSecrets() {
				t.endExposure()
			}
			volumes.Insert(t.txn, resealed)
		}
	}
	return nil
}
