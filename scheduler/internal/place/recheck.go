package place

import (
	"net/netip"
	"slices"

	"github.com/berth-scheduler/berth/internal/resource/ipam"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// journalSize is how many changes of nodes an Explanation can fall behind. Past that, explaining anew is no dearer.
const journalSize = 256

// journal has the IDs of the nodes that changed last.
type journal struct {
	nodes [journalSize]string
	next  uint64
	// shared counts the changes that can alter the cause on any node for an ask with addresses or volumes.
	shared uint64
}

func (j *journal) note(nodeID string) {
	j.nodes[j.next%journalSize] = nodeID
	j.next++
}

// Explanation is what it takes to tell, from the nodes that have changed alone, that a waiting replica
// still has the same causes: no such node has a new cause, and each cause still has the node that was its witness.
type Explanation struct {
	group     *Group           // on a session that is closed
	witnesses map[cause]string // node IDs
	hosts     map[string]bool  // the nodes whose cause depends on the job's replicas there
	seen      uint64           // journal.next, as last checked
	shared    uint64           // journal.shared
}

// Explanation returns the outcome of Explain in a form that outlasts the session, which must not have
// placed or stopped anything. It is nil where only explaining again will do.
func (g *Group) Explanation() *Explanation {
	supplies := func(request structs.AddressRequest) bool { return request.Supplied != "" }
	if len(g.refused) > 0 || len(g.cluster.nodes) == 0 || slices.ContainsFunc(g.Ask.addressRequests, supplies) {
		return nil
	}
	s := g.session
	closed := &Session{cluster: s.cluster, job: s.job, volumes: s.volumes}
	e := &Explanation{
		group:     &Group{Target: g.Target, session: closed, rules: g.rules, demand: g.demand},
		witnesses: g.witnesses, hosts: g.hosts, seen: g.cluster.journal.next, shared: g.cluster.journal.shared,
	}
	e.group.attached.Namespace = s.job.Namespace
	return e
}

// dependsOnHosts returns the nodes on which the job's own allocations may decide the cause.
func (g *Group) dependsOnHosts() map[string]bool {
	hosts := map[string]bool{g.demand.predecessorNode: true}
	if g.rules.hasDistinct() {
		for _, slot := range g.session.touched {
			hosts[g.cluster.nodes[slot].node.ID] = true
		}
	}
	return hosts
}

// Holds reports whether explaining again would give the same causes, though perhaps on other numbers of nodes.
// It errs towards no. The job and its allocations must be unchanged, and no session may be open.
func (e *Explanation) Holds() bool {
	if e == nil {
		return false
	}
	journal := &e.group.cluster.journal
	if journal.next-e.seen > journalSize || !e.group.Ask.isLocal() && journal.shared != e.shared {
		return false
	}
	for ; e.seen < journal.next; e.seen++ {
		if !e.holdsOn(journal.nodes[e.seen%journalSize]) {
			return false
		}
	}
	return true
}

func (e *Explanation) holdsOn(nodeID string) bool {
	e.group.cluster.effort++
	if e.hosts[nodeID] {
		return false
	}
	var now cause
	if slot, known := e.group.cluster.slots[nodeID]; known {
		now = e.group.causeOn(slot)
		if _, met := e.witnesses[now]; !met {
			return false
		}
	}
	for cause, witness := range e.witnesses {
		if witness == nodeID && cause != now {
			return false
		}
	}
	return true
}

// isLocal reports whether all that the ask needs is a node's own.
func (a *Ask) isLocal() bool { return len(a.addressRequests) == 0 && len(a.volumes) == 0 }

// noteHolderChange follows the replacement of a node, either of which may be nil. Causes name the lost nodes
// that hold an address or a volume.
func (c *Cluster) noteHolderChange(before, now *structs.Node) {
	isDown := func(node *structs.Node) bool { return node != nil && node.Status == structs.NodeStatusDown }
	if isDown(before) || isDown(now) {
		c.journal.shared++
	}
}

// mayBeGiven reports whether an address could go to a replica that does not supply its own.
func (c *Cluster) mayBeGiven(address netip.Addr) bool {
	for _, pools := range c.pools {
		if poolWith(pools, address) != nil {
			return true
		}
	}
	return c.sharedRanges.Contains(address) || ipam.MACOf(address) != nil
}
