package state

import (
	"fmt"
	"slices"
	"time"

	"github.com/berth-scheduler/berth/internal/feature"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// tunnelPatience is how long a node that is down keeps the old tunnel for allocations that were given up as lost.
// They may still run, as they do while only its agent is stopped.
const tunnelPatience = 24 * time.Hour

// TunnelHold says why a node keeps the cluster from removing its old tunnels, or returns "" if it does not.
func (s *Snapshot) TunnelHold(record *NodeRecord, now time.Time) string {
	tunnels, node, report := s.Tunnels(), record.Node, record.TunnelReport()
	if !tunnels.Changing() || !s.needsTunnel(record, now) {
		return ""
	}
	_, hasKey := report.Ends.Key(tunnels.Target())
	switch {
	case node.FeatureLevel < feature.Encryption:
		if tunnels.Target() == structs.GenerationVXLAN {
			return ""
		}
		return fmt.Sprintf("node %q runs a release without WireGuard: upgrade it", node.Name)
	case report.Change != tunnels.Change && node.Status == structs.NodeStatusDown:
		return fmt.Sprintf("node %q is down, and may still run allocations: start its agent, or purge it", node.Name)
	case report.Change != tunnels.Change || !hasKey && tunnels.Target() != structs.GenerationVXLAN:
		return fmt.Sprintf("node %q has yet to set up the new tunnel: if that lasts, see its bridge in `berth node status`", node.Name)
	}
	for _, id := range report.Unmoved {
		if peer := s.NodeRecord(id); peer != nil && s.needsTunnel(peer, now) {
			return describeUnmoved(tunnels, node, peer)
		}
	}
	if report.MoreUnmoved {
		return fmt.Sprintf("node %q has yet to reach over %d nodes in the new tunnel: purge those that are gone", node.Name, structs.MaxUnmoved)
	}
	return ""
}

func describeUnmoved(tunnels structs.Tunnels, node *structs.Node, peer *NodeRecord) string {
	if _, hasKey := peer.TunnelReport().Ends.Key(tunnels.Target()); !hasKey || peer.Node.Status == structs.NodeStatusDown {
		return fmt.Sprintf("node %q waits for node %q: see `berth node status %.8s`", node.Name, peer.Node.Name, peer.Node.ID)
	}
	return fmt.Sprintf("node %q gets no answer from node %q in the new tunnel: open UDP port %d between them",
		node.Name, peer.Node.Name, tunnels.Target().Port())
}

// needsTunnel reports whether anything on the node may use the cluster network. Once it has a tunnel,
// that goes for the host's own programs and for tasks in any mode, whatever the state of its bridge.
func (s *Snapshot) needsTunnel(record *NodeRecord, now time.Time) bool {
	node := record.Node
	bridge, down := node.Network(structs.NetworkModeBridge), node.Status == structs.NodeStatusDown
	if len(node.CIDRs) == 0 {
		return false
	}
	connected := len(record.TunnelReport().Ends.Keys) > 0 || bridge != nil && bridge.Problem == ""
	if connected && !down {
		return true
	}
	givenUp := down && now.Sub(time.Unix(node.StatusUpdatedAt, 0)) > tunnelPatience
	onBridge := func(network *structs.NetworkResource) bool { return network.Mode == structs.NetworkModeBridge }
	for alloc := range s.Holders(node.ID) {
		if !alloc.Vacated && (!givenUp || !alloc.Ended()) && (connected || slices.ContainsFunc(alloc.Group().Networks, onBridge)) {
			return true
		}
	}
	return false
}
