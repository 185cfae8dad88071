package planner

import (
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// setAttachments takes the settings devices=N, aws=ENIS:SLOTS, unmanaged, csi=LIMIT and volume=NAME.
func setAttachments(t *testing.T, node *structs.Node, key, value string) bool {
	switch key {
	case "devices", "aws":
		node.ENI = &structs.NodeENI{Way: structs.ENIDevice, Limit: int64(number(t, value)), Managed: true}
		if key == "aws" {
			node.ENI.Way = structs.ENIDedicated
			node.Cloud = &structs.CloudInstance{InstanceID: "i-" + node.Name, VPC: "vpc"}
		}
		node.NodeResources.Networks = append(node.NodeResources.Networks,
			structs.NodeNetwork{Mode: structs.NetworkModeENI, TakesAddresses: true, NeedsAddresses: true})
	case "unmanaged":
		node.ENI.Managed = false
	case "slots":
		node.AttachmentSlots = new(int64(number(t, value)))
	case "csi":
		node.CSIPlugins = []structs.NodeCSIPlugin{{
			ID: "disks", Controller: &structs.CSIControllerService{},
			Node: &structs.CSINodeService{NodeID: node.Name, MaxVolumes: int64(number(t, value))},
		}}
	case "host-volume":
		node.HostVolumes = map[string]structs.HostVolume{value: {Path: "/srv"}}
	default:
		return false
	}
	return true
}

// provide takes one step of the leader's with an allocation's attachments, if one is due.
func (w *world) provide(alloc *structs.Allocation) bool {
	next := func(stage structs.AttachStage) (structs.AttachStage, bool) {
		if alloc.Vacated {
			return structs.AttachUndone, stage.Outstanding() && !w.slowProvider
		}
		return structs.AttachDone, stage == structs.AttachWanted && !alloc.Blocked()
	}
	for _, claim := range alloc.Volumes {
		if stage, due := next(claim.Stage); due {
			claim.Stage = stage
			must.NoError(w.t, w.apply(&state.UpdateVolumeClaim{Time: w.now.UnixNano(), AllocID: alloc.ID, Volume: claim}).Err)
			return true
		}
	}
	if alloc.ENI == nil {
		return false
	}
	stage, due := next(alloc.ENI.Stage)
	if due {
		must.NoError(w.t, w.apply(&state.UpdateENI{Time: w.now.UnixNano(), AllocID: alloc.ID, ENI: structs.AllocatedENI{Stage: stage}}).Err)
	}
	return due
}

func volumeOf(id string, zones ...string) *structs.CSIVolume {
	return &structs.CSIVolume{ID: id, Namespace: structs.DefaultNamespace, PluginID: "disks", ControllerRequired: true, Zones: zones}
}

// addVolume takes SOURCE[,MODE], where SOURCE may end in [] for per_alloc, and MODE is an access mode or host.
func addVolume(group *structs.TaskGroup, source, mode string) {
	request := &structs.VolumeRequest{Name: source, Type: "csi", AccessMode: "single-node-writer", AttachmentMode: "file-system"}
	request.Source, request.PerAlloc = strings.CutSuffix(source, "[]")
	if mode == "host" {
		request.Type = mode
	} else if mode != "" {
		request.AccessMode = mode
	}
	if group.Volumes == nil {
		group.Volumes = map[string]*structs.VolumeRequest{}
	}
	group.Volumes[source] = request
}
