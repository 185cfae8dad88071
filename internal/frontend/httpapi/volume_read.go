package httpapi

import (
	"cmp"
	"slices"

	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/resource/csi"
	"github.com/berth-scheduler/berth/internal/resource/ledger"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func (h *handler) listVolumes(r *request) error {
	kind := r.query.Get("type")
	plugin := r.query.Get("plugin_id")
	nodeID := r.query.Get("node_id")
	if kind != "" && kind != "csi" && kind != "host" {
		r.refuseParam("type", "csi or host")
	}
	snapshot, err := h.read(r, state.VolumesTopic)
	if err != nil {
		return err
	}
	view, visible := h.volumeView(snapshot), r.inNamespace()
	onNode := func(alloc *structs.Allocation) bool { return alloc.NodeID == nodeID }
	return listing[*structs.CSIVolume]{
		order:    byNamespace,
		position: func(v *structs.CSIVolume) position { return position{Namespace: v.Namespace, ID: v.ID} },
		keep: func(v *structs.CSIVolume) bool {
			// Nomad lists its dynamic host volumes as type host. Berth has none.
			return kind != "host" && visible(v.Namespace) && cmp.Or(plugin, v.PluginID) == v.PluginID &&
				(nodeID == "" || slices.ContainsFunc(snapshot.VolumeHolders(v.Namespace, v.ID), onNode))
		},
	}.reply(r, seeking(snapshot.VolumesByName(r.scope(), r.query.Get("prefix"))), func(v *structs.CSIVolume) any { return view.stub(v) })
}

func (h *handler) readVolume(r *request) error {
	return h.replyShown(r, state.VolumesTopic, func(snapshot *state.Snapshot) (any, error) {
		volume := snapshot.Volume(r.namespace(), r.id)
		if volume == nil {
			return nil, state.NoVolume(state.VolumeKey{Namespace: r.namespace(), ID: r.id})
		}
		return h.volumeView(snapshot).whole(volume), nil
	})
}

type volumeView struct {
	snapshot *state.Snapshot
	plugins  map[string]*api.Plugin
}

func (h *handler) volumeView(snapshot *state.Snapshot) *volumeView {
	return &volumeView{snapshot, h.pluginStubs(snapshot)}
}

func (view *volumeView) plugin(id string) *api.Plugin {
	if plugin := view.plugins[id]; plugin != nil {
		return plugin
	}
	return &api.Plugin{ID: id}
}

// claims calls visit for each claim on a volume.
func (view *volumeView) claims(v *structs.CSIVolume, visit func(*structs.Allocation, structs.AllocatedVolume)) {
	for _, alloc := range view.snapshot.VolumeHolders(v.Namespace, v.ID) {
		for _, claim := range alloc.Volumes {
			if claim.ID == v.ID {
				visit(alloc, claim)
			}
		}
	}
}

func (view *volumeView) stub(v *structs.CSIVolume) *api.Volume {
	plugin := view.plugin(v.PluginID)
	shown := &api.Volume{
		VolumeSpec: api.VolumeSpec{
			ID: v.ID, Namespace: v.Namespace, Name: v.Name, ExternalID: v.ExternalID, PluginID: v.PluginID, Zones: v.Zones,
			RequestedCapabilities: v.Capabilities, RequestedCapacityMin: v.CapacityMin, RequestedCapacityMax: v.CapacityMax,
		},
		VolumeState: api.VolumeState{
			Topologies: api.Topologies(v.AccessibleTopologies), Capacity: v.Capacity, Deleting: v.Deleting,
			PluginHealth: plugin.PluginHealth, ProviderVersion: plugin.Version,
			Schedulable: !v.Deleting && plugin.NodesHealthy > 0 && (!v.ControllerRequired || plugin.ControllersHealthy > 0),
			CreateIndex: v.CreateIndex, ModifyIndex: v.ModifyIndex, CreateTime: v.CreateTime, ModifyTime: v.ModifyTime,
		},
	}
	shown.ControllerRequired = v.ControllerRequired
	if len(shown.Topologies) == 0 {
		shown.Topologies = api.Topologies(v.RequiredTopologies)
	}
	view.claims(v, func(alloc *structs.Allocation, claim structs.AllocatedVolume) {
		shown.AccessMode = claim.AccessMode
		shown.AttachmentMode = alloc.Group().Volumes[claim.Name].AttachmentMode
		if claim.ReadOnly {
			shown.CurrentReaders++
		} else {
			shown.CurrentWriters++
		}
	})
	return shown
}

func (view *volumeView) whole(v *structs.CSIVolume) *api.Volume {
	shown, allocs := view.stub(v), newAllocView(view.snapshot)
	shown.CloneID = v.CloneID
	shown.SnapshotID = v.SnapshotID
	shown.Parameters = v.Parameters
	shown.Context = v.Context
	if len(v.RequiredTopologies)+len(v.PreferredTopologies) > 0 {
		shown.RequestedTopologies = &api.TopologyRequest{
			Required: api.Topologies(v.RequiredTopologies), Preferred: api.Topologies(v.PreferredTopologies),
		}
	}
	if options := v.MountOptions; options != nil {
		shown.MountOptions = (&structs.CSIMountOptions{FSType: options.FSType})
		if len(options.MountFlags) > 0 {
			shown.MountOptions.MountFlags = []string{csi.Redacted}
		}
	}
	shown.ReadAllocs = map[string]*struct{}{}
	shown.WriteAllocs = map[string]*struct{}{}
	view.claims(v, func(alloc *structs.Allocation, claim structs.AllocatedVolume) {
		if claim.ReadOnly {
			shown.ReadAllocs[alloc.ID] = nil
		} else {
			shown.WriteAllocs[alloc.ID] = nil
		}
		shown.Allocations = append(shown.Allocations, allocs.stub(alloc, false, false))
		shown.Claims = append(shown.Claims, allocs.volumeClaim(alloc, claim))
	})
	return shown
}

func (v *allocView) volumeClaims(alloc *structs.Allocation) (claims []api.VolumeClaim) {
	for _, claim := range alloc.Volumes {
		claims = append(claims, v.volumeClaim(alloc, claim))
	}
	return claims
}

func (v *allocView) volumeClaim(alloc *structs.Allocation, claim structs.AllocatedVolume) api.VolumeClaim {
	return api.VolumeClaim{
		VolumeID: claim.ID, AllocID: alloc.ID, NodeID: alloc.NodeID, NodeName: v.nodeName(alloc.NodeID), ReadOnly: claim.ReadOnly,
		State: claimState(v.snapshot.Node(alloc.NodeID), alloc, claim.Stage), Problem: claim.Problem, Code: claim.Code,
	}
}

func claimState(node *structs.Node, alloc *structs.Allocation, stage structs.AttachStage) string {
	switch {
	case !ledger.Holds(alloc, stage):
		return "detached"
	case alloc.Vacated:
		return "detaching"
	case node == nil || node.Status == structs.NodeStatusDown:
		return "stranded"
	case alloc.Blocked():
		return "waiting"
	case stage == structs.AttachWanted:
		return "attaching"
	}
	return "attached"
}

func searchVolumes(v view, prefix string) ([]string, bool) {
	return firstMatches(v.snapshot.Volumes(v.r.namespace(), prefix), func(volume *structs.CSIVolume) (string, bool) {
		return volume.ID, v.r.grants.InNamespace(volume.Namespace, volumeList.inNamespace...)
	})
}
