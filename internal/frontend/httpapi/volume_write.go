package httpapi

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/server/controller/volume"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func (h *handler) registerVolumes(r *request) error {
	return h.putVolumes(r, (*volume.Manager).Register)
}
func (h *handler) createVolumes(r *request) error { return h.putVolumes(r, (*volume.Manager).Create) }

func (h *handler) putVolumes(r *request, put func(*volume.Manager, context.Context, *structs.CSIVolume) error) error {
	var body api.Volumes
	if err := r.decode(&body); err != nil {
		return err
	}
	if len(body.Volumes) == 0 || slices.Contains(body.Volumes, nil) {
		return invalid(`the request has no volume: send {"Volumes": [{...}]}`)
	}
	if err := cmp.Or(h.checkRegion(body.Region), r.checkSame("volume", body.Volumes[0].ID)); err != nil {
		return err
	}
	var wanted []*structs.CSIVolume
	for _, spec := range body.Volumes {
		// As in Nomad, and unlike a job's, a volume's own namespace outranks the request's.
		volume := spec.Volume()
		volume.Namespace = cmp.Or(volume.Namespace, r.query.Get("namespace"), body.Namespace, structs.DefaultNamespace)
		if err := cmp.Or(r.checkActIn(volume.Namespace), pluginRead.check(r)); err != nil {
			return err
		}
		wanted = append(wanted, volume)
	}
	if err := r.enterGate(h.Gates.Waits); err != nil { // a plugin that hangs must not hold up other writes
		return err
	}
	var answer api.Volumes
	for _, spec := range wanted {
		change := func(ctx context.Context, m *volume.Manager) error { return put(m, ctx, spec) }
		if err := h.Server.ChangeVolumes(r.Context(), change); err != nil {
			return err
		}
		snapshot := h.Server.State().Snapshot()
		answer.Volumes = append(answer.Volumes, h.volumeView(snapshot).whole(cmp.Or(snapshot.Volume(spec.Namespace, spec.ID), spec)))
		h.setReadHeaders(r, snapshot.IndexOf(state.VolumesTopic))
	}
	return r.reply(answer)
}

// changeVolume runs a command on the volume that the request names.
func (h *handler) changeVolume(r *request, change func(context.Context, *volume.Manager, state.VolumeKey) (uint64, error)) error {
	key := state.VolumeKey{Namespace: r.namespace(), ID: r.id}
	switch {
	case key.Namespace == api.AllNamespaces:
		return r.needOneNamespace("volume")
	case !r.mayActIn(key.Namespace):
		return r.checkActIn(key.Namespace)
	case r.badParam != nil:
		return r.badParam
	}
	if err := r.enterGate(h.Gates.Waits); err != nil {
		return err
	}
	return h.Server.ChangeVolumes(r.Context(), func(ctx context.Context, m *volume.Manager) error {
		return r.replyWritten(change(ctx, m, key))
	})
}

func (h *handler) deregisterVolume(r *request) error {
	force := r.boolParam("force", false)
	return h.changeVolume(r, func(ctx context.Context, m *volume.Manager, key state.VolumeKey) (uint64, error) {
		return m.Deregister(ctx, key, force)
	})
}

func (h *handler) deleteVolume(r *request) error {
	force := r.boolParam("force", false)
	secrets := map[string]string{}
	for pair := range strings.SplitSeq(r.Header.Get(api.HeaderCSISecrets), ",") {
		if key, value, ok := strings.Cut(pair, "="); ok {
			secrets[strings.TrimSpace(key)] = value
		} else if pair != "" {
			return invalid("the header %s must be KEY=VALUE,KEY=VALUE", api.HeaderCSISecrets)
		}
	}
	if err := pluginRead.check(r); err != nil {
		return cmp.Or(r.checkActIn(r.namespace()), err)
	}
	return h.changeVolume(r, func(ctx context.Context, m *volume.Manager, key state.VolumeKey) (uint64, error) {
		return m.Delete(ctx, key, secrets, force)
	})
}

func (h *handler) detachVolume(r *request) error {
	nodeID := r.query.Get("node")
	if nodeID == "" {
		return invalid("name the node to detach the volume from with ?node=")
	}
	return h.changeVolume(r, func(ctx context.Context, m *volume.Manager, key state.VolumeKey) (uint64, error) {
		return m.Detach(ctx, key, nodeID)
	})
}
