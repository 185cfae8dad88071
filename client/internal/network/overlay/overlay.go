// Package overlay makes a node part of the cluster network. It gives the bridge
// the node's blocks, and keeps tunnels to the other nodes' blocks: one at
// most times, and two while traffic moves to new keys or to another backend.
package overlay

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/berth-scheduler/berth/client/internal/network"
	"github.com/berth-scheduler/berth/client/internal/network/firewall"
	"github.com/berth-scheduler/berth/fingerprint"
	"github.com/berth-scheduler/berth/internal/base/durable"
	"github.com/berth-scheduler/berth/internal/base/retry"
	"github.com/berth-scheduler/berth/internal/resource/cni"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const (
	// A pass reads back an entry for each peer, so larger clusters get longer pauses.
	pause, pausePerPeer = time.Second, 500 * time.Microsecond

	stateName = "cluster-network"
)

// Config is what an Overlay connects.
type Config struct {
	Settings fingerprint.Config
	Bridge   *network.Manager
	// Node returns the node's description, with its ID.
	Node func() *structs.Node
	// Report is told the bridge's subnets, and why it should take no work, when either changes.
	Report func(subnets []netip.Prefix, problem string)
	// Reserve, if it is set, is then also told the ports that no allocation may take, since the next keys need them.
	Reserve func([]structs.HostListener)
	// Deferred leaves the host alone until Need is called.
	Deferred bool
	Log      hclog.Logger
}

// state is what lets a node go on without servers.
type state struct {
	Topology topology
	Layout   network.Layout
	// These name the devices that this client may have made.
	devices
}

// Overlay is a node's part of the cluster network.
type Overlay struct {
	config   Config
	store    durable.Dir[state]
	keyStore durable.Dir[keyring]
	changed  chan struct{}
	needed   sync.Once

	mu       sync.Mutex
	deferred bool
	state    state
	unsaved  bool
	keys     keyring
	reported *status
	reporter reporter
	// built is what the last pass left, or nil if that is no base for changes. before has the peers that have changed since, as they were.
	built       *built
	before      map[string]peer
	userspace   bool
	fitted      int    // the MTU that running allocations were last given
	unreachable string // as last logged
}

type status struct {
	subnets []netip.Prefix
	ports   []uint16
	problem string
}

// Open reads what was saved, applies it and makes the first report.
func Open(config Config) (*Overlay, error) {
	o, err := load(config)
	if err != nil {
		return nil, err
	}
	if !reflect.DeepEqual(o.state, state{}) {
		if o.state.devices != (devices{}) && len(o.state.Layout.Cluster) > 0 {
			o.state.Layout.Tunnels = o.tunnelNames()
		}
		config.Bridge.RestoreLayout(o.state.Layout)
	}
	o.pass()
	return o, nil
}

// Obstacles says which of the host's firewalls would drop the traffic of the bridge,
// or of the cluster network as it was last saved. It changes nothing.
func Obstacles(settings fingerprint.Config, node *structs.Node) error {
	o, err := load(Config{Settings: settings, Node: func() *structs.Node { return node }})
	if err != nil {
		o = &Overlay{config: Config{Settings: settings.WithDefaults()}} // The bridge can be checked without it.
	}
	layout, under, _ := o.wantedLayout() // Without an underlay there is no tunnel to check.
	return firewall.Foresee(o.config.Settings.BridgeName, layout.Firewall(), o.peers(under))
}

func load(config Config) (*Overlay, error) {
	config.Settings = config.Settings.WithDefaults()
	o := &Overlay{
		config: config, deferred: config.Deferred, changed: make(chan struct{}, 1),
		store:    durable.Dir[state]{Path: config.Settings.StateDir, Format: 1},
		keyStore: durable.Dir[keyring]{Path: config.Settings.StateDir, Format: 1},
		before:   map[string]peer{}, reporter: reporter{due: make(chan struct{}, 1)},
	}
	switch saved, err := o.store.Load(stateName); {
	case err == nil:
		o.state = *saved
	case !errors.Is(err, fs.ErrNotExist):
		return nil, err
	}
	switch saved, err := o.keyStore.Load(keysName); {
	case err == nil:
		o.keys = *saved
	case !errors.Is(err, fs.ErrNotExist):
		return nil, err
	}
	return o, nil
}

// Run keeps the host equal to the topology until ctx ends. The tunnels then stay, as tasks do.
func (o *Overlay) Run(ctx context.Context) {
	// A change of some peers is applied at once. The pass that follows it waits for as long as passes cost.
	earliest, due := time.Now(), time.Now().Add(pause)
	for retry.SleepOrWake(ctx, time.Until(due), o.changed) {
		if o.applyPeers() && time.Now().Before(earliest) {
			due = earliest
			continue
		}
		rest := time.Duration(o.pass()) * pausePerPeer
		earliest, due = time.Now().Add(rest), time.Now().Add(pause+rest)
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if err := o.save(); err != nil {
		o.config.Log.Warn("the next agent needs the servers to learn of the latest nodes", "error", err)
	}
}

// Need says that an allocation is about to use the bridge, and ends the deferral.
func (o *Overlay) Need() {
	if !o.config.Deferred {
		return
	}
	o.needed.Do(func() {
		o.mu.Lock()
		o.deferred = false
		o.mu.Unlock()
		o.pass()
	})
}

// pass compares the host with the topology, does all that is due, and returns the number of peers.
func (o *Overlay) pass() int {
	o.mu.Lock()
	defer o.mu.Unlock()
	var problems []string
	note := func(err error) {
		if err != nil {
			problems = append(problems, err.Error())
		}
	}
	o.built, o.before = nil, map[string]peer{}
	layout, under, err := o.wantedLayout()
	note(err)
	note(o.changeLayout(layout))
	note(o.renewKeys())

	wanted := o.wantedDevices(layout)
	build := under != nil && !o.deferred
	if !o.deferred {
		note(o.removeDevices(wanted, true))
	}
	if build {
		o.noteDevices(wanted)
	}
	note(o.save())
	note(o.config.Bridge.Guard(o.peers(under)))
	var done *plan
	if build {
		var problem error
		done, problem = o.buildTunnels(under)
		note(problem)
		note(o.fitAllocations())
	}
	if !o.deferred {
		note(o.removeDevices(wanted, false))
	}
	if o.save() != nil { // A peer that has moved must not move back after a restart.
		done = nil
	}
	o.prepareReport(done)
	if under != nil && len(problems) == 0 {
		note(o.unpublished())
	}

	if now := (&status{o.state.Layout.Subnets, o.wireGuardPorts(), strings.Join(problems, "; ")}); !reflect.DeepEqual(now, o.reported) {
		o.reported = now
		if o.config.Reserve != nil {
			o.config.Reserve(listenersOn(now.ports))
		}
		o.config.Report(now.subnets, now.problem)
	}
	return len(o.state.Topology.Peers)
}

// wantedLayout also returns the underlay, if there are to be tunnels and there can be.
func (o *Overlay) wantedLayout() (network.Layout, *underlay, error) {
	settings, t := o.config.Settings, o.state.Topology
	if t.Network == nil {
		return network.Layout{Subnets: cni.ParseSubnets(settings.BridgeSubnet, settings.BridgeSubnetIPv6)}, nil, nil
	}
	layout, tunnels := network.Layout{Subnets: t.Own, Cluster: t.Network.CIDRs}, t.tunnels()
	switch {
	case t.Network.Backend == structs.ClusterBackendNone || len(t.Own) == 0:
		return layout, nil, nil
	case len(tunnels.Generations) == 0:
		return layout, nil, fmt.Errorf("this client does not know the cluster network's backend %q: upgrade it", t.Network.Backend)
	}
	layout.Tunnels, layout.MTU = o.tunnelNames(), o.state.Layout.MTU
	under, err := findUnderlay(endpointOf(o.config.Node()), append(o.tunnelNames(), settings.BridgeName)...)
	if err == nil {
		err = under.carries(t.Own, tunnels)
	}
	if err != nil {
		return layout, nil, err
	}
	layout.MTU = under.innerMTU(tunnels)
	return layout, under, nil
}

// peers returns who may send to the bridge and the tunnels. VXLAN is guarded from before its device is made until that is removed.
func (o *Overlay) peers(under *underlay) firewall.Peers {
	var peers firewall.Peers
	t := o.state.Topology
	for _, peer := range t.Peers {
		if peer.Endpoint.IsValid() {
			peers.Addresses = append(peers.Addresses, peer.Endpoint)
		}
	}
	slices.SortFunc(peers.Addresses, netip.Addr.Compare)
	if o.state.Tunnel != "" {
		peers.Tunnel = firewall.Tunnel{Port: vxlanPort, ID: vxlanID}
		if under != nil {
			peers.Tunnel.Device, peers.Tunnel.Address = under.device, under.endpoint
		}
	}
	if ports := o.wireGuardPorts(); len(ports) > 0 && !o.deferred {
		peers.WireGuard = firewall.WireGuard{Ports: ports, Sealed: sealed(t.Network.CIDRs, under), Through: o.tunnelNames()}
		if under != nil {
			peers.WireGuard.Device, peers.WireGuard.Address = under.device, under.endpoint
		}
	}
	return peers
}

// wireGuardPorts returns both if either is in use, since the next keys need the other.
func (o *Overlay) wireGuardPorts() []uint16 {
	if !slices.ContainsFunc(o.state.Topology.tunnels().Generations, isWireGuard) {
		return nil
	}
	return []uint16{structs.Generation(1).Port(), structs.Generation(2).Port()}
}

func listenersOn(ports []uint16) (listeners []structs.HostListener) {
	for _, port := range ports {
		for _, address := range []netip.Addr{netip.IPv4Unspecified(), netip.IPv6Unspecified()} {
			listeners = append(listeners, structs.HostListener{Address: address, Port: int(port), Protocol: "udp", Program: "berth-wireguard"})
		}
	}
	return listeners
}

// fitAllocations gives running allocations the MTU of the tunnels. One that starts during a change may have got the old.
func (o *Overlay) fitAllocations() error {
	mtu := o.state.Layout.MTU
	if mtu == o.fitted && !o.state.Topology.tunnels().Changing() {
		return nil
	}
	if err := o.config.Bridge.FitMTU(); err != nil {
		return fmt.Errorf("cannot give allocations the MTU %d: %w", mtu, err)
	}
	o.fitted = mtu
	return nil
}

func (o *Overlay) changeLayout(layout network.Layout) error {
	users, err := o.config.Bridge.ChangeLayout(layout)
	if now := o.config.Bridge.Layout(); !reflect.DeepEqual(now, o.state.Layout) {
		o.state.Layout, o.unsaved = now, true
	}
	switch {
	case err != nil:
		return fmt.Errorf("cannot move the bridge to %s: %w", describe(layout.Subnets), err)
	case users > 0:
		return fmt.Errorf("allocations still use the bridge's old %s: "+
			"stop them, or move them to other nodes, and it changes to %s by itself",
			describe(o.state.Layout.Subnets), describe(layout.Subnets))
	}
	return nil
}

func describe(subnets []netip.Prefix) string {
	switch len(subnets) {
	case 0:
		return "the next free block"
	case 1:
		return "subnet " + subnets[0].String()
	}
	return fmt.Sprintf("subnets %s and %s", subnets[0], subnets[1])
}

func (o *Overlay) save() error {
	if !o.unsaved {
		return nil
	}
	if err := o.store.Save(stateName, &o.state); err != nil {
		return fmt.Errorf("cannot save the bridge's subnets (%w): make room in the client's state directory", err)
	}
	o.unsaved = false
	return nil
}
