package state

import (
	"slices"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/base/uuid"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// byTunnelKey names the index of the nodes by their key in each slot.
var byTunnelKey = [structs.TunnelSlots]string{"tunnel_key_0", "tunnel_key_1"}

func tunnelKeyIn(slot int) func(*NodeRecord) []byte {
	return func(r *NodeRecord) []byte {
		for _, key := range r.TunnelReport().Ends.Keys {
			if key.Generation.Slot() == slot {
				return key.Public[:]
			}
		}
		return nil
	}
}

// TunnelReport returns what the node last said of its tunnels, if anything.
func (r *NodeRecord) TunnelReport() structs.TunnelReport {
	if r.Tunnel == nil {
		return structs.TunnelReport{}
	}
	return *r.Tunnel
}

// Tunnels returns those that the nodes keep.
func (s *Snapshot) Tunnels() structs.Tunnels { return s.marks.tunnels() }

// ClusterNetworkEncrypted reports whether no node sends, or accepts, the cluster network's traffic in the clear.
func (s *Snapshot) ClusterNetworkEncrypted() bool { return s.Tunnels().Encrypted() }

func (m *Marks) tunnels() structs.Tunnels {
	if m.Tunnels != nil {
		return *m.Tunnels
	}
	return structs.TunnelsOf(m.Network)
}

// followBackend makes the target the tunnel of a backend that is about to be stored.
func (t *tx) followBackend(backend string, now int64) {
	stored := t.marks.Network
	if stored != nil && stored.Backend == backend || t.marks.Tunnels == nil && backend != structs.ClusterBackendWireGuard {
		return
	}
	tunnels := t.marks.tunnels()
	switch {
	case backend == structs.ClusterBackendVXLAN:
		tunnels = withTarget(tunnels, structs.GenerationVXLAN)
	case backend != structs.ClusterBackendWireGuard:
		tunnels.Generations = nil
	case tunnels.Newest != structs.GenerationVXLAN && tunnels.Has(tunnels.Newest): // A change to VXLAN is called off.
		tunnels = withTarget(tunnels, tunnels.Newest)
	default:
		tunnels = withNewKeys(tunnels, now)
	}
	t.marks.Tunnels = &tunnels
}

func withTarget(tunnels structs.Tunnels, target structs.Generation) structs.Tunnels {
	others := slices.DeleteFunc(slices.Clone(tunnels.Generations), func(g structs.Generation) bool { return g == target })
	tunnels.Generations = append(others, target)
	tunnels.Change++
	return tunnels
}

func withNewKeys(tunnels structs.Tunnels, now int64) structs.Tunnels {
	tunnels.Newest++
	tunnels.KeysMade = now
	return withTarget(tunnels, tunnels.Newest)
}

// RotateTunnelKeys has every node make a new key, unless the tunnels have changed since Change.
type RotateTunnelKeys struct {
	Time   int64
	Change uint64
}

func (c *RotateTunnelKeys) apply(t *tx) error {
	if tunnels := t.marks.tunnels(); tunnels.Change == c.Change && tunnels.Encrypted() && !tunnels.Changing() {
		t.marks.Tunnels, t.marks.Routes = new(withNewKeys(tunnels, c.Time)), t.index
	}
	return nil
}

// RetireTunnels ends a change: the nodes remove every tunnel but the target.
type RetireTunnels struct {
	Change uint64
}

func (c *RetireTunnels) apply(t *tx) error {
	if tunnels := t.marks.tunnels(); tunnels.Change == c.Change && tunnels.Changing() {
		if tunnels.Has(structs.GenerationVXLAN) { // The directory says whether the network is encrypted.
			t.directory.restart = true
		}
		tunnels.Generations = []structs.Generation{tunnels.Target()}
		t.marks.Tunnels, t.marks.Routes = &tunnels, t.index
	}
	return nil
}

// ReportTunnel stores what a node says of its tunnels.
type ReportTunnel struct {
	NodeID string
	// Joined is the node's CreateIndex when it made its keys.
	Joined uint64
	Report structs.TunnelReport
}

func (c *ReportTunnel) apply(t *tx) error {
	old := nodes.getByID(t.txn, c.NodeID)
	switch {
	case old == nil:
		return errNodeNotFound
	case old.Node.CreateIndex != c.Joined:
		return errkind.New(errkind.Conflict, "node %s was purged since it made its keys, and must make new ones", c.NodeID)
	case len(c.Report.Unmoved) > structs.MaxUnmoved || slices.ContainsFunc(c.Report.Unmoved, func(id string) bool { return !uuid.Valid(id) }):
		return errkind.New(errkind.Invalid, "a report names at most %d nodes, by their IDs", structs.MaxUnmoved)
	}
	if err := c.checkKeys(t); err != nil {
		return err
	}
	record := old.edit()
	record.Tunnel = &c.Report
	if len(record.Node.CIDRs) > 0 && !c.Report.Ends.Equal(old.TunnelReport().Ends) {
		record.RouteIndex = t.index
		t.marks.Routes = t.index
	}
	t.putNode(record)
	return nil
}

// checkKeys lets no two nodes have one key, since a device would then give both of their blocks to its holder.
func (c *ReportTunnel) checkKeys(t *tx) error {
	var taken [structs.TunnelSlots]bool
	for _, key := range c.Report.Ends.Keys {
		if key.Generation == structs.GenerationVXLAN || key.Public == [32]byte{} || taken[key.Generation.Slot()] {
			return errkind.New(errkind.Invalid, "a node has one key in each of at most two successive generations")
		}
		taken[key.Generation.Slot()] = true
		for _, index := range byTunnelKey {
			for holder := range nodes.Scan(t.txn, index, key.Public[:]) {
				if holder.Node.ID != c.NodeID {
					return errkind.New(errkind.Forbidden, "the key %s is that of node %q: give each node its own data directory", key, holder.Node.Name)
				}
			}
		}
	}
	return nil
}
