package command

import (
	"cmp"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/internal/api"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func newNodeStatusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status [NODE]",
		Short: "List the nodes, or show one with its networks and allocations",
		Long:  "List the nodes, or show one with its networks and allocations.\nNODE is an ID, the start of one, or a name.",
		Example: `berth node status
			berth node status -self`,
		Args:              takes(0, 1),
		ValidArgsFunction: completes(api.SearchNodes),
	}
	flags := cmd.Flags()
	flags.Bool("self", false, "Show the agent's own node")
	flags.Bool("short", false, "Show only the node's own fields")
	flags.Bool("allocs", false, "Add the number of running allocations to the list")
	flags.Bool("os", false, "Add the operating system to the list")
	flags.Bool("quiet", false, "List only IDs")
	addPageFlags(cmd)
	addVerboseFlag(cmd)
	addFormatFlags(cmd)
	return connected(cmd, func(s *session, args []string) error {
		if len(args) == 0 && !s.is("self") {
			return listNodes(s)
		}
		return showNode(s, args)
	})
}

func listNodes(s *session) error {
	query := url.Values{"os": flagValue(s.is("os")), "resources": flagValue(!s.wantsData() && !s.is("quiet"))}
	if s.is("quiet") {
		return showList(s, "nodes", query, "", func(nodes []*api.NodeStub) {
			for _, node := range nodes {
				s.linef("%s", node.ID)
			}
		})
	}
	running, err := s.runningByNode()
	if err != nil {
		return err
	}
	return showList(s, "nodes", query, "No nodes registered", func(nodes []*api.NodeStub) {
		t := table{{"ID", "Node Pool", "DC", "Name", "Class", "Drain", "Eligibility", "Status"}}
		for _, n := range nodes {
			t.add(s.id(n.ID), n.NodePool, n.Datacenter, n.Name, n.NodeClass, n.Drain, n.SchedulingEligibility, n.Status)
		}
		column := func(wanted bool, name string, value func(*api.NodeStub) string) {
			if wanted {
				t[0] = append(t[0], name)
				for i, node := range nodes {
					t[i+1] = append(t[i+1], value(node))
				}
			}
		}
		column(s.verbose, "Address", func(n *api.NodeStub) string { return n.Address })
		column(s.is("os"), "OS", func(n *api.NodeStub) string { return n.Attributes["os.name"] })
		column(s.is("allocs"), "Running Allocs", func(n *api.NodeStub) string { return strconv.Itoa(running[n.ID]) })
		column(slices.ContainsFunc(nodes, func(n *api.NodeStub) bool { return len(n.CIDRs) > 0 || n.CIDRNotAvailable }), "CIDRs",
			func(n *api.NodeStub) string { return cidrBrief(n.CIDRs, n.CIDRNotAvailable) })
		column(true, "Networks", networkBrief)
		s.table(t)
	})
}

func (s *session) runningByNode() (map[string]int, error) {
	if !s.is("allocs") {
		return nil, nil
	}
	allocs, err := fetch[[]*api.AllocationStub](s, "allocations",
		url.Values{"namespace": {api.AllNamespaces}, "task_states": {"false"}, "filter": {`ClientStatus == "running"`}})
	running := map[string]int{}
	for _, alloc := range allocs {
		running[alloc.NodeID]++
	}
	return running, err
}

// networkBrief returns a node's networks in one cell, such as "host, cni/db 5/5".
func networkBrief(node *api.NodeStub) string {
	var modes []string
	for _, network := range node.NodeResources.Networks {
		brief := network.Mode
		if !network.Ready {
			brief += " (not ready)"
		} else if network.AddressCapacity != nil && len(network.Pools) == 0 && !network.SharedLink {
			brief += " " + addressUse(network)
		}
		if !slices.Contains(modes, brief) {
			modes = append(modes, brief)
		}
	}
	return strings.Join(modes, ", ")
}

func addressUse(network api.NodeNetwork) string {
	switch {
	case len(network.Pools) > 0:
		return fmt.Sprintf("%d from pool %s", network.AddressesUsed, strings.Join(network.Pools, ", "))
	case network.SharedLink && len(network.Ranges) > 0:
		return fmt.Sprintf("%d from shared %s", network.AddressesUsed, strings.Join(network.Ranges, " and "))
	case network.AddressCapacity != nil:
		return fmt.Sprintf("%d/%s", network.AddressesUsed, addressCount(*network.AddressCapacity))
	case network.Mode == structs.NetworkModeHost:
		return "-"
	}
	return fmt.Sprintf("%d/unknown", network.AddressesUsed)
}

func showNode(s *session, args []string) error {
	node, err := s.findNode(args)
	if err != nil {
		return err
	}
	if s.wantsData() {
		return s.printData(node)
	}
	s.fields(nodeFields(node))
	if s.is("short") {
		return nil
	}
	allocs, err := fetch[[]*api.Allocation](s, "node/"+node.ID+"/allocations", url.Values{"reverse": {"true"}})
	if err != nil {
		return err
	}
	s.explainNode(node, allocs)
	s.warnOfConflicts(node.AddressConflicts)
	s.showDrainHolds(node)
	s.section("Networks", networkTable(node))
	faults := table{{"File", "Problem"}}
	for _, fault := range node.NetworkFaults {
		faults.add(fault.File, fault.Problem)
	}
	s.section("Broken CNI Files", faults)
	s.showNodeStorage(node)
	s.section("Allocated Resources", usageTable(node, allocs))
	events := table{{"Time", "Subsystem", "Message"}}
	for _, event := range slices.Backward(node.Events) {
		events.add(timestamp(event.Timestamp), event.Subsystem, event.Message)
	}
	s.section("Node Events", events)
	held := table{{"ID", "Name", "Version", "Desired", "Status", "Created", "Modified"}}
	for _, a := range allocs {
		held.add(s.id(a.ID), a.Name, a.Job.Version, a.DesiredStatus, a.ClientStatus, s.when(a.CreateTime), s.when(a.ModifyTime))
	}
	s.section("Allocations", held)
	if s.verbose {
		s.mapSection("Attributes", node.Attributes)
		s.mapSection("Meta", node.Meta)
	}
	return nil
}

func nodeFields(node *api.Node) (t table) {
	var drivers []string
	for _, name := range sortedKeys(node.Drivers) {
		if driver := node.Drivers[name]; driver.Healthy {
			drivers = append(drivers, name)
		} else {
			drivers = append(drivers, fmt.Sprintf("%s (not ready: %s)", name, driver.HealthDescription))
		}
	}
	t.add("ID", node.ID)
	t.add("Name", node.Name)
	t.add("Node Pool", node.NodePool)
	t.add("Class", node.NodeClass)
	t.add("DC", node.Datacenter)
	t.add("Zone", node.Zone)
	t.add("Drain", describeDrain(node.DrainStrategy))
	t.add("Eligibility", node.SchedulingEligibility)
	t.add("Status", node.Status)
	if node.StatusDescription != "" {
		t.add("Status Description", node.StatusDescription)
	}
	if cidrs := cidrBrief(node.CIDRs, node.CIDRNotAvailable); cidrs != "" {
		t.add("CIDRs", cidrs)
	}
	addAttachmentFields(&t, node)
	t.add("Drivers", strings.Join(drivers, ", "))
	return t
}

func cidrBrief(cidrs []netip.Prefix, notAvailable bool) string {
	if notAvailable {
		return string(structs.ReasonCIDRNotAvailable)
	}
	return joinAll(cidrs)
}

func joinAll[T fmt.Stringer](values []T) string {
	texts := make([]string, len(values))
	for i, value := range values {
		texts[i] = value.String()
	}
	return strings.Join(texts, ", ")
}

// explainNode says what keeps a node from taking work, or from being forgotten.
func (s *session) explainNode(node *api.Node, allocs []*api.Allocation) {
	if node.Status == structs.NodeStatusInitializing {
		s.linef("")
		s.paintf(yellow, "The node takes no work until it has reported, and given up, whatever the servers do not know of.")
	}
	if node.CIDRNotAvailable {
		s.linef("")
		s.paintf(yellow, "%s: cluster_network has no free block, so the node takes no bridge work.", structs.ReasonCIDRNotAvailable)
		s.linef("Remedy: purge a node that is gone for good, or widen cluster_network. This node gets the next free block.")
	}
	if held := s.heldTable(allocs); node.Status == structs.NodeStatusDown && len(held) > 1 {
		s.section("Still Held", held)
		s.linef("This stays held until the node returns. If it is gone for good: berth node purge %s", s.id(node.ID))
	}
}

// heldTable lists the allocations that are not released, with what others may be waiting for.
func (s *session) heldTable(allocs []*api.Allocation) table {
	t := table{{"Alloc ID", "Name", "Status", "Pool Addresses", "Ports"}}
	for _, alloc := range allocs {
		if alloc.Released {
			continue
		}
		var addresses, ports []string
		for _, claimed := range alloc.Addresses {
			addresses = append(addresses, fmt.Sprintf("%s (%s)", claimed.Address.Addr(), cmp.Or(claimed.Pool, claimed.Network)))
		}
		for _, network := range alloc.Resources.Networks {
			for _, port := range slices.Concat(network.ReservedPorts, network.DynamicPorts) {
				ports = append(ports, strconv.Itoa(port.Value))
			}
		}
		t.add(s.id(alloc.ID), alloc.Name, alloc.ClientStatus, strings.Join(addresses, ", "), strings.Join(ports, ", "))
	}
	return t
}

func networkTable(node *api.Node) table {
	t := table{{"Mode", "State", "Addresses", "Details"}}
	for _, network := range node.NodeResources.Networks {
		state := "ready"
		details := strings.Join(strings.Fields(network.Device+" "+network.CIDR+" "+network.Source), " ")
		switch {
		case !network.Ready:
			state = "not ready"
			details = network.Problem
		case network.AddressCapacity != nil && network.AddressesUsed >= *network.AddressCapacity:
			state = "full"
		}
		t.add(network.Mode, state, addressUse(network), cmp.Or(details, "-"))
	}
	return t
}

func usageTable(node *api.Node, allocs []*api.Allocation) table {
	var used structs.Resources
	for _, alloc := range allocs {
		// A successor takes over what its predecessor holds, and is counted from then on.
		inherits := alloc.WaitsFor != "" && slices.ContainsFunc(allocs, func(other *api.Allocation) bool {
			return other.ID == alloc.WaitsFor && !other.Released
		})
		if !alloc.Released && !inherits {
			used.CPU += alloc.Resources.CPU
			used.MemoryMB += alloc.Resources.MemoryMB
			used.DiskMB += alloc.Resources.DiskMB
		}
	}
	has, reserved := node.NodeResources, node.ReservedResources
	return table{{"CPU", "Memory", "Disk"}, {
		fmt.Sprintf("%d/%d MHz", used.CPU, has.Cpu.CpuShares-reserved.Cpu.CpuShares),
		mebibytes(used.MemoryMB) + "/" + mebibytes(has.Memory.MemoryMB-reserved.Memory.MemoryMB),
		mebibytes(used.DiskMB) + "/" + mebibytes(has.Disk.DiskMB-reserved.Disk.DiskMB),
	}}
}
