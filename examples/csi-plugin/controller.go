//go:build linux

package main

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

type controller struct {
	csi.UnimplementedControllerServer
	store
	zone string // for a volume that asks for none
}

func (*controller) ControllerGetCapabilities(context.Context, *csi.ControllerGetCapabilitiesRequest) (*csi.ControllerGetCapabilitiesResponse, error) {
	answer := new(csi.ControllerGetCapabilitiesResponse)
	for _, rpc := range []csi.ControllerServiceCapability_RPC_Type{
		csi.ControllerServiceCapability_RPC_CREATE_DELETE_VOLUME, csi.ControllerServiceCapability_RPC_PUBLISH_UNPUBLISH_VOLUME,
		csi.ControllerServiceCapability_RPC_LIST_VOLUMES, csi.ControllerServiceCapability_RPC_GET_VOLUME,
		csi.ControllerServiceCapability_RPC_LIST_VOLUMES_PUBLISHED_NODES,
	} {
		answer.Capabilities = append(answer.Capabilities,
			&csi.ControllerServiceCapability{Type: &csi.ControllerServiceCapability_Rpc{Rpc: &csi.ControllerServiceCapability_RPC{Type: rpc}}})
	}
	return answer, nil
}

func checkCapabilities(capabilities ...*csi.VolumeCapability) error {
	if slices.ContainsFunc(capabilities, func(c *csi.VolumeCapability) bool { return c.GetMount() == nil }) {
		return status.Error(codes.InvalidArgument, "a directory can be used only as a file system")
	}
	return nil
}

func (c *controller) volume(id string) *csi.Volume {
	volume := &csi.Volume{VolumeId: id}
	for _, zone := range c.words("volumes", id, "zones") {
		volume.AccessibleTopology = append(volume.AccessibleTopology, &csi.Topology{Segments: map[string]string{zoneKey: zone}})
	}
	return volume
}

// CreateVolume makes a volume in all the zones that are required, or else the first that is preferred.
func (c *controller) CreateVolume(_ context.Context, request *csi.CreateVolumeRequest) (*csi.CreateVolumeResponse, error) {
	if request.GetVolumeContentSource() != nil {
		return nil, status.Error(codes.InvalidArgument, "this plugin has no snapshots or clones")
	}
	if err := checkCapabilities(request.GetVolumeCapabilities()...); err != nil {
		return nil, err
	}
	digest, zones := sha256.Sum256([]byte(request.GetName())), []string{c.zone}
	if asked := request.GetAccessibilityRequirements(); len(asked.GetRequisite()) > 0 {
		zones = nil
		for _, topology := range asked.GetRequisite() {
			zones = append(zones, topology.GetSegments()[zoneKey])
		}
	} else if len(asked.GetPreferred()) > 0 {
		zones = []string{asked.GetPreferred()[0].GetSegments()[zoneKey]}
	}
	id := fmt.Sprintf("dir-%x", digest[:6])
	if data := c.path("volumes", id, "data"); !exists(c.path("volumes", id, "zones")) {
		// Tasks may run as any user.
		err := errors.Join(os.MkdirAll(data, 0o700), os.Chmod(data, 0o777), os.WriteFile(c.path("volumes", id, "zones"), []byte(strings.Join(zones, "\n")), 0o644))
		if err != nil {
			return nil, err
		}
	}
	return &csi.CreateVolumeResponse{Volume: c.volume(id)}, nil
}

func (c *controller) DeleteVolume(_ context.Context, request *csi.DeleteVolumeRequest) (*csi.DeleteVolumeResponse, error) {
	id := request.GetVolumeId()
	if !c.has("volumes", id) {
		return &csi.DeleteVolumeResponse{}, nil
	}
	if nodes := c.attachedTo(id); len(nodes) > 0 {
		return nil, status.Errorf(codes.FailedPrecondition, "it is attached to %s", nodes[0])
	}
	return &csi.DeleteVolumeResponse{}, os.RemoveAll(c.path("volumes", id))
}

func (c *controller) ValidateVolumeCapabilities(_ context.Context, request *csi.ValidateVolumeCapabilitiesRequest) (*csi.ValidateVolumeCapabilitiesResponse, error) {
	if err := c.need("volumes", request.GetVolumeId()); err != nil {
		return nil, err
	}
	answer := &csi.ValidateVolumeCapabilitiesResponse{Message: status.Convert(checkCapabilities(request.GetVolumeCapabilities()...)).Message()}
	if answer.GetMessage() == "" {
		answer.Confirmed = &csi.ValidateVolumeCapabilitiesResponse_Confirmed{VolumeCapabilities: request.GetVolumeCapabilities()}
	}
	return answer, nil
}

func (c *controller) ListVolumes(_ context.Context, request *csi.ListVolumesRequest) (*csi.ListVolumesResponse, error) {
	page := new(csi.ListVolumesResponse)
	for _, id := range c.list("volumes") {
		if size := int(request.GetMaxEntries()); size > 0 && len(page.GetEntries()) == size {
			page.NextToken = id
			break
		}
		if id >= request.GetStartingToken() {
			page.Entries = append(page.Entries, &csi.ListVolumesResponse_Entry{
				Volume: c.volume(id), Status: &csi.ListVolumesResponse_VolumeStatus{PublishedNodeIds: c.attachedTo(id)},
			})
		}
	}
	return page, nil
}

func (c *controller) ControllerGetVolume(_ context.Context, request *csi.ControllerGetVolumeRequest) (*csi.ControllerGetVolumeResponse, error) {
	id := request.GetVolumeId()
	if err := c.need("volumes", id); err != nil {
		return nil, err
	}
	return &csi.ControllerGetVolumeResponse{Volume: c.volume(id), Status: &csi.ControllerGetVolumeResponse_VolumeStatus{PublishedNodeIds: c.attachedTo(id)}}, nil
}

func (c *controller) ControllerPublishVolume(_ context.Context, request *csi.ControllerPublishVolumeRequest) (*csi.ControllerPublishVolumeResponse, error) {
	id, node := request.GetVolumeId(), request.GetNodeId()
	if err := errors.Join(c.need("volumes", id), c.need("nodes", node)); err != nil {
		return nil, err
	}
	limit, err := c.limit(node)
	if err != nil {
		return nil, err
	}
	zones, elsewhere := c.words("volumes", id, "zones"), c.attachedTo(id)
	shareable := strings.HasPrefix(request.GetVolumeCapability().GetAccessMode().GetMode().String(), "MULTI_NODE")
	switch {
	case exists(c.attachment(node, id)):
	case len(zones) > 0 && !slices.Contains(zones, strings.Join(c.words("nodes", node, "zone"), "")):
		return nil, status.Errorf(codes.InvalidArgument, "%s is not in %s", node, strings.Join(zones, " or "))
	case len(elsewhere) > 0 && !shareable:
		return nil, status.Errorf(codes.FailedPrecondition, "it is attached to %s", elsewhere[0])
	case limit > 0 && len(c.list("nodes", node, "attached")) >= limit:
		return nil, status.Errorf(codes.ResourceExhausted, "%s takes no more than %d volumes", node, limit)
	default:
		err = os.WriteFile(c.attachment(node, id), nil, 0o644)
	}
	return &csi.ControllerPublishVolumeResponse{PublishContext: map[string]string{attachedKey: node}}, err
}

func (c *controller) ControllerUnpublishVolume(_ context.Context, request *csi.ControllerUnpublishVolumeRequest) (*csi.ControllerUnpublishVolumeResponse, error) {
	id := request.GetVolumeId()
	for _, node := range c.attachedTo(id) {
		if c.has("volumes", id) && (request.GetNodeId() == "" || request.GetNodeId() == node) {
			if err := os.Remove(c.attachment(node, id)); err != nil {
				return nil, err
			}
		}
	}
	return &csi.ControllerUnpublishVolumeResponse{}, nil
}
