package supervisor

import (
	"maps"
	"slices"
	"time"
)

// What follows works from the records, without the supervisor's help, and so
// also with one from an older version.

// Usage is what one process has used.
type Usage struct {
	PID          int
	User, System time.Duration
	RSS, Swap    uint64 // bytes
}

// Runs returns the IDs of the runs that are not forgotten.
func (c *Client) Runs() ([]string, error) {
	saved, err := records(c.dir).LoadAll()
	return slices.Collect(maps.Keys(saved)), err
}
