// Package firewall keeps a client's nftables table: mapped ports, NAT, and who may reach the
// bridge and the tunnel. It repairs the table when others change it, and gets the same
// traffic past the host's other firewalls, or says which of them drops it.
//
// The rules follow from the node's networks alone. Allocations and peers are elements of
// sets, so neither a packet nor a change costs more when there are more of them.
package firewall

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"sync"

	"github.com/hashicorp/go-hclog"

	"github.com/berth-scheduler/berth/internal/base/notify"
)

// tablePrefix and the bridge's name make the name of a client's table.
const tablePrefix = "berth-"

// baseFeature names the part that shape makes.
const baseFeature = "base"

// Bridge is how the built-in bridge is addressed.
type Bridge struct {
	Subnets []netip.Prefix
	// Cluster holds the cluster network's ranges.
	Cluster []netip.Prefix
	// Tunnels name the devices from which the other nodes' blocks may arrive. Without any they are routed.
	Tunnels []string
}

// Peers are the other nodes of the cluster network.
type Peers struct {
	Addresses []netip.Addr
	// Tunnel and WireGuard are the zero value if there is none.
	Tunnel    Tunnel
	WireGuard WireGuard
}

// WireGuard describes the encrypted tunnels. They need no guard, since they admit only the peers' keys.
type WireGuard struct {
	// Device and Address are where their packets arrive, if that is known.
	Device  string
	Address netip.Addr
	Ports   []uint16
	// Sealed are the ranges to which nothing may leave but through the bridge or the devices in Through.
	Sealed  []netip.Prefix
	Through []string
}

// Tunnel describes the VXLAN packets that peers send to this node.
type Tunnel struct {
	// Device and Address are where they arrive, if that is known.
	Device  string
	Address netip.Addr
	Port    uint16
	ID      uint32
}

// Endpoint is one address of an allocation.
type Endpoint struct {
	Address netip.Prefix
	Ports   []Port
	// OnBridge is set on the built-in bridge, whose rules cover whole subnets.
	OnBridge bool
	// Masquerade gives what leaves the address's subnet the host's address.
	Masquerade bool
	// Proxied gives callers of Ports the host's address, for answers that would not return through the host.
	Proxied bool
	// PluginRules is set if CNI plugins keep rules for it, whose loss Repaired should tell of.
	PluginRules bool
}

// IsTracked reports whether the endpoint needs rules that track its connections.
func (e Endpoint) IsTracked() bool {
	return e.OnBridge || e.Masquerade || e.PluginRules || len(e.Ports) > 0
}

// Port maps a port of the host. An unspecified address stands for all of the host's.
type Port struct {
	Protocol uint8
	Host     netip.AddrPort
	To       uint16
}

// Owner names one network of one allocation.
type Owner struct{ AllocID, Interface string }

// Config is what a Firewall needs.
type Config struct {
	// Device is the bridge's name, which tells apart the clients in one network namespace.
	Device string
	// Exclusive calls change while no CNI plugin makes the iptables chains that it shares with Berth.
	Exclusive func(ctx context.Context, change func() error) error
	Log       hclog.Logger
}

// shape is all that the rules depend on. Its slices are replaced, never changed.
type shape struct {
	device string
	bridge Bridge
	// bridged is set once an allocation has used the bridge. Until then, its name and subnets may be another's.
	bridged   bool
	tunnel    Tunnel
	wireGuard WireGuard
	// subnets are those of the other networks that have had ports or NAT.
	subnets []netip.Prefix
}

// Firewall is safe for concurrent use.
type Firewall struct {
	log   hclog.Logger
	host  *hostFirewalls
	flows staleFlows
	// repaired holds a signal once rules were found missing.
	repaired chan struct{}
	// due wakes Run.
	due chan struct{}

	mu sync.Mutex
	// active is set once there is something to keep. Until then the host is left alone.
	active bool
	// resuming is set from Resume until all features have had the chance to tell what an earlier agent left running.
	resuming bool
	shape    shape
	peers    []netip.Addr
	// rulebook is the host's, and insides are by allocation.
	rulebook
	insides  map[string]*inside
	enforcer *enforcer
	// written is the shape of the kernel's table, or nil if its last write failed.
	written *shape
	// failure is why the last write of the whole table failed.
	failure   error
	obstacles obstacles
}

// New does not touch the host.
func New(config Config) *Firewall {
	f := &Firewall{
		log:      config.Log,
		host:     &hostFirewalls{exclusive: config.Exclusive, log: config.Log, hadPortmap: map[family]bool{}},
		repaired: make(chan struct{}, 1),
		due:      make(chan struct{}, 1),
		shape:    shape{device: config.Device},
		rulebook: newRulebook(table{name: tablePrefix + config.Device}),
		insides:  map[string]*inside{},
	}
	f.enforcer = newEnforcer(f)
	return f
}

// Resume takes over from an earlier agent, without writing yet: the first write replaces the whole
// table, so it must know every allocation that still runs. bridged says whether the bridge has been used.
func (f *Firewall) Resume(bridged bool, running map[Owner][]Endpoint) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.active, f.resuming = true, true
	f.enforcer.guarding = f.enforcer.guard.table.exists()
	f.shape.bridged = f.shape.bridged || bridged
	for owner, endpoints := range running {
		f.hold(owner, endpoints)
	}
}

// SetBridge takes effect with the next write.
func (f *Firewall) SetBridge(bridge Bridge) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.shape.bridge = bridge
}

// SetPeers admits the peers, and nobody else, to the tunnel.
func (f *Firewall) SetPeers(peers Peers) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.resuming = false
	f.active = f.active || peers.Tunnel != Tunnel{} || len(peers.WireGuard.Ports) > 0
	f.shape.tunnel, f.shape.wireGuard = peers.Tunnel, peers.WireGuard
	if !slices.Equal(f.peers, peers.Addresses) {
		f.peers = peers.Addresses
		f.put(baseFeature, "peers", peerElements(peers.Addresses))
	}
	return f.write()
}

// Set replaces an owner's endpoints, or removes them if there are none.
// Where several owners map one port, the earliest gets its traffic.
func (f *Firewall) Set(ctx context.Context, network Owner, endpoints []Endpoint) error {
	f.mu.Lock()
	f.resuming = false
	isNew := len(f.elements.byOwner[owner{Owner: network}]) == 0
	f.hold(network, endpoints)
	var err error
	if len(endpoints) > 0 || f.elements.pending() {
		err = f.write()
	}
	current, active := f.shape, f.active
	f.mu.Unlock()
	if err != nil || !active {
		return err
	}
	if len(endpoints) > 0 {
		f.host.follow(ctx, current)
	}
	// Finding flows reads all that the kernel tracks. Those to an address must go before it has another
	// holder, but no start need wait for that.
	if isNew {
		notify.Send(f.due)
	} else {
		f.forgetFlows()
	}
	return nil
}

func (f *Firewall) hold(network Owner, endpoints []Endpoint) {
	var held []element
	for _, e := range endpoints {
		held = append(held, e.elements(network.AllocID)...)
		if !e.IsTracked() {
			continue
		}
		f.active = true
		f.shape.bridged = f.shape.bridged || e.OnBridge
		subnet := e.Address.Masked()
		if !e.OnBridge && !subnet.IsSingleIP() && !slices.Contains(f.shape.subnets, subnet) {
			f.shape.subnets = append(slices.Clip(f.shape.subnets), subnet)
		}
	}
	f.elements.replace(owner{Owner: network}, held)
}

// edit changes the host's table, in one transaction. What cannot be written now is kept, and Run tries again.
func (f *Firewall) edit(change func(*rulebook)) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	change(&f.rulebook)
	for feature := range f.parts {
		f.active = f.active || feature != baseFeature
	}
	return f.write()
}

// write makes the kernel's table what it should be, in one transaction.
func (f *Firewall) write() error {
	if !f.active || f.resuming {
		return nil
	}
	f.use(baseFeature, f.shape)
	if changed, ok := f.patch(); ok {
		f.flows.notePorts(portsOf(changed))
		return nil
	}
	return f.rewrite()
}

func (f *Firewall) rewrite() error {
	f.written = nil
	found, _ := f.table.elementsOf(portSets) // There may be no table.
	removed, _ := f.elements.changes()
	if err := f.replace(); err != nil {
		f.failure = fmt.Errorf("cannot write nftables table %s (%w): the kernel needs nf_tables with NAT, "+
			"and the agent CAP_NET_ADMIN", f.table.name, err)
		return f.failure
	}
	f.written, f.failure = new(f.shape), nil
	f.flows.notePorts(portsOf(slices.Concat(found, removed, f.elements.all())))
	f.flows.noteOutbound()
	return nil
}

// Problem says why allocations on the bridge would not work, and how to fix that.
func (f *Firewall) Problem() error {
	f.mu.Lock()
	failure, current, peers := f.failure, f.shape, f.peers
	f.mu.Unlock()
	if failure != nil {
		return failure
	}
	return f.obstacles.find(current, peers, f.host.opens)
}

// Foresee is Problem for a node that is not running. It changes nothing.
func Foresee(device string, bridge Bridge, peers Peers) error {
	f := New(Config{Device: device})
	foreseen := shape{device: device, bridge: bridge, tunnel: peers.Tunnel, wireGuard: peers.WireGuard}
	return f.obstacles.find(foreseen, peers.Addresses, func(o obstacle) bool {
		return f.host.opens(o) && (!o.isFirewalld() || !hasZone(device))
	})
}
