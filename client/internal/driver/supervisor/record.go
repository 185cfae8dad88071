package supervisor

import (
	"path/filepath"
	"time"

	"github.com/berth-scheduler/berth/client/internal/driver"
	"github.com/berth-scheduler/berth/internal/base/durable"
)

// What a new supervisor writes to its standard output before it closes it.
const (
	startedReady  = "ready"
	startedLocked = "locked" // another is still starting or exiting
)

// record is what is kept of a run. It is saved before the process starts, again
// once its ID is known, and again when it has ended.
type record struct {
	Family    family
	StartedAt time.Time
	Exit      *driver.Exit `json:",omitempty"`
	// Runtime and Cgroup are set for a container.
	Runtime string `json:",omitempty"`
	Cgroup  string `json:",omitempty"`
}

// family identifies a run's processes, also to a later supervisor.
type family struct {
	BootID string
	// Mark is inherited by every descendant; see startMarked.
	Mark uint64
	// Leader is the first process, which also leads a session.
	Leader processID
}

// processID names a process uniquely within one boot.
type processID struct {
	PID        int
	StartTicks uint64
}

func records(dir string) durable.Dir[record] {
	return durable.Dir[record]{Path: filepath.Join(dir, "runs"), Format: 1}
}
