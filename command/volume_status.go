package command

import (
	"cmp"
	"fmt"
	"net/url"
	"strings"

	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/internal/api"
)

// newStorageStatusCommand makes a command that lists things, or shows the one that is named.
func newStorageStatusCommand(noun, example, search string, list func(*session) error, show func(*session, string) error) *cobra.Command {
	cmd := &cobra.Command{
		Use:               "status [" + strings.ToUpper(noun) + "]",
		Aliases:           []string{"list"},
		Short:             "List the CSI " + noun + "s, or show one",
		Example:           fmt.Sprintf("berth %s status\nberth %[1]s status %s", noun, example),
		Args:              takes(0, 1),
		ValidArgsFunction: completes(search),
	}
	cmd.Flags().Bool("short", false, "Leave out the tables")
	addCSITypeFlag(cmd)
	addPageFlags(cmd)
	addVerboseFlag(cmd)
	addFormatFlags(cmd)
	return connected(cmd, func(s *session, args []string) error {
		if err := s.checkCSIType(); err != nil {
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

func listVolumes(s *session) error {
	return showList(s, "volumes", url.Values{"type": {"csi"}}, "No volumes found", func(volumes []api.Volume) {
		t := table{{"ID", "Namespace", "Plugin", "Zones", "Schedulable", "Readers", "Writers"}}
		for _, v := range volumes {
			t.add(v.ID, v.Namespace, v.PluginID, strings.Join(v.Zones, ","), v.Schedulable, v.CurrentReaders, v.CurrentWriters)
		}
		s.table(t)
	})
}

func showVolume(s *session, prefix string) error {
	found, err := s.findVolume(prefix)
	if err != nil {
		return err
	}
	v, err := fetch[api.Volume](s, api.VolumePath(found.ID), nil)
	if err != nil {
		return err
	}
	if s.wantsData() {
		return s.printData(v)
	}
	var t table
	t.add("ID", v.ID)
	t.add("Name", v.Name)
	t.add("Namespace", v.Namespace)
	t.add("External ID", v.ExternalID)
	t.add("Plugin", v.PluginID)
	t.add("Zones", cmp.Or(strings.Join(v.Zones, ", "), "any"))
	if v.Capacity > 0 {
		t.add("Capacity", mebibytes(v.Capacity>>20))
	}
	t.add("Schedulable", v.Schedulable)
	if v.Deleting {
		t.add("Deleting", true)
	}
	addHealth(&t, v.PluginHealth)
	s.fields(t)
	if !s.is("short") {
		s.showVolumeTables(&v)
	}
	return nil
}

func (s *session) showVolumeTables(v *api.Volume) {
	capabilities, topologies := table{{"Access Mode", "Attachment Mode"}}, table{{"Segments"}}
	for _, c := range v.RequestedCapabilities {
		capabilities.add(c.AccessMode, c.AttachmentMode)
	}
	for _, topology := range v.Topologies {
		topologies.add(segmentsText(&topology))
	}
	s.section("Capabilities", capabilities)
	s.section("Topologies", topologies)

	claims, stranded := table{{"Alloc ID", "Node ID", "Node", "Access", "State", "Problem"}}, ""
	for _, c := range v.Claims {
		claims.add(s.id(c.AllocID), s.id(c.NodeID), c.NodeName, accessOf(c), c.State, c.Problem)
		if c.State == "stranded" {
			stranded = c.NodeID
		}
	}
	s.section("Claims", claims)
	s.section("Allocations", s.allocTable(v.Allocations))
	if stranded != "" {
		s.linef("")
		s.linef("A node that is down holds the volume. Once its machine is off, free it with: %s %s", s.hint("volume detach", v.ID), shortID(stranded))
	}
}

func accessOf(claim api.VolumeClaim) string {
	if claim.ReadOnly {
		return "read"
	}
	return "write"
}

func volumeClaimTable(alloc *api.Allocation) table {
	t := table{{"Volume", "Access", "State", "Problem"}}
	for _, c := range alloc.VolumeClaims {
		t.add(c.VolumeID, accessOf(c), c.State, c.Problem)
	}
	return t
}

func addHealth(t *table, health api.PluginHealth) {
	t.add("Provider", health.Provider)
	t.add("Controllers Healthy", healthyOf(health.ControllersHealthy, health.ControllersExpected))
	t.add("Nodes Healthy", healthyOf(health.NodesHealthy, health.NodesExpected))
}

func healthyOf(healthy, expected int) string { return fmt.Sprintf("%d/%d", healthy, expected) }

func segmentsText(topology *api.Topology) string {
	if topology == nil {
		return ""
	}
	var pairs []string
	for _, key := range sortedKeys(topology.Segments) {
		pairs = append(pairs, key+"="+topology.Segments[key])
	}
	return strings.Join(pairs, ", ")
}
