package state

// VolumeCall says that a plugin's controller may be at work on a volume. The
// next call, under any leader, must go through the same node or wait this one out.
type VolumeCall struct {
	Volume VolumeKey
	Via    string // the node that was asked
	Index  uint64
}

var volumeCalls = declare(&Table[VolumeCall]{
	name: "volume_calls", frame: 27, keyedBy: namespaceAndName,
	identify: func(c *VolumeCall) (string, string) { return c.Volume.Namespace, c.Volume.ID },
})

// VolumeCall returns the call about a volume that is not known to have ended, or nil.
func (s *Snapshot) VolumeCall(volume VolumeKey) *VolumeCall {
	return volumeCalls.Get(s.txn, JobKey(volume).key())
}

// BeginVolumeCall precedes a call that changes a volume. Its index orders the call among the others.
type BeginVolumeCall struct {
	Volume VolumeKey
	Via    string
}

func (c *BeginVolumeCall) apply(t *tx) error {
	if volumes.Get(t.txn, JobKey(c.Volume).key()) == nil {
		return NoVolume(c.Volume)
	}
	volumeCalls.put(t, &VolumeCall{c.Volume, c.Via, t.index})
	return nil
}

// EndVolumeCall records that no call about a volume is under way.
type EndVolumeCall struct{ Volume VolumeKey }

func (c *EndVolumeCall) apply(t *tx) error {
	if call := volumeCalls.Get(t.txn, JobKey(c.Volume).key()); call != nil {
		volumeCalls.delete(t, call)
	}
	return nil
}
