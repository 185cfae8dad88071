package storage

import (
	"fmt"
	"net/url"

	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/command/internal/cli"
	"github.com/berth-scheduler/berth/internal/api"
)

func PluginCommand() *cobra.Command {
	return cli.NewGroup("plugin", "Inspect CSI plugins",
		newStorageStatusCommand("plugin", "ebs", api.SearchPlugins, listPlugins, showPlugin))
}

func listPlugins(s *cli.Session) error {
	return cli.ShowList(s, "plugins", url.Values{"type": {"csi"}}, "No plugins found", func(plugins []api.Plugin) {
		t := cli.Table{{"ID", "Provider", "Controllers Healthy", "Nodes Healthy"}}
		for _, p := range plugins {
			t.Add(p.ID, p.Provider, healthyOf(p.ControllersHealthy, p.ControllersExpected), healthyOf(p.NodesHealthy, p.NodesExpected))
		}
		s.Table(t)
	})
}

func showPlugin(s *cli.Session, prefix string) error {
	matches, err := cli.Fetch[[]api.Plugin](s, "plugins", cli.ByPrefix(prefix))
	if err != nil {
		return err
	}
	matches = cli.PreferExact(matches, func(p api.Plugin) bool { return p.ID == prefix })
	found, err := cli.Only(matches, "plugin", prefix, "berth plugin status", func(p api.Plugin) string { return p.ID })
	if err != nil {
		return err
	}
	p, err := cli.Fetch[api.Plugin](s, api.PluginPath(found.ID), nil)
	if err != nil {
		return err
	}
	if s.WantsData() {
		return s.PrintData(p)
	}
	var t cli.Table
	t.Add("ID", p.ID)
	t.Add("Version", p.Version)
	addHealth(&t, p.PluginHealth)
	s.Fields(t)
	if s.Is("short") {
		return nil
	}
	controllers := cli.Table{{"Node ID", "Health"}}
	for _, id := range cli.SortedKeys(p.Controllers) {
		controllers.Add(s.ID(id), p.Controllers[id].HealthDescription)
	}
	s.Section("Controllers", controllers)
	s.Section("Nodes", nodeServiceTable("Node ID", p.Nodes, s.ID))
	s.Section("Allocations", s.AllocTable(p.Allocations))
	return nil
}

func nodeServiceTable(keyColumn string, services map[string]*api.PluginInstance, showKey func(string) string) cli.Table {
	t := cli.Table{{keyColumn, "Known As", "Volumes", "Topology", "Health"}}
	for _, key := range cli.SortedKeys(services) {
		info := services[key].NodeInfo
		volumes := fmt.Sprint(info.VolumesUsed)
		if info.MaxVolumes > 0 {
			volumes += fmt.Sprint("/", info.MaxVolumes)
		}
		t.Add(showKey(key), info.ID, volumes, segmentsText(info.AccessibleTopology), services[key].HealthDescription)
	}
	return t
}

// ShowNodeStorage adds to a node's status.
func ShowNodeStorage(s *cli.Session, node *api.Node) {
	volumes := cli.Table{{"Name", "Path", "Read Only"}}
	for _, name := range cli.SortedKeys(node.HostVolumes) {
		volumes.Add(name, node.HostVolumes[name].Path, node.HostVolumes[name].ReadOnly)
	}
	s.Section("Host Volumes", volumes)
	s.Section("CSI Plugins", nodeServiceTable("Plugin", node.CSINodePlugins, func(id string) string { return id }))
}
