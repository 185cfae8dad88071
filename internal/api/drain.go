package api

import (
	"time"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// DrainSpec asks for a drain. A Deadline of 0 means none, and a negative one now.
type DrainSpec struct {
	Deadline         time.Duration
	IgnoreSystemJobs bool
}

// DrainStrategy is a drain in progress.
type DrainStrategy struct {
	DrainSpec
	ForceDeadline time.Time
	StartedAt     time.Time
	// Holds says what keeps the drain from finishing. Only GET /v1/node/:id has it.
	Holds []structs.DrainHold `json:",omitempty"`
}

// DrainMetadata describes a node's current or last drain.
type DrainMetadata struct {
	StartedAt  time.Time
	UpdatedAt  time.Time
	Status     string
	AccessorID string
	Meta       map[string]string
}

// NodeDrainRequest is the body of PUT /v1/node/:id/drain. Without a DrainSpec it cancels.
type NodeDrainRequest struct {
	NodeID       string
	DrainSpec    *DrainSpec
	MarkEligible bool
	Meta         map[string]string
}
