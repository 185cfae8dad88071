package node

import (
	"cmp"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/command/internal/cli"
	"github.com/berth-scheduler/berth/command/internal/network"
	"github.com/berth-scheduler/berth/command/internal/storage"
	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/resource/ledger"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func newNodeStatusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status [NODE]",
		Short: "List the nodes, or show one with its networks and allocations",
		Long:  "List the nodes, or show one with its networks and allocations.\nNODE is an ID, the start of one, or a name.",
		Example: `berth node status
			berth node status -self`,
		Args:              cli.Takes(0, 1),
		ValidArgsFunction: cli.Completes(api.SearchNodes),
	}
	flags := cmd.Flags()
	flags.Bool("self", false, "Show the agent's own node")
	flags.Bool("short", false, "Show only the node's own fields")
	flags.Bool("allocs", false, "Add the number of running allocations to the list")
	flags.Bool("os", false, "Add the operating system to the list")
	flags.Bool("quiet", false, "List only IDs")
	cli.AddPageFlags(cmd)
	cli.AddVerboseFlag(cmd)
	cli.AddFormatFlags(cmd)
	return cli.Connected(cmd, func(s *cli.Session, args []string) error {
		if len(args) == 0 && !s.Is("self") {
			return listNodes(s)
		}
		return Show(s, args)
	})
}

func listNodes(s *cli.Session) error {
	query := url.Values{"os": cli.FlagValue(s.Is("os")), "resources": cli.FlagValue(!s.WantsData() && !s.Is("quiet"))}
	if s.Is("quiet") {
		return cli.ShowList(s, "nodes", query, "", func(nodes []*api.NodeStub) {
			for _, node := range nodes {
				s.Linef("%s", node.ID)
			}
		})
	}
	running, err := runningByNode(s)
	if err != nil {
		return err
	}
	return cli.ShowList(s, "nodes", query, "No nodes registered", func(nodes []*api.NodeStub) {
		t := cli.Table{{"ID", "Node Pool", "DC", "Name", "Class", "Drain", "Eligibility", "Status"}}
		for _, n := range nodes {
			t.Add(s.ID(n.ID), n.NodePool, n.Datacenter, n.Name, n.NodeClass, n.Drain, n.SchedulingEligibility, n.Status)
		}
		column := func(wanted bool, name string, value func(*api.NodeStub) string) {
			if wanted {
				t[0] = append(t[0], name)
				for i, node := range nodes {
					t[i+1] = append(t[i+1], value(node))
				}
			}
		}
		column(s.Verbose, "Address", func(n *api.NodeStub) string { return n.Address })
		column(s.Is("os"), "OS", func(n *api.NodeStub) string { return n.Attributes["os.name"] })
		column(s.Is("allocs"), "Running Allocs", func(n *api.NodeStub) string { return strconv.Itoa(running[n.ID]) })
		column(slices.ContainsFunc(nodes, func(n *api.NodeStub) bool { return len(n.CIDRs) > 0 || n.CIDRNotAvailable }), "CIDRs",
			func(n *api.NodeStub) string { return cidrBrief(n.CIDRs, n.CIDRNotAvailable) })
		column(true, "Networks", networkBrief)
		s.Table(t)
	})
}

func runningByNode(s *cli.Session) (map[string]int, error) {
	if !s.Is("allocs") {
		return nil, nil
	}
	allocs, err := cli.Fetch[[]*api.AllocationStub](s, "allocations",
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

func addressUse(offered api.NodeNetwork) string {
	switch {
	case len(offered.Pools) > 0:
		return fmt.Sprintf("%d from pool %s", offered.AddressesUsed, strings.Join(offered.Pools, ", "))
	case offered.SharedLink && len(offered.Ranges) > 0:
		return fmt.Sprintf("%d from shared %s", offered.AddressesUsed, strings.Join(offered.Ranges, " and "))
	case offered.AddressCapacity != nil:
		return fmt.Sprintf("%d/%s", offered.AddressesUsed, network.AddressCount(*offered.AddressCapacity))
	case offered.Mode == structs.NetworkModeHost:
		return "-"
	}
	return fmt.Sprintf("%d/unknown", offered.AddressesUsed)
}

func Show(s *cli.Session, args []string) error {
	node, err := s.FindNode(args)
	if err != nil {
		return err
	}
	if s.WantsData() {
		return s.PrintData(node)
	}
	s.Fields(nodeFields(node))
	if s.Is("short") {
		return nil
	}
	allocs, err := cli.Fetch[[]*api.Allocation](s, "node/"+node.ID+"/allocations", url.Values{"reverse": {"true"}, "task_groups": {"false"}})
	if err != nil {
		return err
	}
	Explain(s, node, allocs)
	network.WarnOfConflicts(s, node.AddressConflicts)
	showDrainHolds(s, node)
	s.Section("Networks", networkTable(node))
	faults := cli.Table{{"File", "Problem"}}
	for _, fault := range node.NetworkFaults {
		faults.Add(fault.File, fault.Problem)
	}
	s.Section("Broken CNI Files", faults)
	storage.ShowNodeStorage(s, node)
	s.Section("Allocated Resources", usageTable(node))
	events := cli.Table{{"Time", "Subsystem", "Message"}}
	for _, event := range slices.Backward(node.Events) {
		events.Add(cli.Timestamp(event.Timestamp), event.Subsystem, event.Message)
	}
	s.Section("Node Events", events)
	held := cli.Table{{"ID", "Name", "Version", "Desired", "Status", "Created", "Modified"}}
	for _, a := range allocs {
		held.Add(s.ID(a.ID), a.Name, a.Job.Version, a.DesiredStatus, a.ClientStatus, s.When(a.CreateTime), s.When(a.ModifyTime))
	}
	s.Section("Allocations", held)
	if s.Verbose {
		s.MapSection("Attributes", node.Attributes)
		s.MapSection("Meta", node.Meta)
	}
	return nil
}

func nodeFields(node *api.Node) (t cli.Table) {
	var drivers []string
	for _, name := range cli.SortedKeys(node.Drivers) {
		if driver := node.Drivers[name]; driver.Healthy {
			drivers = append(drivers, name)
		} else {
			drivers = append(drivers, fmt.Sprintf("%s (not ready: %s)", name, driver.HealthDescription))
		}
	}
	t.Add("ID", node.ID)
	t.Add("Name", node.Name)
	t.Add("Node Pool", node.NodePool)
	t.Add("Class", node.NodeClass)
	t.Add("DC", node.Datacenter)
	t.Add("Zone", node.Zone)
	t.Add("Drain", describeDrain(node.DrainStrategy))
	t.Add("Eligibility", node.SchedulingEligibility)
	t.Add("Status", node.Status)
	if node.StatusDescription != "" {
		t.Add("Status Description", node.StatusDescription)
	}
	if cidrs := cidrBrief(node.CIDRs, node.CIDRNotAvailable); cidrs != "" {
		t.Add("CIDRs", cidrs)
	}
	if node.Tunnel != nil {
		t.Add("Tunnel", describeTunnel(node.Tunnel))
	}
	network.AddAttachmentFields(&t, node)
	t.Add("Drivers", strings.Join(drivers, ", "))
	return t
}

func describeTunnel(tunnel *api.NodeTunnel) string {
	parts := []string{tunnel.Backend}
	if tunnel.Userspace {
		parts[0] += " (wireguard-go)"
	}
	switch {
	case tunnel.Changing && tunnel.Encrypted:
		parts = append(parts, "changing keys")
	case tunnel.Changing:
		parts = append(parts, "changing over", "not encrypted")
	case !tunnel.Encrypted:
		parts = append(parts, "not encrypted")
	}
	if tunnel.PublicKey != "" {
		parts = append(parts, "key "+tunnel.PublicKey)
	}
	return strings.Join(parts, ", ")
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

// Explain says what keeps a node from taking work, or from being forgotten.
func Explain(s *cli.Session, node *api.Node, allocs []*api.Allocation) {
	if node.Status == structs.NodeStatusInitializing {
		s.Linef("")
		s.Paintf(cli.Yellow, "The node takes no work until it has reported, and given up, whatever the servers do not know of.")
	}
	if node.CIDRNotAvailable {
		s.Linef("")
		s.Paintf(cli.Yellow, "%s: cluster_network has no free block, so the node takes no bridge work.", structs.ReasonCIDRNotAvailable)
		s.Linef("Remedy: purge a node that is gone for good, or widen cluster_network. This node gets the next free block.")
	}
	if node.Tunnel != nil && node.Tunnel.Hold != "" {
		s.Linef("")
		s.Paintf(cli.Yellow, "The cluster keeps its old tunnel, because %s.", node.Tunnel.Hold)
	}
	if held := heldTable(s, allocs); node.Status == structs.NodeStatusDown && len(held) > 1 {
		s.Section("Still Held", held)
		s.Linef("This stays held until the node returns. If it is gone for good: berth node purge %s", s.ID(node.ID))
	}
}

// heldTable lists the allocations that are not released, with what others may be waiting for.
func heldTable(s *cli.Session, allocs []*api.Allocation) cli.Table {
	t := cli.Table{{"Alloc ID", "Name", "Status", "Pool Addresses", "Ports"}}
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
		t.Add(s.ID(alloc.ID), alloc.Name, alloc.ClientStatus, strings.Join(addresses, ", "), strings.Join(ports, ", "))
	}
	return t
}

func networkTable(node *api.Node) cli.Table {
	t := cli.Table{{"Mode", "State", "Addresses", "Details"}}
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
		t.Add(network.Mode, state, addressUse(network), cmp.Or(details, "-"))
	}
	return t
}

func usageTable(node *api.Node) cli.Table {
	var headings, cells []string
	for _, has := range node.Capacity {
		for _, kind := range ledger.Kinds {
			if kind.Name != has.Resource || kind.Heading == "" {
				continue
			}
			cell := strings.TrimSpace(fmt.Sprintf("%d/%d %s", has.Used, has.Limit, kind.Unit))
			if kind.Unit == "MiB" {
				cell = cli.Mebibytes(has.Used) + "/" + cli.Mebibytes(has.Limit)
			}
			headings = append(headings, strings.TrimSpace(kind.Heading+" "+has.Of))
			cells = append(cells, cell)
		}
	}
	if cells == nil { // The server is of the first release.
		return nil
	}
	return cli.Table{headings, cells}
}
