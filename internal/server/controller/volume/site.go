package volume

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/berth-scheduler/berth/internal/resource/csi"
	"github.com/berth-scheduler/berth/internal/resource/ledger"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// site is one volume at one node, whose allocations share an attachment. It is
// read and used under the volume's lock.
type site struct {
	*Manager
	seen   *state.Snapshot
	key    state.VolumeKey
	volume *structs.CSIVolume // nil if it is gone
	nodeID string
	claims []volumeClaim
}

type volumeClaim struct {
	structs.AllocatedVolume
	alloc *structs.Allocation
}

func (m *Manager) site(key state.VolumeKey, nodeID string) *site {
	seen := m.snapshot()
	s := &site{Manager: m, seen: seen, key: key, volume: seen.Volume(key.Namespace, key.ID), nodeID: nodeID}
	s.claims = slices.DeleteFunc(claimsOn(seen, key), func(c volumeClaim) bool { return c.alloc.NodeID != nodeID })
	return s
}

func claimsOn(snapshot *state.Snapshot, key state.VolumeKey) (claims []volumeClaim) {
	for _, alloc := range snapshot.VolumeHolders(key.Namespace, key.ID) {
		for _, held := range alloc.Volumes {
			if held.ID == key.ID && ledger.Holds(alloc, held.Stage) {
				claims = append(claims, volumeClaim{held, alloc})
			}
		}
	}
	return claims
}

func (s *site) due(wanted action) []volumeClaim {
	return slices.DeleteFunc(slices.Clone(s.claims), func(c volumeClaim) bool {
		action, ok := due(s.seen, c.alloc, &c.AllocatedVolume)
		return !ok || action != wanted
	})
}

// inUse reports whether a claim keeps the attachment in place.
func inUse(c volumeClaim) bool { return c.Stage == structs.AttachDone && !c.alloc.Vacated }

// attach serves the first of the claims. The others then share its attachment.
func (s *site) attach(ctx context.Context, wanted []volumeClaim) error {
	c := wanted[0]
	switch {
	case s.volume == nil || s.volume.PluginID != c.Plugin:
		return s.refuse(ctx, c, state.RefuseAttachment{Cause: fmt.Sprintf("Volume %q is no longer registered", c.ID)})
	case s.volume.Deleting:
		return s.report(ctx, wanted, fmt.Errorf("%w: the volume is being deleted", errNotSent))
	}
	volume, err := s.open(s.volume)
	if err != nil {
		return s.report(ctx, wanted, err)
	}
	use := csi.UseBy(volume, c.alloc.Group().Volumes[c.Name])
	shared := slices.IndexFunc(s.claims, func(other volumeClaim) bool {
		return inUse(other) && other.AccessMode == use.AccessMode &&
			other.alloc.Group().Volumes[other.Name].AttachmentMode == use.AttachmentMode
	})
	if shared >= 0 {
		return s.attached(ctx, c, s.claims[shared].PublishContext)
	}
	answer, err := s.change(ctx, csi.Call{Op: csi.Publish, Volume: volume, PluginNode: c.PluginNode, Use: use})
	if err == nil {
		return s.attached(ctx, c, answer.PublishContext)
	}
	cause := fmt.Sprintf("Plugin %q did not attach volume %q: %v", c.Plugin, c.ID, err)
	switch code := csi.CodeOf(err); {
	case code == csi.ResourceExhausted:
		defer s.refreshLimit(ctx)
		_ = s.report(ctx, wanted[:1], err) // the refusal is what counts
		return s.refuse(ctx, c, state.RefuseAttachment{Cause: cause, Full: true, Plugin: c.Plugin})
	case code.Final():
		_ = s.report(ctx, wanted[:1], err)
		return s.refuse(ctx, c, state.RefuseAttachment{Cause: cause, Fail: true})
	}
	return s.report(ctx, wanted, err)
}

func (s *site) attached(ctx context.Context, c volumeClaim, publishContext map[string]string) error {
	c.Stage = structs.AttachDone
	c.PublishContext = publishContext
	c.Problem = ""
	c.Code = 0
	return s.update(ctx, c)
}

func (s *site) refuse(ctx context.Context, c volumeClaim, refusal state.RefuseAttachment) error {
	refusal.Stamp, refusal.AllocID = s.config.Stamp(), c.alloc.ID
	s.config.Log.Warn("giving up on an allocation", "alloc_id", c.alloc.ID, "node_id", s.nodeID, "cause", refusal.Cause)
	_, err := s.write(ctx, &refusal)
	return err
}

// refreshLimit is only a hint: the ceiling keeps work away, and the node reads its limit periodically anyway.
func (s *site) refreshLimit(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	conn, err := s.config.DialNode(ctx, s.nodeID)
	if err == nil {
		_, err = exchange(ctx, conn, csi.Call{Op: csi.RefreshLimit, Volume: &structs.CSIVolume{PluginID: s.volume.PluginID}})
	}
	if err != nil {
		s.config.Log.Debug("cannot have a node read its attach limit", "node_id", s.nodeID, "error", err)
	}
}

// release frees the claims of allocations that have left the node. The last one takes the attachment with it.
func (s *site) release(ctx context.Context, leaving []volumeClaim) error {
	if s.volume == nil || s.volume.PluginID != leaving[0].Plugin || slices.ContainsFunc(s.claims, inUse) {
		return s.free(ctx, leaving)
	}
	err := s.unpublish(ctx, leaving[0].PluginNode)
	// A plugin that turned the attachment down may well turn the detachment down for the same cause.
	turnedDown := func(code csi.Code) bool { return code.Final() || code == csi.NotFound }
	neverAttached := func(c volumeClaim) bool { return c.Stage == structs.AttachWanted && turnedDown(csi.Code(c.Code)) }
	unsure := slices.DeleteFunc(slices.Clone(leaving), neverAttached)
	if err != nil && (!turnedDown(csi.CodeOf(err)) || len(unsure) > 0) {
		// A claim that was never attached keeps the code that says why.
		return s.report(ctx, slices.DeleteFunc(unsure, func(c volumeClaim) bool { return c.Stage == structs.AttachWanted }), err)
	}
	return s.free(ctx, leaving)
}

func (s *site) unpublish(ctx context.Context, pluginNode string) error {
	// A machine that has rejoined under a new node ID is the same one to the plugin.
	rejoined := func(c volumeClaim) bool { return c.PluginNode == pluginNode && c.alloc.NodeID != s.nodeID && inUse(c) }
	if slices.ContainsFunc(claimsOn(s.seen, s.key), rejoined) {
		return nil
	}
	_, err := s.change(ctx, csi.Call{Op: csi.Unpublish, Volume: s.volume, PluginNode: pluginNode})
	if csi.CodeOf(err) == csi.Unimplemented { // never to be repeated
		return nil
	}
	return err
}

var errStillAttached = errors.New("its node is down, and the plugin says that it is still attached there")

// inquire frees a lost node's claims once the plugin says that the volume is no
// longer attached there. It never detaches to that end: the node may be alive
// and writing, and not every plugin can stop it.
func (s *site) inquire(ctx context.Context, stranded []volumeClaim) error {
	if s.volume == nil {
		return s.free(ctx, stranded)
	}
	if !csi.AnyCan(s.plugin(s.volume.PluginID).Controllers, csi.CanNameNodes) {
		return errors.New("its node is down, and no plugin can say whether it is still attached there: " +
			"use `berth volume detach` once the machine is off")
	}
	answer, err := s.ask(ctx, csi.Call{Op: csi.Locate, Volume: s.volume})
	switch {
	case err != nil:
		return err
	case slices.Contains(answer.PluginNodes, stranded[0].PluginNode):
		return errStillAttached
	case !isDown(s.snapshot(), s.nodeID):
		return nil
	}
	if err := s.unpublish(ctx, stranded[0].PluginNode); err != nil { // for the plugin's own records
		return err
	}
	s.config.Log.Info("a lost node's volume is detached", "namespace", s.key.Namespace, "volume", s.key.ID, "node_id", s.nodeID)
	return s.free(ctx, stranded)
}

// free keeps the problem of a claim that was never attached, which tells why.
func (m *Manager) free(ctx context.Context, claims []volumeClaim) error {
	for _, c := range claims {
		if c.Stage == structs.AttachDone {
			c.Problem, c.Code = "", 0
		}
		c.Stage, c.PublishContext = structs.AttachUndone, nil
		if err := m.update(ctx, c); err != nil {
			return err
		}
	}
	return nil
}

// report shows a failure on claims, and returns it.
func (s *site) report(ctx context.Context, claims []volumeClaim, failure error) error {
	problem, code := failure.Error(), uint32(csi.CodeOf(failure))
	for _, c := range claims {
		if ctx.Err() == nil && (c.Problem != problem || c.Code != code) {
			c.Problem, c.Code = problem, code
			if err := s.update(ctx, c); err != nil {
				return errors.Join(failure, err)
			}
		}
	}
	return failure
}

func (m *Manager) update(ctx context.Context, c volumeClaim) error {
	_, err := m.write(ctx, &state.UpdateVolumeClaim{Time: m.config.Stamp().Time, AllocID: c.alloc.ID, Volume: c.AllocatedVolume})
	return err
}
