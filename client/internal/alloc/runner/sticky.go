package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/berth-scheduler/berth/client/internal/alloc/allocdir"
	"github.com/berth-scheduler/berth/internal/base/errkind"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// inheritData takes over the data of the allocation that this one replaces, if the
// group's ephemeral_disk asks for that. If there is none to be had, an event says why.
func (r *Runner) inheritData(ctx context.Context) error {
	if r.Settled || !r.Alloc.Group().KeepsDisk() || r.Alloc.PreviousAllocation == "" {
		r.Settled = true
		return nil
	}
	var err error
	if r.Inheriting == "" {
		err = r.findData(ctx)
	}
	if err == nil && !r.Settled {
		err = r.moveDataIn()
	}
	if err != nil && ctx.Err() == nil {
		r.giveUpData(err.Error())
		return fmt.Errorf("%w; the data stays with allocation %.8s", err, r.Disk.FromAlloc)
	}
	return err
}

// AdoptData is for a new runner whose directory has outlived an earlier record. It takes the
// servers' word that the data is there, so that neither it nor a successor looks elsewhere. It precedes Run.
func (r *Runner) AdoptData(alloc *structs.Allocation) {
	if alloc.Group().KeepsDisk() && alloc.HoldsData() {
		r.Settled = true
		r.setDisk(*cmp.Or(alloc.Disk, &structs.DiskTransfer{Stage: structs.DiskTaken, FromAlloc: alloc.ID, FromNode: alloc.NodeID}))
		r.updateStatus()
	}
}

// OwnDir returns an allocation's directory, and whether this node has made one there.
func (h *Host) OwnDir(id string) (allocdir.Dir, bool) {
	dir := allocdir.Dir(filepath.Join(h.AllocDir, id))
	return dir, dir.OwnedBy(h.StateDir)
}

// findData returns nil once the allocation is either Inheriting or Settled.
func (r *Runner) findData(ctx context.Context) error {
	found, err := r.findDataHere(ctx, r.Alloc.PreviousAllocation)
	if found || err != nil && errkind.KindOf(err) != errkind.Unavailable {
		return err
	}
	return r.findDataElsewhere(ctx)
}

// findDataHere starts from an allocation, and passes over those that ended before they had
// the data. It reports false if that leads to one that the node does not have.
func (r *Runner) findDataHere(ctx context.Context, id string) (bool, error) {
	for {
		previous, err := r.host.Peer(id)
		if previous == nil {
			return false, err
		}
		status := previous.Status()
		if status.Alloc.Job.CreateIndex != r.Job.CreateIndex {
			r.doWithout(id, "its job was purged")
			return true, nil
		}
		if previous.wanted.Err() == nil && !status.Stopping && !status.Report.Vacated {
			r.doWithout(id, "it is still running")
			return true, nil
		}
		r.emitToLiving(setupEvent(fmt.Sprintf("Taking over the data of allocation %.8s once it has ended", id)))
		r.publish()
		select {
		case <-previous.gone:
		case <-ctx.Done():
			return false, ctx.Err()
		}
		status = previous.Status()
		if !status.settled && status.Alloc.PreviousAllocation != "" {
			id = status.Alloc.PreviousAllocation
			continue
		}
		if !status.HasData() {
			r.doWithout(id, "its files are gone")
			return true, nil
		}
		r.setDisk(structs.DiskTransfer{Stage: structs.DiskCopying, FromAlloc: id, FromNode: r.Alloc.NodeID})
		return true, r.beginMove(status.Dir)
	}
}

// HasData reports whether the allocation's directory still has what its tasks left for a successor.
func (s Status) HasData() bool {
	_, err := os.Stat(string(s.Dir))
	return !s.dataRemoved && !errors.Is(err, fs.ErrNotExist)
}

// beginMove saves where the data is, since after a crash it may be in two places.
func (r *Runner) beginMove(from allocdir.Dir) error {
	r.Inheriting, r.unsaved = from, true
	err := r.save()
	if err != nil {
		r.Inheriting = ""
	}
	return err
}

func (r *Runner) moveDataIn() error {
	err := r.Dir.Inherit(r.Inheriting, r.taskNames())
	r.Inheriting, r.unsaved = "", true
	if err != nil {
		return err
	}
	disk := r.disk()
	disk.Stage, disk.Reason = structs.DiskTaken, ""
	r.setDisk(disk)
	r.Settled = true
	// If this fails, the loop starts no task until it has been made up for. The next agent would repeat the move.
	if r.save() == nil {
		r.removeIncoming()
	}
	r.publish()
	return nil
}

func (r *Runner) doWithout(id, why string) {
	r.log.Warn("starting without a predecessor's data", "predecessor", id, "cause", why)
	r.emitToLiving(setupEvent(fmt.Sprintf("Starting without the data of allocation %.8s: %s", id, why)))
	r.setDisk(structs.DiskTransfer{Stage: structs.DiskAbsent, FromAlloc: id, Reason: why})
	r.Settled = true
	r.removeIncoming()
}

func (r *Runner) giveUpData(why string) {
	disk := r.disk()
	disk.Stage, disk.Reason = structs.DiskFailed, clip(why)
	r.setDisk(disk)
}

// leaveData completes a move that a crash cut short, and drops a copy that is incomplete.
// It holds up no release, since the data holds no port or address.
func (r *Runner) leaveData(context.Context) error {
	if r.Inheriting != "" {
		if err := r.moveDataIn(); err != nil {
			r.giveUpData(err.Error())
		}
	}
	if r.Disk.Copying() {
		r.giveUpData("the allocation was stopped first")
	}
	if r.Disk != nil {
		r.removeIncoming()
	}
	return nil
}

func (r *Runner) removeIncoming() {
	if err := r.Dir.RemoveIncoming(); err != nil {
		r.log.Warn("cannot remove what is left of a copy", "error", err)
	}
}

// disk returns a value to change and pass to setDisk, since reports share the record's.
func (r *Runner) disk() structs.DiskTransfer {
	if r.Disk == nil {
		return structs.DiskTransfer{Stage: structs.DiskCopying, FromAlloc: r.Alloc.PreviousAllocation}
	}
	return *r.Disk
}

func (r *Runner) setDisk(disk structs.DiskTransfer) {
	if r.Disk == nil || *r.Disk != disk {
		r.Disk = &disk
		r.changed()
	}
}
