package eni

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/berth-scheduler/berth/internal/base/notify"
	"github.com/berth-scheduler/berth/internal/cloud"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// attach makes the next step towards an interface that the node can use.
func (w *worker) attach(ctx context.Context, alloc *structs.Allocation) error {
	switch node := w.Store.Snapshot().Node(alloc.NodeID); {
	case node == nil || node.Unheard: // The state may be a copy of another cluster's.
		return errNotYet
	case node.Cloud == nil || node.Cloud.InstanceID != alloc.ENI.InstanceID:
		return w.refuse(ctx, state.RefuseAttachment{Cause: "the node is no longer instance " + alloc.ENI.InstanceID})
	case placeOf(alloc.ENI) == 0:
		return w.choosePlace(ctx, alloc, node)
	case alloc.ENI.ID == "":
		return w.create(ctx, alloc, node)
	case alloc.ENI.Way == structs.ENIBranch:
		return w.associate(ctx, alloc, node)
	default:
		return w.plugIn(ctx, alloc, node)
	}
}

func (w *worker) refuse(ctx context.Context, refusal state.RefuseAttachment) error {
	refusal.Stamp = newStamp()
	refusal.AllocID = w.allocID
	w.missing = grace{}
	w.log.Warn("giving up on an allocation's interface", "cause", refusal.Cause)
	return w.Write(ctx, &refusal)
}

// create uses the allocation's ID as the token, so that a repeat makes no second interface.
func (w *worker) create(ctx context.Context, alloc *structs.Allocation, node *structs.Node) error {
	snapshot := w.Store.Snapshot()
	request := cloud.Request{
		Token: alloc.ID, SecurityGroups: securityGroups(alloc, node),
		Owner: cloud.Owner{Cluster: w.cluster, Node: node.ID, Instance: alloc.ENI.InstanceID, Alloc: alloc.ID, Trunk: alloc.ENI.TrunkID},
	}
	for _, address := range alloc.Addresses {
		if pool := snapshot.IPPool(address.Pool); address.Network == structs.NetworkModeENI && pool != nil && pool.Subnet != "" {
			request.Subnet, request.Address = pool.Subnet, address.Address.Addr()
		}
	}
	if request.Subnet == "" {
		return w.refuse(ctx, state.RefuseAttachment{Fail: true,
			Cause: "its address is not from a subnet of the cloud: name the subnets in the network's eni block"})
	}
	w.mayExist = true
	created, err := w.Cloud.Create(ctx, request)
	fault := cloud.FaultOf(err)
	if fault == cloud.AddressTaken || fault == cloud.TokenReused {
		// An earlier attempt may have worked, with a token that has expired or with other security groups.
		found, errFind := w.find(ctx, alloc)
		if errFind != nil {
			return errFind
		}
		if found != nil {
			created = *found
			err = nil
		}
	}
	switch {
	case err == nil:
		return w.adopt(ctx, alloc, created)
	case fault == cloud.TokenReused:
		return w.awaitListing(ctx, nil)
	case fault == cloud.Invalid:
		w.mayExist = false
		return w.refuse(ctx, state.RefuseAttachment{Cause: err.Error(), Fail: true})
	case fault == cloud.AddressTaken:
		w.mayExist = false
		return w.giveUpAddress(ctx, request, err)
	}
	return err
}

func (w *worker) adopt(ctx context.Context, alloc *structs.Allocation, created cloud.Interface) error {
	if alloc.ENI.Way == structs.ENIBranch {
		if err := w.Cloud.PermitTrunking(ctx, created); err != nil {
			return w.awaitListing(ctx, unlessNotFound(err))
		}
	}
	return w.update(ctx, alloc, func(eni *structs.AllocatedENI) {
		eni.ID = created.ID
		eni.MAC = created.MAC
	})
}

func (w *worker) giveUpAddress(ctx context.Context, request cloud.Request, taken error) error {
	if claim := w.Store.Snapshot().AddressClaim(request.Address); claim != nil && claim.Kept {
		return taken // A replacement would be given the same address.
	}
	if err := w.excludeTaken(ctx, request.Subnet, request.Address); err != nil {
		return err
	}
	return w.refuse(ctx, state.RefuseAttachment{Cause: fmt.Sprintf("something outside Berth has taken the address %s", request.Address)})
}

func securityGroups(alloc *structs.Allocation, node *structs.Node) []string {
	groups := node.Cloud.SecurityGroups
	for _, network := range alloc.Group().Networks {
		if listed := network.AddressRequest().SecurityGroups; network.Mode == structs.NetworkModeENI && len(listed) > 0 {
			groups = listed
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(groups)))
}

// find returns the allocation's interface, or nil if the cloud lists none.
func (w *worker) find(ctx context.Context, alloc *structs.Allocation) (*cloud.Interface, error) {
	filter := cloud.Filter{ID: alloc.ENI.ID}
	if filter.ID == "" {
		filter = cloud.Filter{Cluster: w.cluster, Alloc: alloc.ID}
	}
	listed, err := w.Cloud.Interfaces(ctx, filter)
	isOwn := func(found cloud.Interface) bool { return found.ID == alloc.ENI.ID || found.Owner.Alloc == alloc.ID }
	if i := slices.IndexFunc(listed, isOwn); err == nil && i >= 0 {
		return &listed[i], nil
	}
	return nil, err
}

// awaitListing deals with an interface that the cloud denies having, unless err says
// that it was not asked. Either it is too new, or someone has deleted it.
func (w *worker) awaitListing(ctx context.Context, err error) error {
	switch {
	case err != nil:
		return err
	case w.missing.spent(w.Settings.RefreshPeriod):
		notify.Send(w.resurvey)
		return w.refuse(ctx, state.RefuseAttachment{Cause: "its interface, or the node's trunk, has disappeared from the cloud"})
	}
	return errNotYet
}

// plugIn attaches a dedicated interface. The call takes no token, so whatever it
// answers, only the interface itself says whether this or an earlier one worked.
func (w *worker) plugIn(ctx context.Context, alloc *structs.Allocation, node *structs.Node) error {
	var refused error
	if !w.accepted {
		refused = w.Cloud.Attach(ctx, alloc.ENI.ID, alloc.ENI.InstanceID, alloc.ENI.DeviceIndex)
		w.accepted = refused == nil
		if cloud.FaultOf(refused) == cloud.Throttled {
			return refused
		}
	}
	found, err := w.find(ctx, alloc)
	if found == nil {
		return w.awaitListing(ctx, err)
	}
	attachment := found.Attachment
	switch {
	case attachment.ID == "" && refused != nil:
		return w.placeRefused(ctx, alloc, node, refused)
	case attachment.ID == "":
		if w.missing.spent(w.Settings.RefreshPeriod) { // The cloud has dropped the order.
			w.accepted, w.missing = false, grace{}
		}
		return errNotYet
	case attachment.Instance != alloc.ENI.InstanceID:
		cause := fmt.Sprintf("someone has attached %s to instance %s", found.ID, attachment.Instance)
		return w.refuse(ctx, state.RefuseAttachment{Cause: cause})
	case !attachment.Settled:
		w.accepted = true
		return errNotYet
	case !attachment.DeletedWithInstance:
		if err := w.Cloud.DeleteWithInstance(ctx, found.ID, attachment.ID); err != nil {
			return err
		}
	}
	return w.update(ctx, alloc, func(eni *structs.AllocatedENI) {
		eni.Stage = structs.AttachDone
		eni.AttachmentID = attachment.ID
		eni.DeviceIndex = attachment.DeviceIndex
	})
}

func (w *worker) associate(ctx context.Context, alloc *structs.Allocation, node *structs.Node) error {
	eni := alloc.ENI
	joined := cloud.Branch{VLAN: eni.VLAN}
	var refused error
	joined.Association, refused = w.Cloud.Associate(ctx, eni.ID, eni.TrunkID, eni.VLAN, alloc.ID+"-"+strconv.Itoa(eni.VLAN))
	if cloud.FaultOf(refused) == cloud.Throttled {
		return refused
	}
	if refused != nil { // An earlier attempt may have worked, and its token expired.
		branches, err := w.branchesOf(ctx, eni.TrunkID)
		if err != nil {
			return err
		}
		i := slices.IndexFunc(branches, func(b cloud.Branch) bool { return b.Interface == eni.ID })
		if i < 0 {
			return w.placeRefused(ctx, alloc, node, refused)
		}
		joined = branches[i]
	}
	return w.update(ctx, alloc, func(eni *structs.AllocatedENI) {
		eni.Stage, eni.AttachmentID, eni.VLAN = structs.AttachDone, joined.Association, joined.VLAN
	})
}

// placeRefused acts on the reason for which an interface did not get its place on the node.
func (w *worker) placeRefused(ctx context.Context, alloc *structs.Allocation, node *structs.Node, refused error) error {
	switch cloud.FaultOf(refused) {
	case cloud.NotFound:
		return w.awaitListing(ctx, nil)
	case cloud.InUse: // by an earlier attempt that the lists do not show yet
		if !w.missing.spent(w.Settings.RefreshPeriod) {
			return errNotYet
		}
		return w.refuse(ctx, state.RefuseAttachment{Cause: refused.Error()})
	case cloud.PlaceTaken:
		w.refusedPlaces = append(w.refusedPlaces, placeOf(alloc.ENI))
		if err := w.choosePlace(ctx, alloc, node); err != nil {
			return err
		}
		return errNotYet
	case cloud.InstanceFull:
		notify.Send(w.resurvey)
		return w.refuse(ctx, state.RefuseAttachment{Cause: refused.Error(), Full: true})
	case cloud.Invalid:
		return w.refuse(ctx, state.RefuseAttachment{Cause: refused.Error(), Fail: true})
	}
	return refused
}
