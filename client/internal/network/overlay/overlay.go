// Package overlay makes a node part of the cluster network. It gives the bridge
// the node's blocks, and keeps a VXLAN tunnel to the other nodes' blocks.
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
	// Deferred leaves the host alone until Need is called.
	Deferred bool
	Log      hclog.Logger
}

// state is what lets a node go on without servers.
type state struct {
	Topology topology
	Layout   network.Layout
	// Tunnel names the device that this client may have made.
	Tunnel string `json:",omitempty"`
}

// Overlay is a node's part of the cluster network.
type Overlay struct {
	config  Config
	store   durable.Dir[state]
	changed chan struct{}
	needed  sync.Once

	mu           sync.Mutex
	deferred     bool
	state, saved state
	reported     *report
	unreachable  string // as last logged
}

type report struct {
	subnets []netip.Prefix
	problem string
}

// Open reads what was saved, applies it and makes the first report.
func Open(config Config) (*Overlay, error) {
	o, err := load(config)
	if err != nil {
		return nil, err
	}
	if !reflect.DeepEqual(o.state, state{}) {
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
		store: durable.Dir[state]{Path: config.Settings.StateDir, Format: 1},
	}
	switch saved, err := o.store.Load(stateName); {
	case err == nil:
		o.state, o.saved = *saved, *saved
	case !errors.Is(err, fs.ErrNotExist):
		return nil, err
	}
	return o, nil
}

// Run keeps the host equal to the topology until ctx ends. The tunnel then stays, as tasks do.
func (o *Overlay) Run(ctx context.Context) {
	for wait := pause; retry.SleepOrWake(ctx, wait, o.changed); {
		wait = pause + time.Duration(o.pass())*pausePerPeer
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

// pass does all that is due, and returns the number of peers.
func (o *Overlay) pass() int {
	o.mu.Lock()
	defer o.mu.Unlock()
	var problems []string
	note := func(err error) {
		if err != nil {
			problems = append(problems, err.Error())
		}
	}
	layout, under, err := o.wantedLayout()
	note(err)
	note(o.changeLayout(layout))

	name := append(layout.Tunnels, "")[0]
	if old := o.state.Tunnel; old != "" && old != name && !o.deferred {
		if err := removeTunnel(old); err != nil {
			note(err)
		} else {
			o.state.Tunnel = ""
		}
	}
	build := under != nil && !o.deferred
	if build && o.state.Tunnel == "" {
		o.state.Tunnel = name
	}
	note(o.save())
	note(o.config.Bridge.Guard(o.peers(under)))
	if build {
		note(o.buildTunnel(layout, under))
	}

	if now := (&report{o.state.Layout.Subnets, strings.Join(problems, "; ")}); !reflect.DeepEqual(now, o.reported) {
		o.reported = now
		o.config.Report(now.subnets, now.problem)
	}
	return len(o.state.Topology.Peers)
}

// wantedLayout also returns the underlay, if there is to be a tunnel and there can be.
func (o *Overlay) wantedLayout() (network.Layout, *underlay, error) {
	settings, t := o.config.Settings, o.state.Topology
	if t.Network == nil {
		return network.Layout{Subnets: cni.ParseSubnets(settings.BridgeSubnet, settings.BridgeSubnetIPv6)}, nil, nil
	}
	layout := network.Layout{Subnets: t.Own, Cluster: t.Network.CIDRs}
	switch {
	case t.Network.Backend == structs.ClusterBackendNone || len(t.Own) == 0:
		return layout, nil, nil
	case t.Network.Backend != structs.ClusterBackendVXLAN:
		return layout, nil, fmt.Errorf("this client does not know the cluster network's backend %q: upgrade it", t.Network.Backend)
	}
	layout.Tunnels, layout.MTU = cni.Bridge{Device: settings.BridgeName}.Tunnels(), o.state.Layout.MTU
	under, err := findUnderlay(endpointOf(o.config.Node()), settings.BridgeName, layout.Tunnels[0])
	if err == nil {
		err = under.carries(t.Own)
	}
	if err != nil {
		return layout, nil, err
	}
	layout.MTU = under.innerMTU()
	return layout, under, nil
}

// peers returns who may send to the bridge and the tunnel. A tunnel is guarded from before it is made until it is removed.
func (o *Overlay) peers(under *underlay) firewall.Peers {
	var peers firewall.Peers
	for _, peer := range o.state.Topology.Peers {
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
	return peers
}

func (o *Overlay) changeLayout(layout network.Layout) error {
	users, err := o.config.Bridge.ChangeLayout(layout)
	o.state.Layout = o.config.Bridge.Layout()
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
	if reflect.DeepEqual(o.state, o.saved) {
		return nil
	}
	if err := o.store.Save(stateName, &o.state); err != nil {
		return fmt.Errorf("cannot save the bridge's subnets (%w): make room in the client's state directory", err)
	}
	o.saved = o.state
	return nil
}

func (o *Overlay) buildTunnel(layout network.Layout, under *underlay) error {
	t := o.state.Topology
	subnets := slices.DeleteFunc(slices.Clone(o.state.Layout.Subnets), func(subnet netip.Prefix) bool {
		return slices.Contains(t.Own, subnet)
	})
	plan := planTunnel(o.config.Node().ID, t, under, subnets)
	if plan.unreachable != o.unreachable && plan.unreachable != "" {
		o.config.Log.Warn(plan.unreachable)
	}
	o.unreachable = plan.unreachable
	err := applyTunnel(layout.Tunnels[0], plan, o.config.Log)
	if err != nil { // It may have been changed under the first try.
		err = applyTunnel(layout.Tunnels[0], plan, o.config.Log)
	}
	if err != nil {
		return fmt.Errorf("tunnel %s: %w", layout.Tunnels[0], err)
	}
	return plan.problem
}
