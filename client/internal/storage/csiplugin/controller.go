package csiplugin

import (
	"context"
	"errors"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/berth-scheduler/berth/internal/resource/csi"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// controller is a plugin's controller service. Its methods return gRPC's errors.
type controller struct {
	*offer
	client spec.ControllerClient
}

func (c controller) do(ctx context.Context, call *csi.Call, answer *csi.Answer) (err error) {
	volume := call.Volume
	switch call.Op {
	case csi.Create:
		err = c.create(ctx, volume, answer)
	case csi.Validate:
		err = c.validate(ctx, volume)
	case csi.Delete:
		_, err = c.client.DeleteVolume(ctx, &spec.DeleteVolumeRequest{VolumeId: volume.ExternalID, Secrets: volume.Secrets})
	case csi.Publish:
		answer.PublishContext, err = c.publish(ctx, call)
	case csi.Unpublish:
		if call.PluginNode == "" { // that would detach it from every node
			return status.Error(codes.InvalidArgument, "the plugin's name for the node is not known")
		}
		_, err = c.client.ControllerUnpublishVolume(ctx, &spec.ControllerUnpublishVolumeRequest{
			VolumeId: volume.ExternalID, NodeId: call.PluginNode, Secrets: volume.Secrets,
		})
	case csi.List:
		answer.Listing, err = c.list(ctx, call.Page)
	case csi.Locate:
		answer.PluginNodes, err = c.locate(ctx, volume.ExternalID)
	default:
		err = errors.New("the node's version of Berth does not know the call " + string(call.Op))
	}
	return err
}

func (c controller) publish(ctx context.Context, call *csi.Call) (map[string]string, error) {
	published, err := c.client.ControllerPublishVolume(ctx, &spec.ControllerPublishVolumeRequest{
		VolumeId: call.Volume.ExternalID, VolumeContext: call.Volume.Context, Secrets: call.Volume.Secrets,
		NodeId: call.PluginNode, VolumeCapability: c.capability(call.Use),
		// A reader may come to share the attachment with a writer, unless the access mode rules that out.
		Readonly: structs.ReaderOnly(call.Use.AccessMode) && c.can(csi.CanPublishReadOnly),
	})
	return published.GetPublishContext(), err
}

func (c controller) create(ctx context.Context, volume *structs.CSIVolume, answer *csi.Answer) error {
	request := &spec.CreateVolumeRequest{
		Name: volume.Name, VolumeCapabilities: c.capabilitiesOf(volume), Parameters: volume.Parameters, Secrets: volume.Secrets,
	}
	if volume.CapacityMin > 0 || volume.CapacityMax > 0 {
		request.CapacityRange = &spec.CapacityRange{RequiredBytes: volume.CapacityMin, LimitBytes: volume.CapacityMax}
	}
	if len(volume.RequiredTopologies)+len(volume.PreferredTopologies) > 0 && c.can(csi.HasTopology) {
		request.AccessibilityRequirements = &spec.TopologyRequirement{
			Requisite: topologies(volume.RequiredTopologies), Preferred: topologies(volume.PreferredTopologies),
		}
	}
	if volume.SnapshotID != "" {
		request.VolumeContentSource = &spec.VolumeContentSource{Type: &spec.VolumeContentSource_Snapshot{
			Snapshot: &spec.VolumeContentSource_SnapshotSource{SnapshotId: volume.SnapshotID},
		}}
	} else if volume.CloneID != "" {
		request.VolumeContentSource = &spec.VolumeContentSource{Type: &spec.VolumeContentSource_Volume{
			Volume: &spec.VolumeContentSource_VolumeSource{VolumeId: volume.CloneID},
		}}
	}
	response, err := c.client.CreateVolume(ctx, request)
	created := response.GetVolume()
	if err == nil && created.GetVolumeId() == "" {
		return status.Error(codes.Internal, "the plugin gave the new volume no ID")
	}
	answer.ExternalID = created.GetVolumeId()
	answer.Capacity = created.GetCapacityBytes()
	answer.Context = created.GetVolumeContext()
	for _, topology := range created.GetAccessibleTopology() {
		answer.Topologies = append(answer.Topologies, topology.GetSegments())
	}
	return err
}

func (c controller) validate(ctx context.Context, volume *structs.CSIVolume) error {
	validation, err := c.client.ValidateVolumeCapabilities(ctx, &spec.ValidateVolumeCapabilitiesRequest{
		VolumeId: volume.ExternalID, VolumeContext: volume.Context, VolumeCapabilities: c.capabilitiesOf(volume),
		Parameters: volume.Parameters, Secrets: volume.Secrets,
	})
	// Without a message, a plugin that does not confirm may just be unable to tell.
	if validation.GetConfirmed() == nil && validation.GetMessage() != "" {
		return status.Error(codes.InvalidArgument, validation.GetMessage())
	}
	return err
}

func (c controller) list(ctx context.Context, page csi.Page) (csi.Listing, error) {
	found, err := c.client.ListVolumes(ctx, &spec.ListVolumesRequest{StartingToken: page.Token, MaxEntries: page.Size})
	listing := csi.Listing{NextToken: found.GetNextToken()}
	for _, entry := range found.GetEntries() {
		condition := entry.GetStatus().GetVolumeCondition()
		listing.Volumes = append(listing.Volumes, csi.ListedVolume{
			ExternalID: entry.GetVolume().GetVolumeId(), CapacityBytes: entry.GetVolume().GetCapacityBytes(),
			PublishedExternalNodeIDs: entry.GetStatus().GetPublishedNodeIds(),
			IsAbnormal:               condition.GetAbnormal(), Status: condition.GetMessage(),
		})
	}
	return listing, err
}

// locate returns the nodes to which a volume is attached. An answer without a status says nothing.
func (c controller) locate(ctx context.Context, id string) ([]string, error) {
	unknown := status.Error(codes.Unimplemented, "the plugin does not say where the volume is attached")
	if !c.can(csi.CanNameNodes) {
		return nil, unknown
	}
	if c.can(csi.CanGet) {
		found, err := c.client.ControllerGetVolume(ctx, &spec.ControllerGetVolumeRequest{VolumeId: id})
		if err == nil && found.GetStatus() == nil {
			err = unknown
		}
		return found.GetStatus().GetPublishedNodeIds(), err
	}
	for token := ""; ; {
		page, err := c.client.ListVolumes(ctx, &spec.ListVolumesRequest{StartingToken: token})
		if err != nil {
			return nil, err
		}
		for _, entry := range page.GetEntries() {
			if entry.GetVolume().GetVolumeId() == id && entry.GetStatus() != nil {
				return entry.GetStatus().GetPublishedNodeIds(), nil
			}
		}
		token = page.GetNextToken()
		if token == "" {
			return nil, unknown
		}
	}
}
