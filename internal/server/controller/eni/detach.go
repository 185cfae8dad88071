package eni

import (
	"context"
	"time"

	"github.com/berth-scheduler/berth/internal/cloud"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// coolingError is for a branch that must be left alone until a time.
type coolingError struct{ until time.Time }

func (coolingError) Error() string { return "the branch is cooling down" }

// detach makes the next step towards deleting the interface. It needs nothing from the node.
func (w *worker) detach(ctx context.Context, alloc *structs.Allocation) error {
	eni := alloc.ENI
	switch until := time.Unix(0, eni.CoolUntil); {
	case eni.Way == structs.ENIBranch && eni.Stage == structs.AttachDone && eni.CoolUntil == 0:
		until := time.Now().Add(w.Settings.BranchCooldown)
		return w.update(ctx, alloc, func(eni *structs.AllocatedENI) { eni.CoolUntil = until.UnixNano() })
	case time.Now().Before(until):
		return coolingError{until}
	case eni.ID != "" || w.mayExist:
		if err := w.destroy(ctx, alloc); err != nil {
			return err
		}
	}
	return w.update(ctx, alloc, func(eni *structs.AllocatedENI) { eni.Stage = structs.AttachUndone })
}

// destroy returns nil once the interface is known to be gone.
func (w *worker) destroy(ctx context.Context, alloc *structs.Allocation) error {
	eni := alloc.ENI
	found, err := w.find(ctx, alloc)
	switch {
	case err != nil:
		return err
	case found != nil && found.Owner.Cluster != w.cluster && !w.inherited(alloc):
		w.log.Warn("leaving an interface alone, since it is another cluster's", "interface", found.ID, "cluster", found.Owner.Cluster)
		return nil
	case found != nil && eni.Way == structs.ENIBranch:
		return w.remove(ctx, found, eni.AttachmentID)
	case found != nil:
		return w.remove(ctx, found, "")
	case eni.ID != "":
		err = w.delete(ctx, eni.ID)
		if cloud.FaultOf(err) != cloud.NotFound {
			return err
		}
	}
	// An interface that was never attached may be too new to be seen.
	if eni.Stage == structs.AttachDone || w.missing.spent(w.Settings.RefreshPeriod) {
		return nil
	}
	return errNotYet
}

// inherited reports whether the allocation's node has joined this cluster. After
// a snapshot is restored into a new cluster, that tells a recovery from a copy.
func (w *worker) inherited(alloc *structs.Allocation) bool {
	node := w.Store.Snapshot().Node(alloc.NodeID)
	return node != nil && !node.Unheard && node.Status != structs.NodeStatusDown
}

// remove makes the next step towards deleting a listed interface, and returns nil
// if that was the last. association may be empty if it is not known.
func (c *manager) remove(ctx context.Context, found *cloud.Interface, association string) error {
	switch attachment := found.Attachment; {
	case found.Owner.Trunk != "":
		if err := c.disassociate(ctx, found, association); err != nil {
			return err
		}
	case attachment.Settled:
		if err := c.Cloud.Detach(ctx, attachment.ID); unlessNotFound(err) != nil {
			return err
		}
		return errNotYet
	case attachment.ID != "":
		return errNotYet
	}
	return unlessNotFound(c.delete(ctx, found.ID))
}

func (c *manager) disassociate(ctx context.Context, found *cloud.Interface, association string) error {
	if association == "" && !found.Idle {
		branches, err := c.branchesOf(ctx, found.Owner.Trunk)
		if err != nil {
			return err
		}
		for _, branch := range branches {
			if branch.Interface == found.ID {
				association = branch.Association
			}
		}
	}
	if association == "" {
		return nil
	}
	return unlessNotFound(c.Cloud.Disassociate(ctx, association))
}

func (c *manager) delete(ctx context.Context, id string) error {
	err := c.Cloud.Delete(ctx, id)
	if cloud.FaultOf(err) == cloud.InUse {
		return errNotYet
	}
	if unlessNotFound(err) == nil {
		c.deleted.add(id)
	}
	return err
}

func unlessNotFound(err error) error {
	if cloud.FaultOf(err) == cloud.NotFound {
		return nil
	}
	return err
}
