//go:build linux

package main

import (
	"context"
	"errors"
	"io/fs"
	"os"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// attachedKey is how the controller tells the node of an attachment, as a real plugin would name the device.
const attachedKey = "attached-to"

type node struct {
	csi.UnimplementedNodeServer
	store
	name, zone string
}

func (*node) NodeGetCapabilities(context.Context, *csi.NodeGetCapabilitiesRequest) (*csi.NodeGetCapabilitiesResponse, error) {
	stages := &csi.NodeServiceCapability_Rpc{Rpc: &csi.NodeServiceCapability_RPC{Type: csi.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME}}
	return &csi.NodeGetCapabilitiesResponse{Capabilities: []*csi.NodeServiceCapability{{Type: stages}}}, nil
}

// NodeGetInfo leaves out the slots that others have taken, but never goes down to 0, which means no limit.
func (n *node) NodeGetInfo(context.Context, *csi.NodeGetInfoRequest) (*csi.NodeGetInfoResponse, error) {
	limit, err := n.limit(n.name)
	for _, attached := range n.list("nodes", n.name, "attached") {
		if limit > 1 && !n.has("volumes", attached) {
			limit--
		}
	}
	info := &csi.NodeGetInfoResponse{NodeId: n.name, MaxVolumesPerNode: int64(limit)}
	if n.zone != "" {
		info.AccessibleTopology = &csi.Topology{Segments: map[string]string{zoneKey: n.zone}}
	}
	return info, err
}

func (n *node) NodeStageVolume(_ context.Context, request *csi.NodeStageVolumeRequest) (*csi.NodeStageVolumeResponse, error) {
	id := request.GetVolumeId()
	if err := errors.Join(n.need("volumes", id), checkCapabilities(request.GetVolumeCapability())); err != nil {
		return nil, err
	}
	if request.GetPublishContext()[attachedKey] != n.name || !exists(n.attachment(n.name, id)) {
		return nil, status.Errorf(codes.FailedPrecondition, "it is not attached to %s", n.name)
	}
	return &csi.NodeStageVolumeResponse{}, bind(n.path("volumes", id, "data"), request.GetStagingTargetPath())
}

func (n *node) NodePublishVolume(_ context.Context, request *csi.NodePublishVolumeRequest) (*csi.NodePublishVolumeResponse, error) {
	staging, target := request.GetStagingTargetPath(), request.GetTargetPath()
	if !same(n.path("volumes", request.GetVolumeId(), "data"), staging) {
		return nil, status.Error(codes.FailedPrecondition, "it is not staged")
	}
	if err := os.Mkdir(target, 0o755); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	err := bind(staging, target)
	if err == nil && request.GetReadonly() {
		err = unix.Mount("", target, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY, "")
	}
	return &csi.NodePublishVolumeResponse{}, err
}

func (*node) NodeUnpublishVolume(_ context.Context, request *csi.NodeUnpublishVolumeRequest) (*csi.NodeUnpublishVolumeResponse, error) {
	err := unbind(request.GetTargetPath())
	if err == nil && exists(request.GetTargetPath()) {
		err = os.Remove(request.GetTargetPath())
	}
	return &csi.NodeUnpublishVolumeResponse{}, err
}

func (*node) NodeUnstageVolume(_ context.Context, request *csi.NodeUnstageVolumeRequest) (*csi.NodeUnstageVolumeResponse, error) {
	return &csi.NodeUnstageVolumeResponse{}, unbind(request.GetStagingTargetPath())
}

func same(a, b string) bool {
	first, errA := os.Stat(a)
	second, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(first, second)
}

// bind and unbind can be repeated, as every call must be.
func bind(source, target string) error {
	if same(source, target) {
		return nil
	}
	return unix.Mount(source, target, "", unix.MS_BIND, "")
}

func unbind(target string) error {
	if err := unix.Unmount(target, 0); !errors.Is(err, unix.EINVAL) && !errors.Is(err, unix.ENOENT) {
		return err
	}
	return nil
}
