package runner

import (
	"context"

	"github.com/berth-scheduler/berth/client/internal/driver"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Volumes makes an allocation's volumes available on the node. Every method is
// called for every allocation, with or without volumes, and is safe to repeat.
type Volumes interface {
	// Mount has no time limit. Its context ends when the allocation is stopped,
	// and an error fails the allocation.
	Mount(context.Context, *structs.Allocation) error
	// Unmount undoes whatever Mount did, which may be nothing. It is repeated until it succeeds.
	Unmount(context.Context, *structs.Allocation) error
	// Intact tells a restarted agent whether Mount's work is still in place.
	Intact(*structs.Allocation) error
	// TaskMounts returns the mounts and the variables to add to a task's next run.
	// An error counts against the restart policy, unless it is driver.Permanent.
	TaskMounts(alloc *structs.Allocation, task *structs.Task, interpolate func(string) string) ([]driver.Mount, map[string]string, error)
}

func (r *Runner) mountVolumes(ctx context.Context) error {
	if r.host.Volumes == nil {
		return nil
	}
	if len(r.Alloc.Group().Volumes) > 0 {
		r.emitToLiving(setupEvent("Mounting volumes"))
		r.publish()
	}
	return r.host.Volumes.Mount(ctx, r.Alloc)
}

func (r *Runner) unmountVolumes(ctx context.Context) error {
	if r.host.Volumes == nil {
		return nil
	}
	return r.host.Volumes.Unmount(ctx, r.Alloc)
}

func (r *Runner) volumesIntact() error {
	if r.host.Volumes == nil {
		return nil
	}
	return r.host.Volumes.Intact(r.Alloc)
}
