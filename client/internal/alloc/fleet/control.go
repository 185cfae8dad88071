package fleet

import "context"

// Restart is runner.Runner.Restart for the allocation with the given ID.
func (f *Fleet) Restart(ctx context.Context, allocID, task, reason string, asFailure bool) error {
	r, err := f.runner(allocID)
	if err != nil {
		return err
	}
	return r.Restart(ctx, task, reason, asFailure)
}

// RestartAll is runner.Runner.RestartAll for the allocation with the given ID.
func (f *Fleet) RestartAll(ctx context.Context, allocID, reason string) error {
	r, err := f.runner(allocID)
	if err != nil {
		return err
	}
	return r.RestartAll(ctx, reason)
}

// Signal is runner.Runner.Signal for the allocation with the given ID.
func (f *Fleet) Signal(ctx context.Context, allocID, task, signal string) error {
	r, err := f.runner(allocID)
	if err != nil {
		return err
	}
	return r.Signal(ctx, task, signal)
}

// ReviewPorts has every runner look whether the node still has the addresses of its ports.
func (f *Fleet) ReviewPorts() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, r := range f.runners {
		r.ReviewPorts()
	}
}
