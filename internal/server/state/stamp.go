package state

import (
	"time"

	"github.com/berth-scheduler/berth/internal/base/uuid"
)

// NewStamp returns the Stamp for a command that is about to be written. Applying a command never calls it.
func NewStamp() Stamp { return Stamp{Time: time.Now().UnixNano(), Seed: uuid.New()} }
