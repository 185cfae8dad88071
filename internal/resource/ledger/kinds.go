// Package ledger accounts for everything countable on a node. The scheduler
// plans with it and the state machine checks plans with it, so the two agree.
//
// A resource is counted in a Row against a limit, or is an Item with a single
// holder, or both. An allocation holds its Charge from the commit of its
// placement until its node confirms the release.
package ledger

import (
	"cmp"
	"fmt"
	"slices"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Kind is a kind of resource. Its number is not stored.
type Kind uint8

// The kinds, in the order in which a job's shortages are listed.
const (
	Addresses Kind = iota
	ENIs
	Slots       // what ENIs and volumes take together
	PluginSlots // the volumes of one plugin, whose own limit allows for ENIs already
	Cores
	CPU
	Memory
	Disk
	Allocs
	Bandwidth
	Ports
	kindCount
)

// Spec describes a kind. Capacity routes, metrics and the scheduler's reasons all follow from it.
type Spec struct {
	Name, Unit string
	// Heading is set if `node status` has a column for the kind.
	Heading string
	// Of says what tells a node's rows of the kind apart, if it can have several.
	Of string
	// Metric names the gauge that sums the rows by zone, if there is one.
	Metric, Help string

	// Reason is why a replica waits when it finds too little.
	Reason structs.Reason
	// Shortage puts that into words. It is nil where the scheduler knows more than the amount.
	Shortage func(missing Amount) string
	Remedy   string

	// rows returns the Of of each row that a node reports.
	rows func(*structs.Node) []string
	// limit is what charges are checked against. It is frozen, as the state machine's checks are.
	limit func(node *structs.Node, of string) int64
	// reported, if set, is reported in place of limit.
	reported func(node *structs.Node, of string) int64
	// asked returns what resources take of the kind's one row.
	asked func(*structs.AllocatedResources) int64
	// items is set if tasks get particular ones of the kind.
	items *itemSpec
}

const (
	makeRoom = "stop other work, add a node, or ask for less"
	detach   = "stop other allocations with ENIs or volumes, or add a node"
)

// Kinds has an entry for each kind.
var Kinds = [kindCount]Spec{
	Addresses: {
		Name: "addresses", Of: "network", Reason: structs.ReasonPoolExhausted,
		rows: ownNetworks,
		limit: func(node *structs.Node, mode string) int64 {
			if network := node.Network(mode); network != nil {
				return orUnlimited(network.AddressCapacity)
			}
			return 0
		},
		reported: func(node *structs.Node, mode string) int64 { return orUnlimited(node.Network(mode).Capacity()) },
	},
	ENIs: {
		Name: "enis", Metric: "berth_nodes_enis", Help: "The ENIs of schedulable, managed nodes.",
		Reason: structs.ReasonENIExhausted, Shortage: says("the node has no ENI left"),
		Remedy: "stop other allocations with ENIs, wait until theirs are detached, or add a managed node",
		rows:   func(node *structs.Node) []string { return oneRowIf(node.ENI != nil && node.Managed) },
		limit:  eniLimit,
	},
	Slots: {
		Name: "slots", Metric: "berth_nodes_attachment_slots", Help: "The attachment slots of schedulable nodes that have a limit.",
		Reason: structs.ReasonAttachSlotsExhausted, Shortage: slotShortage, Remedy: detach,
		rows: oneRow, limit: slotLimit,
	},
	PluginSlots: {
		Name: "slots", Of: "plugin",
		Metric: "berth_nodes_plugin_slots", Help: "The volumes that a CSI plugin can attach to schedulable nodes, where it has a limit.",
		Reason: structs.ReasonAttachSlotsExhausted, Shortage: slotShortage, Remedy: detach,
		rows: pluginIDs, limit: pluginLimit,
	},
	Cores: coresSpec,
	CPU: {
		Name: "cpu", Unit: "MHz", Heading: "CPU", Metric: "berth_nodes_cpu_mhz", Help: "The CPU of schedulable nodes.",
		Reason: structs.ReasonCPUExhausted, Shortage: saysAmount("less than %d MHz of cpu is free"), Remedy: makeRoom,
		rows: oneRow,
		limit: func(node *structs.Node, _ string) int64 {
			return node.NodeResources.Cpu.CpuShares - node.ReservedResources.Cpu.CpuShares
		},
		asked: func(resources *structs.AllocatedResources) int64 {
			cpu, _ := resources.Peak()
			return cpu
		},
	},
	Memory: {
		Name: "memory", Unit: "MiB", Heading: "Memory", Metric: "berth_nodes_memory_bytes", Help: "The memory of schedulable nodes.",
		Reason: structs.ReasonMemoryExhausted, Shortage: saysAmount("less than %d MiB of memory is free"), Remedy: makeRoom,
		rows: oneRow,
		limit: func(node *structs.Node, _ string) int64 {
			return node.NodeResources.Memory.MemoryMB - node.ReservedResources.Memory.MemoryMB
		},
		asked: func(resources *structs.AllocatedResources) int64 {
			_, memory := resources.Peak()
			return memory
		},
	},
	Disk: {
		Name: "disk", Unit: "MiB", Heading: "Disk",
		Reason: structs.ReasonDiskExhausted, Shortage: saysAmount("less than %d MiB of disk is free"), Remedy: makeRoom,
		rows: oneRow,
		limit: func(node *structs.Node, _ string) int64 {
			return node.NodeResources.Disk.DiskMB - node.ReservedResources.Disk.DiskMB
		},
		asked: func(resources *structs.AllocatedResources) int64 { return resources.DiskMB },
	},
	Allocs: {
		Name:   "room for allocations",
		Reason: structs.ReasonAllocsExhausted, Shortage: says("the node has as many allocations as its node_max_allocs allows"),
		Remedy: "raise that limit, stop other work, or add a node",
		limit:  func(node *structs.Node, _ string) int64 { return cmp.Or(int64(node.NodeMaxAllocs), Unlimited) },
		asked:  func(*structs.AllocatedResources) int64 { return 1 },
	},
	Bandwidth: bandwidthSpec,
	Ports:     {Name: "ports", Reason: structs.ReasonPortInUse},
}

// KindShortOf returns the first kind whose shortage has a reason.
func KindShortOf(reason structs.Reason) (Kind, bool) {
	for kind := range kindCount {
		if Kinds[kind].Reason == reason {
			return kind, true
		}
	}
	return 0, false
}

func says(message string) func(Amount) string { return func(Amount) string { return message } }

func saysAmount(format string) func(Amount) string {
	return func(missing Amount) string { return fmt.Sprintf(format, missing.Quantity) }
}

var unnamedRow = []string{""}

func oneRow(*structs.Node) []string { return unnamedRow }

func oneRowIf(has bool) []string {
	if has {
		return unnamedRow
	}
	return nil
}

func orUnlimited(limit *int64) int64 {
	if limit == nil {
		return Unlimited
	}
	return *limit
}

// ownNetworks returns the working networks whose addresses the node shares with no other.
func ownNetworks(node *structs.Node) (modes []string) {
	for i := range node.NodeResources.Networks {
		network := &node.NodeResources.Networks[i]
		own := !network.SharedLink || len(network.RangeSets) == 0
		if own && network.Problem == "" && !slices.Contains(modes, network.Mode) {
			modes = append(modes, network.Mode)
		}
	}
	return modes
}
