package server

import (
	"context"
	"slices"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/resource/csi"
	"github.com/berth-scheduler/berth/internal/server/controller/volume"
	"github.com/berth-scheduler/berth/internal/server/state"
	"github.com/berth-scheduler/berth/internal/transport/rpc"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// VolumeLocator is a cloud that knows where its volumes are.
type VolumeLocator = volume.Locator

func (s *Server) newVolumeManager() *volume.Manager {
	return volume.New(volume.Config{
		Store: s.store, Write: s.Write, Stamp: state.NewStamp, DialNode: s.DialNode, Locator: s.config.VolumeLocator, Log: s.log.Named("volumes"),
		Seal: s.sealVolume, Open: s.openVolume,
	})
}

// ChangeVolumes runs an operator's command. A caller who leaves does not cut it
// short, so that what a plugin has done is recorded.
func (s *Server) ChangeVolumes(ctx context.Context, change func(context.Context, *volume.Manager) error) error {
	if err := s.AwaitConsistent(ctx); err != nil {
		return err
	}
	ctx, cancel := s.WhileLeading(context.WithoutCancel(ctx))
	defer cancel()
	err := change(ctx, s.volumes)
	if err != nil && ctx.Err() != nil {
		return errkind.New(errkind.Unavailable, "the cluster's leader changed meanwhile: it is safe to try again")
	}
	return err
}

// ListPluginVolumes asks a plugin for its volumes, registered or not.
func (s *Server) ListPluginVolumes(ctx context.Context, plugin string, page csi.Page) (csi.Listing, error) {
	return s.volumes.List(ctx, plugin, page)
}

func (s *Server) readVolume(ctx context.Context, _ *duties, request *rpc.VolumeRequest) (*structs.CSIVolume, error) {
	// A refusal fails the allocation, so it must not come from a deposed leader.
	if err := s.AwaitConsistent(ctx); err != nil {
		return nil, err
	}
	snapshot := s.store.Snapshot()
	node, err := identify(snapshot, &request.Credentials)
	if err != nil {
		return nil, errkind.New(errkind.Unavailable, "%w", err) // it is about to register again
	}
	alloc, held := snapshot.Alloc(request.AllocID), -1
	if alloc != nil && alloc.NodeID == node.ID && !alloc.Vacated && !alloc.Withheld() {
		held = slices.IndexFunc(alloc.Volumes, func(v structs.AllocatedVolume) bool { return v.Name == request.Name && v.Stage != structs.AttachUndone })
	}
	if held < 0 {
		return nil, errkind.New(errkind.Forbidden, "allocation %s has no claim on its volume %q", request.AllocID, request.Name)
	}
	claim := alloc.Volumes[held]
	switch volume := snapshot.Volume(alloc.Namespace, claim.ID); {
	case volume == nil || volume.PluginID != claim.Plugin:
		return nil, state.NoVolume(state.VolumeKey{Namespace: alloc.Namespace, ID: claim.ID})
	case volume.Deleting:
		return nil, errkind.New(errkind.Unavailable, "volume %q is being deleted", volume.ID)
	default:
		volume, err = s.openVolume(volume)
		if err != nil {
			return nil, errkind.New(errkind.Unavailable, "%w", err) // another leader may have the key file
		}
		return volume, nil
	}
}
