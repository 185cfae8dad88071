package runner

import (
	"context"
	"fmt"
)

// inheritData takes over the data of the allocation that this one replaces, if
// the group's ephemeral_disk asks for that and the node still has it.
func (r *Runner) inheritData(ctx context.Context) error {
	disk := r.Alloc.Group().EphemeralDisk
	if r.Settled || disk == nil || !disk.Sticky && !disk.Migrate || r.Alloc.PreviousAllocation == "" {
		r.Settled = true
		return nil
	}
	previous, why := r.predecessor()
	if previous == nil {
		r.emitToLiving(setupEvent(fmt.Sprintf("Starting without the data of allocation %.8s: %s", r.Alloc.PreviousAllocation, why)))
		r.Settled = true
		return nil
	}
	r.emitToLiving(setupEvent(fmt.Sprintf("Taking over the data of allocation %.8s once it has ended", previous.id)))
	r.publish()
	select {
	case <-previous.gone:
	case <-ctx.Done():
		return ctx.Err()
	}
	if err := r.Dir.Inherit(previous.Status().Dir, r.taskNames()); err != nil {
		return err
	}
	r.Settled, r.unsaved = true, true
	return r.save()
}

// predecessor passes over those that were stopped before they had the data.
func (r *Runner) predecessor() (*Runner, string) {
	for id := r.Alloc.PreviousAllocation; ; {
		previous := r.host.Peer(id)
		if previous == nil {
			return nil, "it is not on this node"
		}
		status := previous.Status()
		switch {
		case previous.wanted.Err() == nil && !status.Stopping && !status.Report.Released:
			return nil, "it is still running"
		case status.settled || status.Alloc.PreviousAllocation == "":
			return previous, ""
		}
		id = status.Alloc.PreviousAllocation
	}
}
