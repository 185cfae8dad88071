package probe

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"slices"

	"github.com/berth-scheduler/berth/internal/resource/cni"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// bridgePorts is how many ports a Linux bridge can have.
const bridgePorts = 1023

// demand is what one network needs, with the host's names for its interfaces.
type demand struct {
	cni.Needs
	mode string
	// devices names each of Devices.
	devices []string
}

func (c *CNI) demandOf(mode string, network *cni.Network, host Inventory) demand {
	d := demand{Needs: network.Needs(), mode: mode}
	for i, want := range d.Masters {
		if master := host.master(want); master != nil {
			d.Masters[i].Name = master.Name
		}
	}
	if c.deviceNames == nil {
		c.deviceNames = map[cni.Device]string{}
	}
	for _, want := range d.Devices {
		name, device := host.device(c.Root, want)
		if device != nil {
			c.deviceNames[want] = device.Name
		}
		if known := c.deviceNames[want]; known != "" {
			name = known
		}
		d.devices = append(d.devices, name)
	}
	return d
}

// lent returns the devices that allocations have taken, or are about to.
func (c *CNI) lent(demands []demand) []string {
	var lent []string
	for _, d := range demands {
		if len(d.devices) > 0 && c.InUse(d.mode) {
			lent = append(lent, d.devices...)
		}
	}
	// The inventory is a moment older than this answer, and may lack a device that has just come back.
	both := slices.Concat(lent, c.lentBefore)
	c.lentBefore = lent
	return both
}

// linkProblems says what the host's interfaces lack. A lent device is not missing: its network is full.
func (c *CNI) linkProblems(d demand, host Inventory, lent []string) []string {
	var problems []string
	for _, want := range d.Masters {
		if master := host.master(want); master != nil {
			problems = append(problems, host.masterProblem(want, master))
		} else {
			problems = append(problems, missingMaster(want))
		}
	}
	for i, want := range d.Devices {
		label, device := host.device(c.Root, want)
		if device != nil {
			problems = append(problems, deviceProblem(device))
		} else if !slices.Contains(lent, d.devices[i]) && !drivenFromUserSpace(c.Root, want.PCIAddress) {
			problems = append(problems, fmt.Sprintf("host-device: the host has no device %s: add it, or name another", label))
		}
	}
	for _, want := range d.Bridges {
		problems = append(problems, c.uplinkProblem(want, host))
		if device := host.named(want.Name); device != nil {
			problem := bridgeProblem(want, device)
			if problem == "" && lacksGateway(want, device) && c.ranges.isShared(cni.Parent{Plugin: "bridge", Device: want.Name}, false) {
				problem = sharedGateway(want)
			}
			problems = append(problems, problem)
		}
	}
	for _, subnet := range d.Routed {
		holder := host.find(func(d Device) bool {
			return !c.OwnsInterface(d.Name) && hasAddressIn(d.Addresses, subnet)
		})
		if holder != nil {
			problem := fmt.Sprintf("interface %s already has an address in %s: remove it, or change the subnet", holder.Name, subnet)
			problems = append(problems, problem)
		}
	}
	return problems
}

// needProblems says why a network's reference plugins would fail on the host.
func (c *CNI) needProblems(ctx context.Context, d demand, host Inventory, lent []string, installed map[string]pluginInfo) []string {
	problems := slices.Concat(d.Mistakes, c.linkProblems(d, host, lent))
	if installed[d.Stacker].ignoresLinkInContainer {
		problems = append(problems, d.Stacker+": this release does not know linkInContainer: install a later one, or remove the key")
	}
	for _, filter := range d.Filters {
		problems = append(problems, filterProblem(ctx, filter, installed[filter.Plugin]))
	}
	if c.natChains == nil {
		c.natChains = natChains{}
	}
	for _, chain := range d.NATChains {
		problems = append(problems, c.natChains.problem(ctx, chain))
	}
	for _, socket := range d.DHCPSockets {
		problems = append(problems, dhcpProblem(socket))
	}
	for _, file := range d.ResolvConfs {
		if _, err := os.Stat(file); err != nil {
			problems = append(problems, fmt.Sprintf("host-local cannot read its resolvConf (%v): create it, or remove the key", err))
		}
	}
	problems = append(problems, allowlistProblem(c.Root, d.Sysctls))
	return slices.DeleteFunc(problems, func(problem string) bool { return problem == "" })
}

// sole names what the network has only one of, if anything.
func (d demand) sole() string {
	for _, master := range d.Masters {
		if master.Passthru() {
			return "passthru macvlan on " + master.Name
		}
		if master.Type == "vlan" {
			return fmt.Sprintf("VLAN %d on %s", master.VLAN, master.Name)
		}
	}
	if len(d.devices) > 0 {
		return "device " + d.devices[0]
	}
	if len(d.Unique) > 0 {
		return d.Unique[0]
	}
	return ""
}

// limit sets how many allocations the network holds, alone and beside the others.
func (d demand) limit(network *structs.NodeNetwork, all []demand) {
	addresses := network.AddressCapacity
	switch sole := d.sole(); {
	case sole != "":
		network.MaxAllocations, network.LimitedBy = 1, "there is only one "+sole
		// Servers at feature level 1 know no other limit.
		if addresses == nil || *addresses > 1 {
			network.AddressCapacity = new(int64(1))
		}
	case len(d.Bridges) > 0 && (addresses == nil || *addresses > bridgePorts):
		network.MaxAllocations = bridgePorts
		network.LimitedBy = fmt.Sprintf("a bridge has at most %d ports", bridgePorts)
	}
	for _, other := range all {
		if other.mode == d.mode {
			continue
		}
		if contested := d.contested(other); contested != "" {
			network.Excludes = append(network.Excludes, structs.NetworkConflict{Mode: other.mode, Needs: contested})
		}
	}
}

// contested names a part of the host that only one of two networks can use at a time.
func (d demand) contested(other demand) string {
	for _, device := range d.devices {
		isMaster := slices.ContainsFunc(other.Masters, func(m cni.Master) bool { return m.Name == device })
		if isMaster || slices.Contains(other.devices, device) {
			return "device " + device
		}
	}
	for _, master := range d.Masters {
		rival := slices.ContainsFunc(other.Masters, func(m cni.Master) bool { return m.Name == master.Name && !canShare(master, m) })
		if rival || slices.Contains(other.devices, master.Name) {
			return "master " + master.Name
		}
	}
	for _, bridge := range d.Bridges {
		if slices.ContainsFunc(other.Bridges, func(b cni.HostBridge) bool { return b.Name == bridge.Name && gatewaysClash(bridge, b) }) {
			return "bridge " + bridge.Name
		}
	}
	if !d.sameLink(other) {
		return ""
	}
	for _, unique := range d.Unique {
		if slices.Contains(other.Unique, unique) {
			return unique
		}
	}
	return ""
}

func (d demand) sameLink(other demand) bool {
	switch {
	case len(d.Masters) > 0 && len(other.Masters) > 0:
		return d.Masters[0].Name == other.Masters[0].Name && d.Masters[0].VLAN == other.Masters[0].VLAN
	case len(d.Bridges) > 0 && len(other.Bridges) > 0:
		return d.Bridges[0].Name == other.Bridges[0].Name
	}
	return false
}

func gatewaysClash(a, b cni.HostBridge) bool {
	for _, gateway := range a.Gateways {
		clashing := func(p netip.Prefix) bool { return clashes(p, gateway) }
		if !slices.Contains(b.Gateways, gateway) && slices.ContainsFunc(b.Gateways, clashing) {
			return true
		}
	}
	return false
}

func hasAddressIn(addresses []netip.Prefix, subnet netip.Prefix) bool {
	return slices.ContainsFunc(addresses, func(p netip.Prefix) bool { return subnet.Contains(p.Addr()) })
}
