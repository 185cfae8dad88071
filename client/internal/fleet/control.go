package fleet

import (
	"context"

	"github.com/berth-scheduler/berth/client/internal/runner"
	"github.com/berth-scheduler/berth/internal/refusal"
)

// Restart is runner.Runner.Restart for the allocation with the given ID.
func (f *Fleet) Restart(ctx context.Context, allocID, task, reason string, asFailure bool) error {
	r, err := f.runner(allocID)
	if err != nil {
		return err
	}
	return r.Restart(ctx, task, reason, asFailure)
}

// Signal is runner.Runner.Signal for the allocation with the given ID.
func (f *Fleet) Signal(ctx context.Context, allocID, task, signal string) error {
	r, err := f.runner(allocID)
	if err != nil {
		return err
	}
	return r.Signal(ctx, task, signal)
}

func (f *Fleet) runner(allocID string) (*runner.Runner, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	r, ok := f.runners[allocID]
	if !ok {
		return nil, refusal.New(refusal.NotFound, "allocation %q is not on this node", allocID)
	}
	return r, nil
}
