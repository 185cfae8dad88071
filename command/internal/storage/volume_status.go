package storage

import (
	"cmp"
	"fmt"
	"net/url"
	"strings"

	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/command/internal/cli"
	"github.com/berth-scheduler/berth/internal/api"
)

// newStorageStatusCommand makes a command that lists things, or shows the one that is named.
func newStorageStatusCommand(noun, example, search string, list func(*cli.Session) error,
	show func(*cli.Session, string) error) *cobra.Command {
	cmd := &cobra.Command{
		Use:               "status [" + strings.ToUpper(noun) + "]",
		Aliases:           []string{"list"},
		Short:             "List the CSI " + noun + "s, or show one",
		Example:           fmt.Sprintf("berth %s status\nberth %[1]s status %s", noun, example),
		Args:              cli.Takes(0, 1),
		ValidArgsFunction: cli.Completes(search),
	}
	cmd.Flags().Bool("short", false, "Leave out the tables")
	addCSITypeFlag(cmd)
	cli.AddPageFlags(cmd)
	cli.AddVerboseFlag(cmd)
	cli.AddFormatFlags(cmd)
	return cli.Connected(cmd, func(s *cli.Session, args []string) error {
		if err := checkCSIType(s); err != nil {
			return err
		}
		if len(args) == 0 {
			return list(s)
		}
		return show(s, args[0])
	})
}

func newVolumeStatusCommand() *cobra.Command {
	return newStorageStatusCommand("volume", "database", api.SearchVolumes, listVolumes, showVolume)
}

func listVolumes(s *cli.Session) error {
	return cli.ShowList(s, "volumes", url.Values{"type": {"csi"}}, "No volumes found", func(volumes []api.Volume) {
		t := cli.Table{{"ID", "Namespace", "Plugin", "Zones", "Schedulable", "Readers", "Writers"}}
		for _, v := range volumes {
			t.Add(v.ID, v.Namespace, v.PluginID, strings.Join(v.Zones, ","), v.Schedulable, v.CurrentReaders, v.CurrentWriters)
		}
		s.Table(t)
	})
}

func showVolume(s *cli.Session, prefix string) error {
	found, err := findVolume(s, prefix)
	if err != nil {
		return err
	}
	v, err := cli.Fetch[api.Volume](s, api.VolumePath(found.ID), nil)
	if err != nil {
		return err
	}
	if s.WantsData() {
		return s.PrintData(v)
	}
	var t cli.Table
	t.Add("ID", v.ID)
	t.Add("Name", v.Name)
	t.Add("Namespace", v.Namespace)
	t.Add("External ID", v.ExternalID)
	t.Add("Plugin", v.PluginID)
	t.Add("Zones", cmp.Or(strings.Join(v.Zones, ", "), "any"))
	if v.Capacity > 0 {
		t.Add("Capacity", cli.Mebibytes(v.Capacity>>20))
	}
	t.Add("Schedulable", v.Schedulable)
	if v.Deleting {
		t.Add("Deleting", true)
	}
	addHealth(&t, v.PluginHealth)
	s.Fields(t)
	if !s.Is("short") {
		showVolumeTables(s, &v)
	}
	return nil
}

func showVolumeTables(s *cli.Session, v *api.Volume) {
	capabilities, topologies := cli.Table{{"Access Mode", "Attachment Mode"}}, cli.Table{{"Segments"}}
	for _, c := range v.RequestedCapabilities {
		capabilities.Add(c.AccessMode, c.AttachmentMode)
	}
	for _, topology := range v.Topologies {
		topologies.Add(segmentsText(&topology))
	}
	s.Section("Capabilities", capabilities)
	s.Section("Topologies", topologies)

	claims, stranded := cli.Table{{"Alloc ID", "Node ID", "Node", "Access", "State", "Problem"}}, ""
	for _, c := range v.Claims {
		claims.Add(s.ID(c.AllocID), s.ID(c.NodeID), c.NodeName, accessOf(c), c.State, c.Problem)
		if c.State == "stranded" {
			stranded = c.NodeID
		}
	}
	s.Section("Claims", claims)
	s.Section("Allocations", s.AllocTable(v.Allocations))
	if stranded != "" {
		s.Linef("")
		s.Linef("A node that is down holds the volume. Once its machine is off, free it with: %s %s",
			s.Hint("volume detach", v.ID), cli.ShortID(stranded))
	}
}

func accessOf(claim api.VolumeClaim) string {
	if claim.ReadOnly {
		return "read"
	}
	return "write"
}

func VolumeClaimTable(alloc *api.Allocation) cli.Table {
	t := cli.Table{{"Volume", "Access", "State", "Problem"}}
	for _, c := range alloc.VolumeClaims {
		t.Add(c.VolumeID, accessOf(c), c.State, c.Problem)
	}
	return t
}

func addHealth(t *cli.Table, health api.PluginHealth) {
	t.Add("Provider", health.Provider)
	t.Add("Controllers Healthy", healthyOf(health.ControllersHealthy, health.ControllersExpected))
	t.Add("Nodes Healthy", healthyOf(health.NodesHealthy, health.NodesExpected))
}

func healthyOf(healthy, expected int) string { return fmt.Sprintf("%d/%d", healthy, expected) }

func segmentsText(topology *api.Topology) string {
	if topology == nil {
		return ""
	}
	var pairs []string
	for _, key := range cli.SortedKeys(topology.Segments) {
		pairs = append(pairs, key+"="+topology.Segments[key])
	}
	return strings.Join(pairs, ", ")
}
