package probe

import (
	"context"
	"fmt"
	"io/fs"
	"net/netip"
	"os/exec"
	"slices"
	"strings"

	"github.com/berth-scheduler/berth/internal/resource/cni"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const needsRoot = "the agent needs root to make network namespaces: run it as root, or use network mode host"

// CNI checks the built-in bridge and the networks in a directory.
type CNI struct {
	Bridge cni.Bridge
	// Configured are the bridge's subnets in the client's config, which a cluster network outranks.
	Configured []netip.Prefix
	// BridgeProblem is what the client knows to be wrong with the bridge.
	BridgeProblem string

	ConfigDir  string
	PluginPath []string
	Privileged bool
	// Owns reports whether a lease's container ID is one of the node's allocations.
	Owns func(containerID string) bool
	// InUse reports whether one of the node's allocations has a network mode.
	InUse func(mode string) bool
	// AwaitsLease reports whether a dhcp network has yet to give its first lease.
	AwaitsLease func(mode, config string, inUse bool) bool
	Root        fs.FS

	plugins   plugins
	statuses  statuses
	kernel    kernel
	natChains natChains
	// deviceNames remembers what a device was called, for when it has left the host.
	deviceNames map[cni.Device]string
	lentBefore  []string

	leases map[string]*leaseDir
	ranges rangeState
	// defined is the last reading of ConfigDir that succeeded.
	defined []*cni.Network
	// bridges outlive the files that name them, so none is ever forgotten.
	bridges map[string]bool
	// uplinked has the bridges that have been seen with a port that leads off the host.
	uplinked map[string]bool
}

// CNIReport is the state of every network but the host's.
type CNIReport struct {
	Networks   []structs.NodeNetwork
	Faults     []structs.NetworkFault
	Attributes Attributes
}

// OwnsInterface reports whether an interface is a bridge or tunnel that a network has made for its allocations.
func (c *CNI) OwnsInterface(name string) bool { return c.servesBridge(name) || c.bridges[name] }

func (c *CNI) servesBridge(name string) bool {
	return name == c.Bridge.Device || slices.Contains(c.Bridge.Tunnels(), name)
}

// candidate is a network on its way into a report.
type candidate struct {
	// file is the network as it is run, and expanded as it works.
	file, expanded *cni.Network
	problems       []string
}

// Probe reads the files, plugins and leases, and compares what the plugins need with the host.
func (c *CNI) Probe(ctx context.Context, host Inventory, fresh bool) (CNIReport, error) {
	bridge, err := c.Bridge.Network()
	if err != nil {
		return CNIReport{}, err
	}
	report := CNIReport{Faults: c.load(), Attributes: Attributes{}}
	installed := c.plugins.scan(ctx, c.PluginPath, fresh)
	for name, plugin := range installed {
		setIfKnown(report.Attributes, "plugins.cni.version."+name, plugin.version)
	}
	if c.Privileged && len(c.kernel.problems(c.Root, shaping, fresh)) == 0 {
		report.Attributes[structs.AttributeShapes] = "true"
	}

	candidates := []candidate{{bridge, bridge, c.bridgeProblems(host.Links)}}
	demands := []demand{c.demandOf(structs.NetworkModeBridge, bridge, host)}
	demands[0].Routed = nil // bridgeProblems names the client's own keys.
	for _, file := range c.defined {
		next := c.candidateOf(file, installed)
		candidates = append(candidates, next)
		demands = append(demands, c.demandOf(structs.NetworkModeCNIPrefix+file.Name, next.expanded, host))
	}
	lent := c.lent(demands)
	wait, cancel := waitForAnswers(ctx, fresh)
	defer cancel()
	c.statuses.nextPass()
	for i, next := range candidates {
		var problems []string
		if !c.Privileged {
			problems = append(problems, needsRoot)
		}
		problems = slices.Concat(problems, next.problems, c.pluginProblems(next.expanded, installed),
			c.kernel.problems(c.Root, demands[i].Kernel, fresh), c.needProblems(ctx, demands[i], host, lent, installed))
		capacity, err := c.capacity(next.expanded, installed[cni.HostLocal], fresh)
		if next.file == bridge && len(c.Bridge.Subnets) == 0 {
			capacity = new(int64(0))
			err = nil // The servers say why it has no block.
		}
		if err != nil {
			problems = append(problems, err.Error())
		}
		if len(problems) == 0 && next.file != bridge {
			problems = settingsProblems(ctx, next.expanded, installed)
		}
		if len(problems) == 0 {
			problems = c.statuses.problems(ctx, wait, next.file, c.PluginPath, fresh)
		}
		if len(problems) == 0 && c.awaitsLease(demands[i], next.file) {
			problems = []string{"dhcp: it has had no lease yet, and is asking for one: " +
				"if that lasts, check that a DHCP server answers on its link"}
		}
		network := structs.NodeNetwork{
			Mode: demands[i].mode, Source: next.file.Source, Problem: strings.Join(problems, "; "), AddressCapacity: capacity,
			TakesAddresses: next.file.TakesAddresses(), NeedsAddresses: next.file.NeedsAddresses(), MAC: demands[i].MAC,
			StacksOn: demands[i].StacksOn,
		}
		demands[i].limit(&network, demands)
		report.Networks = append(report.Networks, network)
	}
	report.Networks[0].Subnets = c.Bridge.Subnets
	c.describeRanges(report.Networks, host.Links, fresh)
	if !c.Privileged {
		report.Networks = append(report.Networks, structs.NodeNetwork{Mode: structs.NetworkModeNone, Problem: needsRoot})
	}
	return report, nil
}

func (c *CNI) awaitsLease(d demand, file *cni.Network) bool {
	if len(d.DHCPSockets) == 0 {
		return false
	}
	config, _ := file.JSON() // What was parsed can be encoded.
	return c.AwaitsLease(d.mode, string(config), c.InUse(d.mode))
}

func (c *CNI) candidateOf(file *cni.Network, installed map[string]pluginInfo) candidate {
	file = file.Negotiate(func(program string) []string { return installed[program].specs })
	expanded, err := file.Expand()
	if err != nil {
		return candidate{file, file, []string{err.Error()}}
	}
	for _, name := range expanded.GatewayBridges() {
		c.bridges[name] = true
	}
	return candidate{file, expanded, nil}
}

// load reads ConfigDir. If it cannot, the networks stay as they were.
func (c *CNI) load() []structs.NetworkFault {
	networks, faults, err := cni.Load(c.ConfigDir)
	if err != nil {
		problem := fmt.Sprintf("%v: make cni_config_dir a directory that the agent can read", err)
		return []structs.NetworkFault{{File: c.ConfigDir, Problem: problem}}
	}
	c.defined = networks
	if c.bridges == nil {
		c.bridges = map[string]bool{}
	}
	return faults
}

func (c *CNI) pluginProblems(network *cni.Network, installed map[string]pluginInfo) []string {
	var problems, missing, outdated, specs []string
	for _, name := range network.Programs() {
		switch plugin, ok := installed[name]; {
		case !ok:
			missing = append(missing, name)
		case plugin.err != nil:
			problems = append(problems, fmt.Sprintf("CNI plugin %s does not run (%v): fix or reinstall it", plugin.path, plugin.err))
		case !slices.Contains(plugin.specs, network.SpecVersion()):
			outdated = append(outdated, name)
			specs = plugin.specs
		}
	}
	if len(missing) > 0 {
		problems = append(problems, fmt.Sprintf("missing CNI %s in %s: install there, or set cni_path",
			namePlugins(missing), strings.Join(c.PluginPath, ":")))
	}
	if len(outdated) > 0 {
		remedy := "install another release"
		if network.Source != "" {
			remedy += ", or set cniVersion to one of " + strings.Join(specs, ", ")
		}
		problem := fmt.Sprintf("CNI spec version %s is not supported by %s: %s", network.SpecVersion(), namePlugins(outdated), remedy)
		problems = append(problems, problem)
	}
	return problems
}

func settingsProblems(ctx context.Context, network *cni.Network, installed map[string]pluginInfo) (problems []string) {
	for _, plugin := range network.Plugins {
		if complaint := installed[plugin.Network.Type].complaint(ctx, plugin); complaint != "" {
			problem := fmt.Sprintf("%s cannot read its settings (%.300s): correct that key", plugin.Network.Type, complaint)
			problems = append(problems, problem)
		}
	}
	return problems
}

func namePlugins(names []string) string {
	if len(names) == 1 {
		return `plugin "` + names[0] + `"`
	}
	return `plugins "` + strings.Join(names, `", "`) + `"`
}

func (c *CNI) bridgeProblems(links []Link) []string {
	var problems []string
	if c.BridgeProblem != "" {
		problems = append(problems, c.BridgeProblem)
	}
	for _, subnet := range c.Bridge.Subnets {
		key := "bridge_network_subnet"
		if subnet.Addr().Is6() {
			key = "bridge_network_subnet_ipv6"
		}
		if !slices.Contains(c.Configured, subnet) {
			key = "cluster_network"
		}
		for _, link := range links {
			if !c.servesBridge(link.Name) && hasAddressIn(link.Addresses, subnet) {
				problem := fmt.Sprintf("interface %s already has an address in %s: remove it, or change %s", link.Name, subnet, key)
				problems = append(problems, problem)
			}
		}
	}
	return problems
}

func onPath(program string) bool {
	_, err := exec.LookPath(program)
	return err == nil
}

// capacity returns how many allocations the network can address, or nil if that is not known.
func (c *CNI) capacity(network *cni.Network, hostLocal pluginInfo, fresh bool) (*int64, error) {
	pools, err := network.Pools()
	if err != nil {
		return nil, err
	}
	if c.leases == nil {
		c.leases = map[string]*leaseDir{}
	}
	var smallest *int64
	for _, pool := range pools {
		if err := pool.CheckGateways(); err != nil && hostLocal.refusesOutsideGateway {
			return nil, err
		}
		if c.leases[pool.LeaseDir] == nil {
			c.leases[pool.LeaseDir] = &leaseDir{}
		}
		taken, err := c.leases[pool.LeaseDir].foreign(pool.LeaseDir, c.Owns, fresh)
		if err != nil {
			return nil, fmt.Errorf("host-local's leases cannot be read (%w): make its dataDir a directory that the agent can use", err)
		}
		if capacity := pool.Capacity(taken); smallest == nil || capacity < *smallest {
			smallest = &capacity
		}
	}
	return smallest, nil
}
