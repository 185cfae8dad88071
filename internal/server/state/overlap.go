package state

import "github.com/berth-scheduler/berth/internal/feature"

// hasLiveLaunch reports whether a new launch of a periodic job would overlap an earlier one.
func (t *tx) hasLiveLaunch(parent *JobRecord) bool {
	if live := parent.Summary.Children; live.Pending+live.Running > 0 {
		return true
	}
	if !t.has(feature.OverlapWhileStopping) {
		return false
	}
	// A launch that is stopped or purged counts as dead at once, though its tasks take time to end.
	key := parent.Key()
	for alloc := range allocs.Scan(t.txn, byJob, append(nameKey(key.Namespace), key.ID+"/periodic-"...)) {
		if alloc.Job.ParentID == key.ID && !alloc.Ended() {
			return true
		}
	}
	return false
}
