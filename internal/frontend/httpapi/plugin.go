package httpapi

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/auth/acl"
	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/resource/csi"
	"github.com/berth-scheduler/berth/internal/resource/ledger"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func (h *handler) listPlugins(r *request) error {
	if kind := r.query.Get("type"); kind != "" && kind != "csi" {
		r.refuseParam("type", "csi")
	}
	snapshot, err := h.read(r, state.NodesTopic)
	if err != nil {
		return err
	}
	return listing[*api.Plugin]{
		position: func(p *api.Plugin) position { return position{ID: p.ID} },
	}.reply(r, scanning(maps.Values(h.pluginStubs(snapshot))), asStored[*api.Plugin])
}

// pluginStubs returns every plugin, by ID.
func (h *handler) pluginStubs(snapshot *state.Snapshot) map[string]*api.Plugin {
	return h.shared.plugins.get(snapshot.IndexOf(state.NodesTopic), struct{}{}, func() map[string]*api.Plugin {
		stubs := map[string]*api.Plugin{}
		for id, plugin := range csi.Plugins(snapshot.Nodes("")) {
			stubs[id] = pluginStub(plugin)
		}
		return stubs
	})
}

func (h *handler) readPlugin(r *request) error {
	snapshot, err := h.read(r, state.NodesTopic)
	if err != nil {
		return err
	}
	plugin := csi.FindPlugin(snapshot.Nodes(""), r.id)
	instances := slices.Concat(plugin.Controllers, plugin.Nodes)
	if len(instances) == 0 {
		return noPlugin(r.id)
	}
	shown := pluginStub(plugin)
	shown.Controllers = map[string]*api.PluginInstance{}
	shown.Nodes = map[string]*api.PluginInstance{}
	for _, instance := range plugin.Controllers {
		shown.Controllers[instance.Node.ID] = showController(plugin.ID, instance)
	}
	for _, instance := range plugin.Nodes {
		shown.Nodes[instance.Node.ID] = showNodeService(snapshot, plugin.ID, instance)
	}
	allocs, listed := newAllocView(snapshot), map[string]bool{}
	for _, instance := range instances {
		alloc := snapshot.Alloc(instance.AllocID)
		if alloc != nil && !listed[alloc.ID] && r.grants.InNamespace(alloc.Namespace, acl.ReadJob) {
			listed[alloc.ID] = true
			shown.Allocations = append(shown.Allocations, allocs.stub(alloc, false, false))
		}
	}
	return r.reply(shown)
}

func noPlugin(id string) error {
	return errkind.New(errkind.NotFound, "plugin %q not found: see `berth plugin status`", id)
}

func (h *handler) listExternalVolumes(r *request) error {
	id := r.query.Get("plugin_id")
	page := csi.Page{Token: r.query.Get("next_token"), Size: int32(r.uintParam("per_page", 31))}
	snapshot, err := h.current(r)
	switch {
	case err != nil:
		return err
	case !pluginRead.admits(r):
		return pluginRead.check(r)
	case h.pluginStubs(snapshot)[id] == nil:
		return noPlugin(id)
	}
	if err := r.enterGate(h.Gates.Waits); err != nil {
		return err
	}
	listing, err := h.Server.ListPluginVolumes(r.Context(), id, page)
	if err != nil {
		return err
	}
	h.setReadHeaders(r, snapshot.Index())
	return r.reply(listing)
}

func pluginStub(p *csi.Plugin) *api.Plugin {
	shown := &api.Plugin{ID: p.ID, Version: p.Version, PluginHealth: api.PluginHealth{
		Provider: p.Provider, ControllerRequired: p.HasController(),
		ControllersHealthy: len(csi.Healthy(p.Controllers)), ControllersExpected: len(p.Controllers),
		NodesHealthy: len(csi.Healthy(p.Nodes)), NodesExpected: len(p.Nodes),
	}}
	for _, instance := range slices.Concat(p.Controllers, p.Nodes) {
		shown.CreateIndex = min(cmp.Or(shown.CreateIndex, instance.Node.CreateIndex), instance.Node.CreateIndex)
		shown.ModifyIndex = max(shown.ModifyIndex, instance.Node.ModifyIndex)
	}
	return shown
}

func showInstance(plugin string, i csi.Instance) *api.PluginInstance {
	return &api.PluginInstance{
		PluginID: plugin, AllocID: i.AllocID, Healthy: i.Problem == "", HealthDescription: cmp.Or(i.Problem, "healthy"),
	}
}

func showController(plugin string, i csi.Instance) *api.PluginInstance {
	shown := showInstance(plugin, i)
	shown.ControllerInfo = &api.ControllerInfo{}
	shown.SetCapabilities(i.Capabilities)
	return shown
}

func showNodeService(snapshot *state.Snapshot, plugin string, i csi.Instance) *api.PluginInstance {
	shown := showInstance(plugin, i)
	service := i.Node.CSINode(plugin)
	shown.NodeInfo = &api.PluginNodeInfo{
		ID: service.NodeID, MaxVolumes: service.MaxVolumes, VolumesUsed: snapshot.Account(i.Node.ID).Used(ledger.CeilingRow(plugin)),
	}
	shown.SetCapabilities(i.Capabilities)
	if len(service.Topology) > 0 {
		shown.NodeInfo.AccessibleTopology = &api.Topology{Segments: service.Topology}
	}
	return shown
}

// showNodePlugins returns the services on one node, by plugin.
func showNodePlugins(snapshot *state.Snapshot, node *structs.Node) (controllers, nodes map[string]*api.PluginInstance) {
	controllers = map[string]*api.PluginInstance{}
	nodes = map[string]*api.PluginInstance{}
	for id, plugin := range csi.Plugins(slices.Values([]*structs.Node{node})) {
		for _, instance := range plugin.Controllers {
			controllers[id] = showController(id, instance)
		}
		for _, instance := range plugin.Nodes {
			nodes[id] = showNodeService(snapshot, id, instance)
		}
	}
	return controllers, nodes
}

func searchPlugins(v view, prefix string) ([]string, bool) {
	ids := slices.Sorted(maps.Keys(v.h.pluginStubs(v.snapshot)))
	return firstMatches(slices.Values(ids), func(id string) (string, bool) { return id, strings.HasPrefix(id, prefix) })
}
