package runner

import "context"

// What follows is for an allocation that has been reported as released. One
// goroutine may call it, which takes over the record from Run.

// Settle saves the record if that failed at the release.
func (r *Runner) Settle(ctx context.Context) error {
	<-r.gone
	if err := r.save(); err != nil {
		return err
	}
	return r.forgetSpentRuns(ctx)
}

// RemoveData deletes what a successor has copied, and leaves the logs.
func (r *Runner) RemoveData() error {
	<-r.gone
	// The record goes first, so that what is half removed is never taken for whole.
	r.DataRemoved, r.unsaved = true, true
	if err := r.save(); err != nil {
		return err
	}
	r.updateStatus()
	return r.Dir.RemoveData(r.taskNames())
}

// Remove deletes the directory and the record.
func (r *Runner) Remove(ctx context.Context) error {
	<-r.gone
	if err := r.Dir.Remove(); err != nil {
		return err
	}
	// The record goes first: one that outlived its runs might start them again.
	if err := records(r.host.StateDir).Remove(r.id); err != nil {
		return err
	}
	return r.forgetSpentRuns(ctx)
}
