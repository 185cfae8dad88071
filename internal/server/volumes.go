package server

import (
	"context"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/resource/csi"
	"github.com/berth-scheduler/berth/internal/server/controller/volume"
)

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
