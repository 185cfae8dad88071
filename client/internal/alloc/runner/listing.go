package runner

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/berth-scheduler/berth/internal/base/retry"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// listingNoticeAfter is how long tasks wait for the service network before an event says so.
const listingNoticeAfter = 2 * time.Second

// awaitListing reports the allocation's addresses, and holds its tasks until the service network's rules are in force for it.
func (r *Runner) awaitListing(ctx context.Context) error {
	hasAddress := func(network structs.AllocNetwork) bool { return len(network.Addresses) > 0 }
	if r.host.AwaitListing == nil || !slices.ContainsFunc(r.Networks, hasAddress) {
		return nil
	}
	r.unreported = true
	r.publish()
	began, told := time.Now(), ""
	for backoff := (retry.Backoff{Limit: time.Second}); ; {
		err := r.host.AwaitListing(ctx, r.id, r.Networks)
		if err == nil {
			return nil
		}
		if !backoff.Wait(ctx) {
			return err
		}
		if message := fmt.Sprintf("Waiting for the service network: %v", err); message != told && time.Since(began) > listingNoticeAfter {
			told = message
			r.emitToLiving(setupEvent(message))
			r.publish()
		}
	}
}

// callersLeaving returns what must be awaited, outside the loop, before a task gets its signal.
func (r *Runner) callersLeaving(t *task) func(context.Context) {
	if r.host.AwaitWithdrawal == nil || r.SkipDelays || r.Disconnected || !r.Ready || t.State != structs.TaskStateRunning {
		return func(context.Context) {}
	}
	return func(ctx context.Context) { r.host.AwaitWithdrawal(ctx, r.id) }
}
