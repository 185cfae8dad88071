package network

import (
	"errors"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/berth-scheduler/berth/internal/resource/cni"
)

// Layout is how the built-in bridge is addressed. It is stored as JSON.
type Layout struct {
	// Subnets is empty while the node waits for a block of the cluster network.
	Subnets []netip.Prefix
	// Cluster holds the ranges inside which there is no NAT.
	Cluster []netip.Prefix `json:",omitempty"`
	// Tunnels name the devices through which the other nodes' blocks may be reached.
	Tunnels []string `json:",omitempty"`
	MTU     int      `json:",omitempty"`
}

// bridge keeps the subnets from changing under an allocation.
type bridge struct {
	mu     sync.Mutex
	layout Layout
	// planned holds the allocations between Plan and Down. Leases tell of those of an earlier agent.
	planned map[string]bool
}

func (b *bridge) current() Layout {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.layout
}

func (b *bridge) hold(allocID string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.planned[allocID] = true
}

func (b *bridge) release(allocID string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.planned, allocID)
}

// Layout returns what new allocations on the bridge get.
func (m *Manager) Layout() Layout { return m.bridge.current() }

// RestoreLayout sets the layout that an earlier agent used. Call it before Plan.
func (m *Manager) RestoreLayout(layout Layout) {
	m.bridge.mu.Lock()
	defer m.bridge.mu.Unlock()
	m.bridge.layout = layout
}

// ChangeLayout adopts a layout, unless that would take their subnets from
// allocations. It then changes nothing, and returns how many they are.
func (m *Manager) ChangeLayout(layout Layout) (users int, err error) {
	m.bridge.mu.Lock()
	defer m.bridge.mu.Unlock()
	if old := m.bridge.layout.Subnets; !slices.Equal(old, layout.Subnets) {
		if users, err := m.bridgeUsers(); users > 0 || err != nil {
			return users, err
		}
		// The old subnets may now be another node's. If this client never leased
		// an address, a device of that name is not its own.
		if _, err := os.Stat(m.bridgeAs(layout).LeaseDir()); err == nil {
			if err := removeAddresses(m.config.BridgeName, old); err != nil {
				return 0, err
			}
		}
	}
	m.bridge.layout = layout
	return 0, nil
}

func (m *Manager) bridgeUsers() (int, error) {
	leases, err := cni.ReadLeases(m.bridgeAs(m.bridge.layout).LeaseDir())
	if err != nil {
		return 0, err
	}
	earlier := map[string]bool{}
	for _, lease := range leases {
		if lease.ContainerID == "" || m.bridge.planned[lease.ContainerID] {
			continue
		}
		if _, err := os.Stat(filepath.Join(m.config.StateDir, "network", "allocs", lease.ContainerID)); !errors.Is(err, fs.ErrNotExist) {
			earlier[lease.ContainerID] = true
		}
	}
	return len(m.bridge.planned) + len(earlier), nil
}

func (m *Manager) bridgeAs(layout Layout) cni.Bridge {
	return cni.Bridge{
		Device: m.config.BridgeName, Subnets: layout.Subnets, Cluster: layout.Cluster, MTU: layout.MTU,
		Hairpin: m.config.BridgeHairpinMode, StateDir: m.config.StateDir,
	}
}

func (m *Manager) bridgeDefinition() (*cni.Network, error) {
	layout := m.Layout()
	if len(layout.Subnets) == 0 {
		return nil, errors.New("this node has no block of the cluster network: purge a node that is gone, or widen cluster_network")
	}
	return m.bridgeAs(layout).Network()
}
