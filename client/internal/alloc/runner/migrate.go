package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/berth-scheduler/berth/client/internal/alloc/allocdir"
	"github.com/berth-scheduler/berth/client/internal/alloc/treecopy"
	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/base/retry"
	"github.com/berth-scheduler/berth/internal/transport/rpc"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// maxDamaged is how often a copy may meet a wrong checksum. More than that is no accident.
const maxDamaged = 3

// Disks reaches the ephemeral disks of other nodes, through the servers.
type Disks interface {
	FindDisk(ctx context.Context, allocID string) (*rpc.DiskSource, error)
	OpenDisk(ctx context.Context, allocID, fromAlloc string, from treecopy.Position) (io.ReadCloser, error)
}

// notYetError is why an attempt at getting the data must be repeated.
type notYetError struct{ error }

func (e notYetError) Unwrap() error { return e.error }

// findDataElsewhere tries until the data is here, or is known not to be had. Each
// attempt asks the servers again, since the node that has it may have been purged.
func (r *Runner) findDataElsewhere(ctx context.Context) error {
	var backoff retry.Backoff
	for damaged := 0; ; {
		err := r.askForData(ctx)
		if _, passing := errors.AsType[notYetError](err); !passing {
			return err
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if errors.Is(err, treecopy.ErrDamaged) {
			damaged++
		}
		if damaged == maxDamaged {
			return fmt.Errorf("%w, in %d attempts", treecopy.ErrDamaged, damaged)
		}
		r.reportDelay(clip(err.Error()))
		if !backoff.Wait(ctx) {
			return ctx.Err()
		}
	}
}

func (r *Runner) reportDelay(why string) {
	disk := r.disk()
	if disk.Reason == why {
		return
	}
	disk.Reason = why
	r.setDisk(disk)
	r.emitToLiving(setupEvent(fmt.Sprintf("Waiting for the data of allocation %.8s: %s", disk.FromAlloc, why)))
	r.publish()
}

func (r *Runner) askForData(ctx context.Context) error {
	source, err := r.host.Disks.FindDisk(ctx, r.id)
	if errkind.KindOf(err) == errkind.Invalid {
		r.doWithout(r.Alloc.PreviousAllocation, "it is not on this node, and the servers are too old to find it")
		return nil
	} else if err != nil {
		return notYetError{err}
	}
	disk := r.disk()
	disk.FromAlloc, disk.FromNode = cmp.Or(source.AllocID, disk.FromAlloc), source.NodeID
	r.setDisk(disk)
	switch {
	case source.Absent != "":
		r.doWithout(disk.FromAlloc, source.Absent)
		return nil
	case source.Wait != "":
		return notYetError{errors.New(source.Wait)}
	case source.NodeID != r.Alloc.NodeID:
		return r.copyData(ctx, source)
	}
	found, err := r.findDataHere(ctx, source.AllocID)
	switch {
	case errkind.KindOf(err) == errkind.Unavailable:
		return notYetError{err}
	case found || err != nil:
		return err
	}
	if dir, left := r.host.OwnDir(source.AllocID); left { // Only its record is gone.
		return r.beginMove(dir)
	}
	r.doWithout(source.AllocID, "its files are gone")
	return nil
}

func (r *Runner) copyData(ctx context.Context, source *rpc.DiskSource) error {
	receiver, err := treecopy.NewReceiver(r.Dir.Incoming(), allocdir.DataPaths(r.taskNames()))
	if err != nil {
		return err
	}
	if !receiver.Complete() {
		err = r.receive(ctx, source, receiver)
	}
	switch {
	case errkind.KindOf(err) == errkind.NotFound:
		r.doWithout(source.AllocID, "its files are gone from node "+source.NodeName)
		return nil
	case err != nil:
		return fmt.Errorf("copy from node %s: %w", source.NodeName, err)
	}
	progress := receiver.Progress()
	r.reportProgress(progress)
	message := fmt.Sprintf("Copied and verified the data of allocation %.8s: %d bytes", source.AllocID, progress.Bytes)
	if progress.Skipped > 0 {
		message += fmt.Sprintf(", without its sockets and devices (%d)", progress.Skipped)
	}
	r.emitToLiving(setupEvent(message))
	return r.beginMove(allocdir.Dir(receiver.Files()))
}

func (r *Runner) receive(ctx context.Context, source *rpc.DiskSource, receiver *treecopy.Receiver) error {
	stream, err := r.host.Disks.OpenDisk(ctx, r.id, source.AllocID, receiver.Position())
	if err != nil {
		return notYetError{err}
	}
	defer stream.Close()
	message := fmt.Sprintf("Copying the data of allocation %.8s from node %s", source.AllocID, source.NodeName)
	if have := receiver.Progress().Bytes; have > 0 {
		message += fmt.Sprintf(", resuming after %d bytes", have)
	}
	r.emitToLiving(setupEvent(message))
	r.publish()
	err = receiver.Receive(stream, func() { r.reportProgress(receiver.Progress()) })
	if errors.Is(err, treecopy.ErrInterrupted) || errors.Is(err, treecopy.ErrDamaged) {
		return notYetError{err}
	}
	return err
}

func (r *Runner) reportProgress(progress treecopy.Progress) {
	disk := r.disk()
	disk.Stage, disk.Reason = structs.DiskCopying, ""
	disk.Bytes, disk.TotalBytes = progress.Bytes, progress.TotalBytes
	r.setDisk(disk)
	r.publish()
}
