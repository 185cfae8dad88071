package ledger

import (
	"slices"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

var coresSpec = Spec{
	Name: "cores", Heading: "Cores", Metric: "berth_nodes_cores", Help: "The cores that tasks can reserve on schedulable nodes.",
	Reason: structs.ReasonCoresExhausted, Shortage: saysAmount("too few cores are free to reserve %d"),
	Remedy: makeRoom + "; a node offers cores only if its agent can write cpuset cgroups",
	rows:   func(node *structs.Node) []string { return oneRowIf(len(node.NodeResources.Cpu.ReservableCpuCores) > 0) },
	limit:  func(node *structs.Node, _ string) int64 { return int64(len(node.TaskCores())) },
	items: &itemSpec{
		offered: func(node *structs.Node) []Item { return coreItems(node.TaskCores()) },
		wanted:  func(task *structs.Task) int64 { return int64(task.Resources.Cores) },
		grant:   grantCores,
		held:    func(share *structs.AllocatedTask) []Item { return coreItems(share.Cores) },
	},
}

func coreItems(cores structs.CoreSet) (items []Item) {
	for _, core := range cores {
		items = append(items, Item{Kind: Cores, Number: core})
	}
	return items
}

func grantCores(node *structs.Node, task *structs.Task, free []Item, share *structs.AllocatedTask) bool {
	count := task.Resources.Cores
	if len(free) < count {
		return false
	}
	for _, item := range free[:count] {
		share.Cores = append(share.Cores, item.Number)
	}
	slices.Sort(share.Cores)

	// A core costs its part of the node's CPU. The last one takes what is left for
	// tasks without cores, also where the agent may use only some of the machine's.
	has := &node.NodeResources.Cpu
	forTasks := has.CpuShares - node.ReservedResources.Cpu.CpuShares
	perCore := max(has.CpuShares/int64(max(has.TotalCpuCores, 1)), forTasks/int64(len(node.TaskCores())))
	share.CPU = int64(count) * perCore
	return true
}
