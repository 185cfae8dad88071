package consensus

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/berth-scheduler/berth/internal/base/retry"
)

// unsavedLimit is how many bytes of entries call for a snapshot, however few the entries. Raft only counts
// them, and one may place a thousand allocations, so a restart could have millions to apply again.
const unsavedLimit = 32 << 20

// unsavedBytes counts the entries that were applied since the state was last saved or loaded.
type unsavedBytes struct{ applied, saved atomic.Int64 }

func (u *unsavedBytes) count() int64 { return u.applied.Load() - u.saved.Load() }

// saveWhenLarge takes the snapshots that unsavedLimit calls for.
func (r *Replica) saveWhenLarge(ctx context.Context, interval time.Duration, unsaved *unsavedBytes) {
	for retry.Sleep(ctx, interval) {
		if unsaved.count() >= unsavedLimit {
			_ = r.Snapshot(ctx) // Raft logs a failure, and the next round tries again
		}
	}
}
