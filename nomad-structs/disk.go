package structs

import "fmt"

// Values of DiskTransfer.Stage.
const (
	// DiskCopying also covers a wait for the node that has the data.
	DiskCopying = "copying"
	// DiskTaken means that the data is in place, and synced.
	DiskTaken = "taken"
	// DiskAbsent means that there was no data to be had, so the tasks start without it.
	DiskAbsent = "absent"
	// DiskFailed means that the allocation ended without the data, which stays where it was.
	DiskFailed = "failed"
)

// DiskTransfer says how far an allocation is with taking over a predecessor's ephemeral disk.
type DiskTransfer struct {
	Stage string
	// FromAlloc has or had the data. It is not PreviousAllocation if that never got it.
	FromAlloc string `msg:",omitempty"`
	FromNode  string `msg:",omitempty"`
	// Bytes of TotalBytes have been copied. Both are zero on one node, where nothing is copied.
	Bytes      int64 `msg:",omitempty"`
	TotalBytes int64 `msg:",omitempty"`
	// Reason says why a copy waits or has failed, or why there is no data.
	Reason string `msg:",omitempty"`
}

// Copying reports whether a copy is under way. t may be nil.
func (t *DiskTransfer) Copying() bool { return t != nil && t.Stage == DiskCopying }

// Progress describes a copy that is under way, and what holds it up.
func (t *DiskTransfer) Progress() string {
	text := "waiting for the first bytes"
	if t.TotalBytes > 0 {
		const mebibyte = 1 << 20
		text = fmt.Sprintf("%d%% of %.1f MiB", int(100*float64(t.Bytes)/float64(t.TotalBytes)), float64(t.TotalBytes)/mebibyte)
	}
	if t.Reason != "" {
		text += "; " + t.Reason
	}
	return text
}

// KeepsDisk reports whether a replica's data passes to its replacement. g may be nil.
func (g *TaskGroup) KeepsDisk() bool {
	return g.MigratesDisk() || g != nil && g.EphemeralDisk != nil && g.EphemeralDisk.Sticky
}

// MigratesDisk reports whether that holds for a replacement on another node, too. g may be nil.
func (g *TaskGroup) MigratesDisk() bool {
	return g != nil && g.EphemeralDisk != nil && g.EphemeralDisk.Migrate
}

// HoldsData reports whether the replica's data has come to be in this allocation's
// directory, as far as its node has said. If not, an earlier one may still have it.
func (a *Allocation) HoldsData() bool {
	if a.Disk != nil {
		return a.Disk.Stage == DiskTaken || a.Disk.Stage == DiskAbsent
	}
	for _, task := range a.TaskStates {
		if !task.StartedAt.IsZero() || task.Restarts > 0 {
			return true
		}
	}
	return false
}

// DataClaim says who wants the data in the directory of an ended allocation.
type DataClaim uint8

const (
	// DataUnclaimed is wanted by nobody.
	DataUnclaimed DataClaim = 0
	// DataCopied is safe on another node.
	DataCopied DataClaim = 1
	// DataSpare is taken over if its replica runs again, as when a stopped job is started.
	DataSpare DataClaim = 2
	// DataAwaited has a successor that is placed, or is to be.
	DataAwaited DataClaim = 3
)
