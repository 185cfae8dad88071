// Package fingerprint describes the machine it runs on as a node. Each probe
// reports a Layer, Merge rebuilds the node from all of them, and a Watcher keeps
// the result current. Nothing here changes the host.
package fingerprint

import (
	"cmp"
	"maps"
	"slices"
	"strconv"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Layer is what one probe found. A zero field says nothing.
type Layer struct {
	Attributes map[string]string
	Drivers    map[string]structs.DriverInfo

	CPU    structs.NodeCPU
	Memory structs.NodeMemory
	Disk   structs.NodeDisk

	Networks      []structs.NodeNetwork
	Interfaces    []structs.HostInterface
	Listeners     []structs.HostListener
	NetworkFaults []structs.NetworkFault
	// NetworkProblems closes networks of any layer, by mode. A problem that a network has already stays.
	NetworkProblems map[string]string

	// Zone counts only if the configuration has none.
	Zone            string
	Cloud           *structs.CloudInstance
	ENI             *structs.NodeENI
	AttachmentSlots *int64
	CSIPlugins      []structs.NodeCSIPlugin
	HostVolumes     map[string]structs.HostVolume
}

// Merge builds a node, without an ID, from nothing but its arguments, so what a
// probe withdraws disappears. Later layers outrank earlier ones, and config
// outranks them all. Networks and interfaces are keyed by mode and device. Host
// networks come first; otherwise all keep the order in which they first appear.
// Pass config with its defaults.
func Merge(config Config, layers ...Layer) *structs.Node {
	node := &structs.Node{
		Name:          config.NodeName,
		Datacenter:    config.Datacenter,
		NodePool:      config.NodePool,
		NodeClass:     config.NodeClass,
		NodeMaxAllocs: config.MaxAllocs,
		Attributes:    map[string]string{},
		Meta:          map[string]string{},
		Drivers:       map[string]structs.DriverInfo{},
		NodeResources: structs.NodeResources{
			MinDynamicPort: config.MinDynamicPort,
			MaxDynamicPort: config.MaxDynamicPort,
		},
		ReservedResources: structs.NodeReservedResources{
			Cpu:      structs.NodeCPU{CpuShares: config.Reserved.CPU},
			Memory:   structs.NodeMemory{MemoryMB: config.Reserved.MemoryMB},
			Disk:     structs.NodeDisk{DiskMB: config.Reserved.DiskMB},
			Networks: structs.NodeReservedNetworks{ReservedHostPorts: config.Reserved.Ports},
		},
	}
	maps.Copy(node.Meta, config.Meta)
	for _, layer := range layers {
		layer.applyTo(node)
	}
	for _, layer := range layers {
		for mode, problem := range layer.NetworkProblems {
			if network := node.Network(mode); network != nil {
				network.Problem = cmp.Or(network.Problem, problem)
			}
		}
	}
	slices.SortStableFunc(node.NodeResources.Networks, func(a, b structs.NodeNetwork) int {
		return cmp.Compare(rank(a), rank(b))
	})
	slices.SortFunc(node.CSIPlugins, func(a, b structs.NodeCSIPlugin) int { return cmp.Compare(a.ID, b.ID) })
	config.override(node)
	return node
}

func rank(network structs.NodeNetwork) int {
	if network.Mode == structs.NetworkModeHost {
		return 0
	}
	return 1
}

func (l Layer) applyTo(node *structs.Node) {
	maps.Copy(node.Attributes, l.Attributes)
	maps.Copy(node.Drivers, l.Drivers)
	node.NetworkFaults = append(node.NetworkFaults, l.NetworkFaults...)
	node.Zone = cmp.Or(l.Zone, node.Zone)
	node.Cloud, node.ENI = cmp.Or(l.Cloud, node.Cloud), cmp.Or(l.ENI, node.ENI)
	node.AttachmentSlots = cmp.Or(l.AttachmentSlots, node.AttachmentSlots)
	node.CSIPlugins = upsert(node.CSIPlugins, l.CSIPlugins, func(p structs.NodeCSIPlugin) string { return p.ID })
	if len(l.HostVolumes) > 0 && node.HostVolumes == nil {
		node.HostVolumes = map[string]structs.HostVolume{}
	}
	maps.Copy(node.HostVolumes, l.HostVolumes)

	have := &node.NodeResources
	have.Cpu.CpuShares = cmp.Or(l.CPU.CpuShares, have.Cpu.CpuShares)
	have.Cpu.TotalCpuCores = cmp.Or(l.CPU.TotalCpuCores, have.Cpu.TotalCpuCores)
	have.Memory = cmp.Or(l.Memory, have.Memory)
	have.Disk = cmp.Or(l.Disk, have.Disk)
	have.Listeners = append(have.Listeners, l.Listeners...)
	have.Networks = upsert(have.Networks, l.Networks, func(n structs.NodeNetwork) modeAndDevice {
		return modeAndDevice{n.Mode, n.Device}
	})
	have.NodeNetworks = upsert(have.NodeNetworks, l.Interfaces, func(i structs.HostInterface) modeAndDevice {
		return modeAndDevice{i.Mode, i.Device}
	})
}

type modeAndDevice struct{ mode, device string }

func upsert[T any, K comparable](list, items []T, key func(T) K) []T {
	for _, item := range items {
		if i := slices.IndexFunc(list, func(old T) bool { return key(old) == key(item) }); i >= 0 {
			list[i] = item
		} else {
			list = append(list, item)
		}
	}
	return list
}

// override replaces measured amounts with the configured ones.
func (c Config) override(node *structs.Node) {
	node.Zone = cmp.Or(c.Zone, node.Zone)
	have := &node.NodeResources
	set := func(attribute string, value int64) { node.Attributes[attribute] = strconv.FormatInt(value, 10) }

	have.Cpu.CpuShares = cmp.Or(c.CPUTotalCompute, have.Cpu.CpuShares)
	c.offerCores(node)
	if total := have.Cpu.CpuShares; total > 0 {
		set("cpu.totalcompute", total)
		set("cpu.usablecompute", max(0, total-node.ReservedResources.Cpu.CpuShares))
	}
	if c.MemoryTotalMB > 0 {
		have.Memory.MemoryMB = c.MemoryTotalMB
		set("memory.totalbytes", c.MemoryTotalMB<<20)
	}
	if c.DiskTotalMB > 0 {
		have.Disk.DiskMB = c.DiskTotalMB
		set("unique.storage.bytestotal", c.DiskTotalMB<<20)
	}
	if c.DiskFreeMB > 0 {
		have.Disk.DiskMB = c.DiskFreeMB
		set("unique.storage.bytesfree", c.DiskFreeMB<<20)
	}
	if c.NetworkSpeed > 0 {
		for i := range have.Networks {
			if have.Networks[i].Mode == structs.NetworkModeHost {
				have.Networks[i].MBits = c.NetworkSpeed
			}
		}
		for i := range have.NodeNetworks {
			have.NodeNetworks[i].Speed = c.NetworkSpeed
		}
	}
}
