package volume

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/resource/csi"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// with runs an operator's command on a stored volume, and returns the index of its last write.
func (m *Manager) with(ctx context.Context, key state.VolumeKey, run func(*structs.CSIVolume) (uint64, error)) (uint64, error) {
	unlock, err := m.locks.Lock(ctx, key)
	if err != nil {
		return 0, err
	}
	defer unlock()
	volume := m.snapshot().Volume(key.Namespace, key.ID)
	if volume == nil {
		return 0, state.NoVolume(key)
	}
	return run(volume)
}

// checkIdle refuses a claim whose node is there to say that it has not unmounted the volume.
func checkIdle(snapshot *state.Snapshot, claims []volumeClaim) error {
	for _, c := range claims {
		if c.alloc.Blocked() || !c.alloc.Vacated && !isDown(snapshot, c.alloc.NodeID) {
			return errkind.New(errkind.Conflict, "allocation %s has not let go of volume %q, and its node is not down: "+
				"stop job %q, and wait for the volume to be unmounted",
				c.alloc.ID, c.ID, c.alloc.JobID)
		}
	}
	return nil
}

// Detach detaches a volume from a node and frees the claims there. For a node
// that is down, that is on the operator's word that it writes no more.
func (m *Manager) Detach(ctx context.Context, key state.VolumeKey, nodeID string) (uint64, error) {
	return m.with(ctx, key, func(*structs.CSIVolume) (uint64, error) {
		err := m.site(key, nodeID).detach(ctx)
		return m.snapshot().Index(), err
	})
}

func (s *site) detach(ctx context.Context) error {
	// A successor has nothing attached while it waits for its predecessor.
	claims := slices.DeleteFunc(slices.Clone(s.claims), func(c volumeClaim) bool { return c.alloc.Blocked() })
	if err := checkIdle(s.seen, claims); err != nil {
		return err
	}
	var pluginNode string
	if node := s.seen.Node(s.nodeID); len(claims) > 0 {
		pluginNode = claims[0].PluginNode
	} else if node == nil {
		return errkind.New(errkind.NotFound, "node not found")
	} else if service := node.CSINode(s.volume.PluginID); service != nil && service.NodeID != "" {
		pluginNode = service.NodeID // it may have been attached by other means
	} else {
		return invalid("plugin %q does not run on node %q, so volume %q is not attached there", s.volume.PluginID, node.Name, s.key.ID)
	}
	if s.volume.ControllerRequired {
		// A machine that is gone may be unknown to the plugin, too.
		if err := s.unpublish(ctx, pluginNode); err != nil && csi.CodeOf(err) != csi.NotFound {
			return refused("detach", s.volume, err)
		}
	}
	return s.free(ctx, claims)
}

// Deregister forgets a volume and leaves its storage alone. With force it drops
// the claims of allocations that have ended or are on lost nodes, without detaching.
func (m *Manager) Deregister(ctx context.Context, key state.VolumeKey, force bool) (uint64, error) {
	return m.with(ctx, key, func(*structs.CSIVolume) (uint64, error) {
		if snapshot := m.snapshot(); force {
			claims := claimsOn(snapshot, key)
			living := slices.DeleteFunc(slices.Clone(claims), func(c volumeClaim) bool { return c.alloc.Ended() })
			if err := checkIdle(snapshot, living); err != nil {
				return 0, err
			}
			if err := m.free(ctx, claims); err != nil {
				return 0, err
			}
		}
		m.forgetUnanswered(key)
		return m.write(ctx, &state.RemoveVolume{Volume: key})
	})
}

// Delete has the plugin destroy a volume, and forgets it. Secrets add to the
// volume's own. With force it is first detached from lost nodes.
func (m *Manager) Delete(ctx context.Context, key state.VolumeKey, secrets map[string]string, force bool) (uint64, error) {
	return m.with(ctx, key, func(volume *structs.CSIVolume) (uint64, error) {
		if err := m.checkDeletable(volume); err != nil {
			return 0, err
		}
		volume, err := m.config.Open(volume)
		if err != nil {
			return 0, err
		}
		if force {
			if err := m.detachEverywhere(ctx, key); err != nil {
				return 0, err
			}
		}
		if _, err := m.write(ctx, &state.MarkVolumeDeleting{Volume: key, Deleting: true}); err != nil {
			return 0, err
		}
		request := *volume
		request.Secrets = map[string]string{}
		maps.Copy(request.Secrets, volume.Secrets)
		maps.Copy(request.Secrets, secrets)
		return m.finishDeleting(ctx, &request)
	})
}

func (m *Manager) checkDeletable(volume *structs.CSIVolume) error {
	plugin, err := m.usablePlugin(volume.PluginID)
	switch {
	case err != nil:
		return err
	case !csi.AnyCan(plugin.Controllers, csi.CanCreate):
		return invalid("plugin %q cannot delete volumes: use `berth volume deregister`, and the storage's own tools", plugin.ID)
	case m.snapshot().VolumeAliased(volume):
		return errkind.New(errkind.Conflict, "the storage of volume %q is registered under another ID too: deregister that first",
			volume.ID)
	}
	return nil
}

func (m *Manager) detachEverywhere(ctx context.Context, key state.VolumeKey) error {
	snapshot := m.snapshot()
	claims := claimsOn(snapshot, key)
	if err := checkIdle(snapshot, claims); err != nil {
		return err
	}
	for _, c := range claims {
		if site := m.site(key, c.alloc.NodeID); len(site.claims) > 0 {
			if err := site.detach(ctx); err != nil {
				return err
			}
		}
	}
	return nil
}

// finishDeleting puts the volume back into service if the plugin refuses. While the outcome is unknown, the intent stays.
func (m *Manager) finishDeleting(ctx context.Context, volume *structs.CSIVolume) (uint64, error) {
	_, err := m.change(ctx, csi.Call{Op: csi.Delete, Volume: volume})
	switch code := csi.CodeOf(err); {
	case code == csi.OK || code == csi.NotFound:
		return m.write(ctx, &state.RemoveVolume{Volume: keyOf(volume)})
	case code.Pending() || code == csi.Unavailable || code == csi.Internal || code == csi.Unknown: // it may be half gone
		return 0, errkind.New(errkind.Unavailable, "volume %q is not deleted yet, and the leader keeps trying: %w", volume.ID, err)
	}
	_, unmarked := m.write(ctx, &state.MarkVolumeDeleting{Volume: keyOf(volume)})
	return 0, errors.Join(refused("delete", volume, err), unmarked)
}
