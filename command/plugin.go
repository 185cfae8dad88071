package command

import (
	"fmt"
	"net/url"

	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/internal/api"
)

func newPluginCommand() *cobra.Command {
	return newGroup("plugin", "Inspect CSI plugins", newStorageStatusCommand("plugin", "ebs", api.SearchPlugins, listPlugins, showPlugin))
}

func listPlugins(s *session) error {
	return showList(s, "plugins", url.Values{"type": {"csi"}}, "No plugins found", func(plugins []api.Plugin) {
		t := table{{"ID", "Provider", "Controllers Healthy", "Nodes Healthy"}}
		for _, p := range plugins {
			t.add(p.ID, p.Provider, healthyOf(p.ControllersHealthy, p.ControllersExpected), healthyOf(p.NodesHealthy, p.NodesExpected))
		}
		s.table(t)
	})
}

func showPlugin(s *session, prefix string) error {
	matches, err := fetch[[]api.Plugin](s, "plugins", byPrefix(prefix))
	if err != nil {
		return err
	}
	matches = preferExact(matches, func(p api.Plugin) bool { return p.ID == prefix })
	found, err := only(matches, "plugin", prefix, "berth plugin status", func(p api.Plugin) string { return p.ID })
	if err != nil {
		return err
	}
	p, err := fetch[api.Plugin](s, api.PluginPath(found.ID), nil)
	if err != nil {
		return err
	}
	if s.wantsData() {
		return s.printData(p)
	}
	var t table
	t.add("ID", p.ID)
	t.add("Version", p.Version)
	addHealth(&t, p.PluginHealth)
	s.fields(t)
	if s.is("short") {
		return nil
	}
	controllers := table{{"Node ID", "Health"}}
	for _, id := range sortedKeys(p.Controllers) {
		controllers.add(s.id(id), p.Controllers[id].HealthDescription)
	}
	s.section("Controllers", controllers)
	s.section("Nodes", nodeServiceTable("Node ID", p.Nodes, s.id))
	s.section("Allocations", s.allocTable(p.Allocations))
	return nil
}

func nodeServiceTable(keyColumn string, services map[string]*api.PluginInstance, showKey func(string) string) table {
	t := table{{keyColumn, "Known As", "Volumes", "Topology", "Health"}}
	for _, key := range sortedKeys(services) {
		info := services[key].NodeInfo
		volumes := fmt.Sprint(info.VolumesUsed)
		if info.MaxVolumes > 0 {
			volumes += fmt.Sprint("/", info.MaxVolumes)
		}
		t.add(showKey(key), info.ID, volumes, segmentsText(info.AccessibleTopology), services[key].HealthDescription)
	}
	return t
}

// showNodeStorage adds to a node's status.
func (s *session) showNodeStorage(node *api.Node) {
	volumes := table{{"Name", "Path", "Read Only"}}
	for _, name := range sortedKeys(node.HostVolumes) {
		volumes.add(name, node.HostVolumes[name].Path, node.HostVolumes[name].ReadOnly)
	}
	s.section("Host Volumes", volumes)
	s.section("CSI Plugins", nodeServiceTable("Plugin", node.CSINodePlugins, func(id string) string { return id }))
}
