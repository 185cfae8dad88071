package csiplugin

import (
	"context"

	spec "github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/berth-scheduler/berth/internal/resource/csi"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// NodeService is a plugin's node service. Its calls take no context: one that
// was cancelled could still mount after its undoing. They end with the plugin's
// answer, after csi.CallTimeout, or when the plugin is removed.
type NodeService struct {
	offer  *offer
	client spec.NodeClient
}

// Publication is how a volume is to be mounted. Paths are as the plugin sees them.
type Publication struct {
	Volume         *structs.CSIVolume
	Use            csi.Use
	ReadOnly       bool
	PublishContext map[string]string
	Staging        string // empty for a plugin that does not stage
	Target         string
}

// NodeService returns a plugin's node service, if that is healthy.
func (r *Registry) NodeService(id string) (*NodeService, error) {
	o, err := r.healthy(id, csi.TypeNode)
	if err != nil {
		return nil, err
	}
	return &NodeService{o, spec.NewNodeClient(o.plugin.conn)}, nil
}

// Stages reports whether volumes are staged before they are published.
func (s *NodeService) Stages() bool { return s.offer.can(csi.CanStage) }

// BaseDir is Source.BaseDir.
func (s *NodeService) BaseDir() string { return s.offer.plugin.Source().BaseDir }

// Stage prepares a volume for all of the node's allocations.
func (s *NodeService) Stage(p Publication) error {
	return s.call(hiddenIn(p.Volume, p.Use), func(ctx context.Context) error {
		_, err := s.client.NodeStageVolume(ctx, &spec.NodeStageVolumeRequest{
			VolumeId: p.Volume.ExternalID, VolumeContext: p.Volume.Context, Secrets: p.Volume.Secrets, PublishContext: p.PublishContext,
			VolumeCapability: s.offer.capability(p.Use), StagingTargetPath: p.Staging,
		})
		return err
	})
}

// Publish mounts a volume for one allocation.
func (s *NodeService) Publish(p Publication) error {
	return s.call(hiddenIn(p.Volume, p.Use), func(ctx context.Context) error {
		_, err := s.client.NodePublishVolume(ctx, &spec.NodePublishVolumeRequest{
			VolumeId: p.Volume.ExternalID, VolumeContext: p.Volume.Context, Secrets: p.Volume.Secrets, PublishContext: p.PublishContext,
			VolumeCapability: s.offer.capability(p.Use), StagingTargetPath: p.Staging, TargetPath: p.Target, Readonly: p.ReadOnly,
		})
		return err
	})
}

// Unpublish undoes Publish.
func (s *NodeService) Unpublish(externalID, target string) error {
	return s.call(nil, func(ctx context.Context) error {
		_, err := s.client.NodeUnpublishVolume(ctx, &spec.NodeUnpublishVolumeRequest{VolumeId: externalID, TargetPath: target})
		return err
	})
}

// Unstage undoes Stage.
func (s *NodeService) Unstage(externalID, staging string) error {
	return s.call(nil, func(ctx context.Context) error {
		_, err := s.client.NodeUnstageVolume(ctx, &spec.NodeUnstageVolumeRequest{VolumeId: externalID, StagingTargetPath: staging})
		return err
	})
}

func (s *NodeService) call(hidden []string, request func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), csi.CallTimeout)
	defer cancel()
	err := failure(request(ctx), hidden...)
	if csi.CodeOf(err) == csi.ResourceExhausted {
		s.offer.plugin.refreshNow()
	}
	return err
}
