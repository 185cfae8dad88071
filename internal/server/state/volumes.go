package state

import (
	"iter"
	"slices"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/server/state/table"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const (
	byExternalID = "external_id"
	byDeleting   = "deleting"
)

var volumes = declare(&Table[structs.CSIVolume]{
	name: "volumes", frame: 26, topic: volumeRowsTopic, keyedBy: namespaceAndName,
	identify: func(v *structs.CSIVolume) (string, string) { return v.Namespace, v.ID },
	onChange: func(t *tx, _ *structs.CSIVolume) { t.changes.Rules = true },
	events: &eventRules[structs.CSIVolume]{
		topic: VolumeEvents, written: "CSIVolumeRegistered", deleted: "CSIVolumeDeregistered",
		modifyIndex: func(v *structs.CSIVolume) uint64 { return v.ModifyIndex },
		refine:      func(e *Event, _ Command, _, v *structs.CSIVolume) { e.FilterKeys = []string{v.ID, v.PluginID} },
	},
	indexes: table.Indexes[structs.CSIVolume]{
		byExternalID:   func(v *structs.CSIVolume) []byte { return append(externalKey(v), volumeKey(v.Namespace, v.ID)...) },
		bySealingKey:   sealingKeyOf,
		byPlainSecrets: plainSecretsKey,
		byDeleting: func(v *structs.CSIVolume) []byte {
			if !v.Deleting {
				return nil
			}
			return volumeKey(v.Namespace, v.ID)
		},
	},
})

func volumeKey(namespace, id string) []byte { return JobKey{namespace, id}.key() }

func externalKey(v *structs.CSIVolume) []byte {
	return append(nameKey(v.PluginID), nameKey(v.ExternalID)...)
}

// Volume returns a volume, or nil.
func (s *Snapshot) Volume(namespace, id string) *structs.CSIVolume {
	return volumes.Get(s.txn, volumeKey(namespace, id))
}

// Volumes yields the volumes whose ID starts with prefix, by namespace and then ID. The namespace may be AllNamespaces.
func (s *Snapshot) Volumes(namespace, prefix string) iter.Seq[*structs.CSIVolume] {
	return volumes.List(s, namespace, prefix)
}

// DeletingVolumes yields the volumes whose deletion has begun.
func (s *Snapshot) DeletingVolumes() iter.Seq[*structs.CSIVolume] {
	return volumes.Scan(s.txn, byDeleting, nil)
}

// VolumeAliased reports whether another volume stands for the same storage.
func (s *Snapshot) VolumeAliased(volume *structs.CSIVolume) bool {
	return aliased(volumes.Scan(s.txn, byExternalID, externalKey(volume)), volume)
}

func aliased(alike iter.Seq[*structs.CSIVolume], volume *structs.CSIVolume) bool {
	for other := range alike {
		if other.Namespace != volume.Namespace || other.ID != volume.ID {
			return true
		}
	}
	return false
}

// NoVolume is the error for a volume that is not registered.
func NoVolume(key VolumeKey) error {
	return errkind.New(errkind.NotFound, "volume %q not found in namespace %q: see `berth volume status`", key.ID, key.Namespace)
}

// PutVolume registers a volume, or replaces its description.
type PutVolume struct {
	Time   int64
	Volume *structs.CSIVolume
	// Sole refuses storage that is registered under another ID.
	Sole bool
}

func (c *PutVolume) apply(t *tx) error {
	volume := c.Volume
	old := volumes.Get(t.txn, volumeKey(volume.Namespace, volume.ID))
	switch {
	case Namespaces.Get(t.txn, nameKey(volume.Namespace)) == nil:
		return NoVolumeNamespace(volume)
	case old != nil:
		if err := t.checkVolumeChange(old, volume); err != nil {
			return err
		}
		volume.CreateIndex, volume.CreateTime = old.CreateIndex, old.CreateTime
	case c.Sole && aliased(volumes.Scan(t.txn, byExternalID, externalKey(volume)), volume):
		return errkind.New(errkind.Conflict,
			"the plugin's volume %q is registered under another ID already: use that, or give this one another name or external_id",
			volume.ExternalID)
	default:
		volume.CreateIndex, volume.CreateTime = t.index, c.Time
	}
	if err := t.replaceSecrets(old, volume); err != nil {
		return err
	}
	volume.ModifyTime = c.Time
	t.putVolume(volume)
	return nil
}

// NoVolumeNamespace is the error for a volume whose namespace does not exist.
func NoVolumeNamespace(volume *structs.CSIVolume) error {
	return errkind.New(errkind.Invalid, "volume %q is in namespace %q, which does not exist: create it with `berth namespace apply`",
		volume.ID, volume.Namespace)
}

func (t *tx) putVolume(volume *structs.CSIVolume) {
	volume.ModifyIndex = t.index
	volumes.put(t, volume)
}

func (t *tx) checkVolumeChange(old, volume *structs.CSIVolume) error {
	switch {
	case old.Deleting:
		return errkind.New(errkind.Conflict, "volume %q is being deleted: wait for that, or deregister it", old.ID)
	case old.PluginID != volume.PluginID || old.ExternalID != volume.ExternalID:
		return errkind.New(errkind.Conflict, "volume %q stands for %q of plugin %q: deregister it first, or choose another id",
			old.ID, old.ExternalID, old.PluginID)
	}
	for holder := range attached(t.txn, VolumeKey{old.Namespace, old.ID}) {
		for _, claim := range holder.Volumes {
			request := holder.Group().Volumes[claim.Name]
			way := structs.CSIVolumeCapability{AccessMode: request.AccessMode, AttachmentMode: request.AttachmentMode}
			if claim.ID == old.ID && !slices.Contains(volume.Capabilities, way) {
				return errkind.New(errkind.Conflict,
					"allocation %s uses volume %q as %s and %s: keep that capability, or stop job %q first",
					holder.ID, old.ID, way.AccessMode, way.AttachmentMode, holder.JobID)
			}
		}
	}
	return nil
}

// unheldVolume returns a volume on which no allocation has a claim.
func (t *tx) unheldVolume(key VolumeKey) (*structs.CSIVolume, error) {
	volume := volumes.Get(t.txn, volumeKey(key.Namespace, key.ID))
	if volume == nil {
		return nil, NoVolume(key)
	}
	if !volume.Deleting { // whatever has come since has mounted nothing
		for holder := range attached(t.txn, key) {
			return nil, errkind.New(errkind.Conflict,
				"volume %q is held by allocation %s: stop job %q and wait for the volume to be detached, or use -force if the node is gone",
				key.ID, holder.ID, holder.JobID)
		}
	}
	return volume, nil
}

// RemoveVolume forgets a volume that nothing holds.
type RemoveVolume struct{ Volume VolumeKey }

func (c *RemoveVolume) apply(t *tx) error {
	volume, err := t.unheldVolume(c.Volume)
	if err != nil {
		return err
	}
	if volume.HasPlainSecrets() {
		t.endExposure()
	}
	volumes.delete(t, volume)
	return (&EndVolumeCall{c.Volume}).apply(t)
}

// MarkVolumeDeleting records the intent to delete a volume that nothing holds, or withdraws it.
type MarkVolumeDeleting struct {
	Volume   VolumeKey
	Deleting bool
}

func (c *MarkVolumeDeleting) apply(t *tx) error {
	old, err := t.unheldVolume(c.Volume)
	if err != nil {
		return err
	}
	volume := *old
	volume.Deleting = c.Deleting
	t.putVolume(&volume)
	return nil
}
