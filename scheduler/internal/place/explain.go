package place

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/berth-scheduler/berth/internal/resource/ledger"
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

// checkOrder lists the reasons in the order of the checks. Those from
// firstShortage on are a lack of room.
var checkOrder = append([]structs.Reason{
	structs.ReasonNodeDown, structs.ReasonNodeInitializing, structs.ReasonNodeIneligible,
	structs.ReasonNodePoolMismatch, structs.ReasonDatacenterMismatch,
	structs.ReasonConstraintNotMet, structs.ReasonClientOutdated, structs.ReasonDriverNotReady,
	structs.ReasonNodeForbids, structs.ReasonNodeNotManaged,
	structs.ReasonNetworkNotFound, structs.ReasonCIDRNotAvailable, structs.ReasonNetworkNotReady, structs.ReasonPolicyNotEnforced,
	structs.ReasonHostNetworkNotFound, structs.ReasonVolumeNotFound, structs.ReasonVolumeInUse, structs.ReasonPluginNotReady,
	structs.ReasonDistinctHosts, structs.ReasonDistinctProperty,
	structs.ReasonPoolNotReady, structs.ReasonZoneMismatch, structs.ReasonHeldByLostNode, structs.ReasonAllocationFailed,
}, shortages()...)

func shortages() (reasons []structs.Reason) {
	for _, kind := range ledger.Kinds {
		reasons = append(reasons, kind.Reason)
	}
	return reasons
}

var (
	firstEvaluated = slices.Index(checkOrder, structs.ReasonConstraintNotMet)
	firstShortage  = slices.Index(checkOrder, structs.ReasonPoolExhausted)
	memoryStage    = slices.Index(checkOrder, structs.ReasonMemoryExhausted)
)

func (c cause) stage() int { return slices.Index(checkOrder, c.reason) }

func (c cause) compare(other cause) int {
	return cmp.Or(
		c.stage()-other.stage(), strings.Compare(c.subject, other.subject),
		cmp.Compare(c.number, other.number), strings.Compare(c.detail, other.detail),
	)
}

func (c cause) ruledOut(nodes int) structs.RuledOut {
	message, remedy := c.message()
	return structs.RuledOut{Reason: c.reason, Subject: c.subject, Nodes: nodes, Message: message, Remedy: remedy}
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
	g.witnesses = map[cause]string{}
	g.hosts = g.dependsOnHosts()
	for key, found := range g.census() {
		node := g.cluster.nodes[found.first].node
		counts[key.cause] += found.nodes
		g.witnesses[key.cause] = max(g.witnesses[key.cause], node.ID) // any would do, but a seed must replay
		g.countNodes(metric, node, found.nodes, key.cause.stage())
	}
	if len(g.cluster.nodes) == 0 {
		counts[cause{reason: structs.ReasonNoNodes}] = 0
	}
	for _, cause := range slices.SortedFunc(maps.Keys(counts), cause.compare) {
		step := cause.ruledOut(counts[cause])
		metric.Reasons = append(metric.Reasons, step)
		byKey := metric.ConstraintFiltered
		if cause.stage() >= firstShortage {
			byKey = metric.DimensionExhausted
		}
		byKey[string(cause.reason)+": "+step.Message] += counts[cause]
	}
	return metric
}

// MayBeInTheWay reports whether stopping an allocation of the job could give
// the first waiting replica that allocation's node. It follows Explain.
func (g *Group) MayBeInTheWay(alloc *structs.Allocation) bool {
	cause := g.causeOn(g.cluster.slots[alloc.NodeID])
	return cause.stage() >= firstShortage || cause.reason == structs.ReasonDistinctHosts || cause.reason == structs.ReasonDistinctProperty
}

// countNodes counts nodes of the given one's class.
func (g *Group) countNodes(metric *structs.AllocMetric, node *structs.Node, count, stage int) {
	if pool := g.session.job.NodePool; pool == structs.NodePoolAll || pool == node.NodePool {
		metric.NodesInPool += count
	}
	if stage < firstEvaluated {
		return
	}
	metric.NodesEvaluated += count
	metric.NodesAvailable[node.Datacenter] += count
	total, byClass := &metric.NodesFiltered, metric.ClassFiltered
	if stage >= firstShortage {
		total = &metric.NodesExhausted
		byClass = metric.ClassExhausted
	}
	*total += count
	if node.NodeClass != "" {
		byClass[node.NodeClass] += count
	}
}

func (g *Group) causeOn(slot int) cause { return g.causeAmong(nil, slot) }

func (g *Group) causeAmong(known *refusals, slot int) cause {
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
		return g.obstacleAmong(known, slot)
	}
	if failure.explain != nil {
		return failure.explain(node)
	}
	found := failure.cause
	switch found.reason {
	case structs.ReasonNetworkNotReady:
		found.detail = networkProblem(node, found.subject)
	case structs.ReasonNodeNotManaged:
		found.detail = whyUnmanaged(node)
	case structs.ReasonDriverNotReady:
		found.detail = node.Drivers[found.subject].HealthDescription
	}
	return found
}
