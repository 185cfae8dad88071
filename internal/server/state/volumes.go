package state

import structs "github.com/berth-scheduler/berth/nomad-structs"

const frameVolume frameKind = 26

var volumeFeature = feature{tables: []tableEntry{stored(frameVolume, volumes)}}

var volumes = table[structs.CSIVolume]{"volumes", indexes[structs.CSIVolume]{
	byID: func(v *structs.CSIVolume) []byte { return volumeKey(v.Namespace, v.ID) },
}}

func volumeKey(namespace, id string) []byte { return JobKey{namespace, id}.key() }

// Volume returns a volume, or nil.
func (s *Snapshot) Volume(namespace, id string) *structs.CSIVolume {
	return volumes.get(s.read(), volumeKey(namespace, id))
}
