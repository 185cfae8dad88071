package place

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/berth-scheduler/berth/internal/ledger"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// cause is why a node cannot take a replica. It is counted as it is, and put
// into words afterwards. The zero value means that the node can.
type cause struct {
	reason  structs.Reason
	subject string
	number  int64
	detail  string // the node's own account
}

// funnel lists the reasons in the order of the checks. Those from
// firstShortage on are a lack of room.
var funnel = []structs.Reason{
	structs.ReasonNodeDown, structs.ReasonNodeInitializing, structs.ReasonNodeIneligible,
	structs.ReasonNodePoolMismatch, structs.ReasonDatacenterMismatch,
	structs.ReasonConstraintNotMet, structs.ReasonDriverNotReady, structs.ReasonNetworkNotFound, structs.ReasonCIDRNotAvailable, structs.ReasonNetworkNotReady,
	structs.ReasonHostNetworkNotFound, structs.ReasonDistinctHosts, structs.ReasonDistinctProperty,
	structs.ReasonPoolNotReady, structs.ReasonZoneMismatch, structs.ReasonHeldByLostNode, structs.ReasonAllocationFailed,
	structs.ReasonPoolExhausted, structs.ReasonCPUExhausted, structs.ReasonMemoryExhausted, structs.ReasonDiskExhausted, structs.ReasonPortInUse,
}

var (
	firstEvaluated = slices.Index(funnel, structs.ReasonConstraintNotMet)
	firstShortage  = slices.Index(funnel, structs.ReasonPoolExhausted)
)

func (c cause) stage() int { return slices.Index(funnel, c.reason) }

func (c cause) compare(other cause) int {
	return cmp.Or(c.stage()-other.stage(), strings.Compare(c.subject, other.subject), cmp.Compare(c.number, other.number), strings.Compare(c.detail, other.detail))
}

// Explain says why waiting replicas found no node, given all that was placed.
// If they were bound to nodes, it speaks of those alone.
func (g *Group) Explain(waiting int) *structs.AllocMetric {
	metric := &structs.AllocMetric{
		CoalescedFailures: waiting - 1, NodesAvailable: map[string]int{},
		ClassFiltered: map[string]int{}, ConstraintFiltered: map[string]int{},
		ClassExhausted: map[string]int{}, DimensionExhausted: map[string]int{},
	}
	if g.unmet != nil {
		g.demand = *g.unmet
	}
	counts := map[cause]int{}
	examine := func(slot int) {
		if cause := g.causeOn(slot); cause.reason != "" {
			counts[cause]++
			g.countNode(metric, g.cluster.nodes[slot].node, cause.stage())
		}
	}
	for _, slot := range g.refused {
		examine(slot)
	}
	if len(g.refused) == 0 {
		for slot := range g.cluster.nodes {
			examine(slot)
		}
	}
	if len(g.cluster.nodes) == 0 {
		counts[cause{reason: structs.ReasonNoNodes}] = 0
	}
	for _, cause := range slices.SortedFunc(maps.Keys(counts), cause.compare) {
		message, remedy := cause.words()
		metric.Reasons = append(metric.Reasons, structs.RuledOut{Reason: cause.reason, Subject: cause.subject, Nodes: counts[cause], Message: message, Remedy: remedy})
		byKey := metric.ConstraintFiltered
		if cause.stage() >= firstShortage {
			byKey = metric.DimensionExhausted
		}
		byKey[string(cause.reason)+": "+message] += counts[cause]
	}
	return metric
}

func (g *Group) countNode(metric *structs.AllocMetric, node *structs.Node, stage int) {
	if pool := g.session.job.NodePool; pool == structs.NodePoolAll || pool == node.NodePool {
		metric.NodesInPool++
	}
	if stage < firstEvaluated {
		return
	}
	metric.NodesEvaluated++
	metric.NodesAvailable[node.Datacenter]++
	total, byClass := &metric.NodesFiltered, metric.ClassFiltered
	if stage >= firstShortage {
		total, byClass = &metric.NodesExhausted, metric.ClassExhausted
	}
	if *total++; node.NodeClass != "" {
		byClass[node.NodeClass]++
	}
}

func (g *Group) causeOn(slot int) cause {
	node := g.cluster.nodes[slot].node
	switch {
	case node.Status == structs.NodeStatusInitializing:
		return cause{reason: structs.ReasonNodeInitializing}
	case node.Status != structs.NodeStatusReady:
		return cause{reason: structs.ReasonNodeDown}
	case !node.Schedulable():
		return cause{reason: structs.ReasonNodeIneligible}
	}
	failure := g.Ask.filter.failure(g.cluster, slot)
	if failure == nil {
		return g.obstacle(slot, ledger.Claim{})
	}
	found := failure.cause
	if found.reason == structs.ReasonNetworkNotReady {
		found.detail = networkProblem(node, found.subject)
	}
	return found
}

func (c cause) words() (message, remedy string) {
	const makeRoom = "stop other work, add a node, or ask for less"
	switch c.reason {
	case structs.ReasonNoNodes:
		return "the cluster has no nodes", "start an agent with its client enabled"
	case structs.ReasonNodeDown:
		return "the node is down", "start its agent, and check that it can reach the servers"
	case structs.ReasonNodeInitializing:
		return "the node has yet to confirm that it holds nothing unknown to the servers", "wait for it; if that lasts, read its agent's log"
	case structs.ReasonNodeIneligible:
		return "the node is closed to new allocations", "open it with `berth node eligibility -enable`"
	case structs.ReasonNodePoolMismatch:
		return fmt.Sprintf("the node is not in pool %q", c.subject), "change the job's node_pool, or add a node to that pool"
	case structs.ReasonDatacenterMismatch:
		return fmt.Sprintf("the node's datacenter is not among %q", c.subject), "change the job's datacenters, or add a node in one of them"
	case structs.ReasonConstraintNotMet:
		return c.subject + " does not hold", "change the constraint, or add a node that meets it; `berth node status -verbose` shows a node's attributes"
	case structs.ReasonDriverNotReady:
		return fmt.Sprintf("driver %q is not enabled and healthy", c.subject), fmt.Sprintf("enable it in the agent's plugin %q block", c.subject)
	case structs.ReasonNetworkNotFound:
		return fmt.Sprintf("the node has no network %q", c.subject), "put a CNI file with that network's name in the node's cni_config_dir, or change the group's network mode"
	case structs.ReasonNetworkNotReady:
		return fmt.Sprintf("network %q is not ready: %s", c.subject, c.detail), "mend it on the node; the node notices by itself"
	case structs.ReasonHostNetworkNotFound:
		return fmt.Sprintf("the node has no address in host network %q", c.subject), "add that host_network to the agent's client block, or change the port's host_network"
	case structs.ReasonDistinctHosts:
		return "distinct_hosts: the node has a replica already", "add a node, or lower the count"
	case structs.ReasonDistinctProperty:
		return fmt.Sprintf("distinct_property: %s is not set, or its value has its limit of %d", c.subject, c.number), "add a node with another value, or raise the limit"
	case structs.ReasonCIDRNotAvailable:
		return "the cluster network has no block left for the node's bridge", "widen the cidrs of cluster_network, or purge a node that is gone"
	case structs.ReasonPoolExhausted, structs.ReasonPoolNotReady, structs.ReasonZoneMismatch, structs.ReasonHeldByLostNode, structs.ReasonAllocationFailed:
		message, remedy = c.addressWords()
		return fmt.Sprintf("network %q%s", c.subject, message), remedy
	case structs.ReasonCPUExhausted:
		return fmt.Sprintf("less than %d MHz of cpu is free", c.number), makeRoom
	case structs.ReasonMemoryExhausted:
		return fmt.Sprintf("less than %d MiB of memory is free", c.number), makeRoom
	case structs.ReasonDiskExhausted:
		return fmt.Sprintf("less than %d MiB of disk is free", c.number), makeRoom
	}
	if c.number == 0 {
		return fmt.Sprintf("no dynamic port is free for %q", c.subject), "widen min_dynamic_port to max_dynamic_port, or add a node"
	}
	return fmt.Sprintf("static port %d (%q) is taken or reserved", c.number, c.subject), "use a dynamic port, stop the allocation that has it, or add a node"
}

// addressWords returns a message that follows the network's name.
func (c cause) addressWords() (message, remedy string) {
	switch {
	case c.reason == structs.ReasonPoolExhausted && c.detail == "":
		return " has no free address", "widen its range, stop other allocations on it, or add a node that has it"
	case c.reason == structs.ReasonPoolExhausted:
		return " has no free address in its pools", "grow pool " + c.detail + " or add another with `berth ipam pool apply`, stop other allocations, or wait out the reuse delay"
	case c.reason == structs.ReasonZoneMismatch && c.detail == "":
		return " has no pool for the node's zone", "add a pool for that zone, or set zone in the agent's client block"
	case c.reason == structs.ReasonZoneMismatch:
		return fmt.Sprintf(": the replica's address is in zone %q, and the node is not", c.detail), "make room on a node in that zone"
	case c.reason == structs.ReasonHeldByLostNode:
		return ": " + c.detail, "bring the node back or, once it is surely off, free what it holds with `berth node purge`"
	case c.reason == structs.ReasonAllocationFailed:
		return ": " + c.detail, "ask for a free address of one of its pools, or wait for the release; `berth ipam claim list` shows the holders"
	case c.number == noPool:
		return " needs a pool of addresses, and has none", "create one with `berth ipam pool apply`"
	case c.number == noCapability:
		return " has a pool, but the node's CNI file cannot be given an address", `add "capabilities": {"ips": true} to the plugin that has the ipam block`
	}
	return ": one of its nodes has not said which addresses it holds since it was purged or the cluster restored",
		"wait for the nodes that are initializing, and bring back or purge those that went down since the restore"
}
