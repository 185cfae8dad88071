package overlay

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"

	"github.com/berth-scheduler/berth/client/internal/network"
	"github.com/berth-scheduler/berth/client/internal/network/wireguard"
	"github.com/berth-scheduler/berth/internal/resource/cni"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// devices has the names of a node's tunnels, or "" for those that it lacks.
type devices struct {
	Tunnel    string                      `json:",omitempty"` // VXLAN's
	WireGuard [structs.TunnelSlots]string `json:",omitzero"`
}

func (d devices) nameOf(g structs.Generation) string {
	if isWireGuard(g) {
		return d.WireGuard[g.Slot()]
	}
	return d.Tunnel
}

// vxlan describes that device.
type vxlan struct {
	mac      mac
	endpoint netip.Addr
	mtu      int
}

// hop is where a route leads. It has a gateway only in VXLAN.
type hop struct {
	index   int
	gateway netip.Addr
}

// built is what a pass found and made.
type built struct {
	planner
	// indexes has the interfaces of the tunnels that exist.
	indexes   map[structs.Generation]int
	wireGuard [structs.TunnelSlots]*wireguard.Device
	// foreign has the destinations of the host's other routes.
	foreign map[netip.Prefix]bool
}

func (o *Overlay) tunnelNames() []string {
	return cni.Bridge{Device: o.config.Settings.BridgeName}.Tunnels()
}

func (o *Overlay) openWireGuard(name string) *wireguard.Device {
	return wireguard.Open(name, filepath.Join(o.config.Settings.StateDir, "wireguard"))
}

// ownTunnels returns those of the cluster's that this node can be in.
func (o *Overlay) ownTunnels() []structs.Generation {
	return slices.DeleteFunc(slices.Clone(o.state.Topology.tunnels().Generations), func(g structs.Generation) bool {
		_, hasKey := o.keys.find(g)
		return isWireGuard(g) && !hasKey
	})
}

func (o *Overlay) wantedDevices(layout network.Layout) (wanted devices) {
	if len(layout.Tunnels) == 0 {
		return wanted
	}
	for _, g := range o.ownTunnels() {
		if isWireGuard(g) {
			wanted.WireGuard[g.Slot()] = layout.Tunnels[1+g.Slot()]
		} else {
			wanted.Tunnel = layout.Tunnels[0]
		}
	}
	return wanted
}

// noteDevices precedes their making, so that a later agent removes them whatever happens to this one.
func (o *Overlay) noteDevices(wanted devices) {
	made := &o.state.devices
	old := *made
	made.Tunnel = cmp.Or(made.Tunnel, wanted.Tunnel)
	for slot := range made.WireGuard {
		made.WireGuard[slot] = cmp.Or(made.WireGuard[slot], wanted.WireGuard[slot])
	}
	o.unsaved = o.unsaved || *made != old
}

// removeDevices removes those that are not wanted. Those that are only renamed must go before
// their successors come, since they have their ports. The others go once their routes have moved.
func (o *Overlay) removeDevices(wanted devices, renamed bool) (failures error) {
	remove := func(name *string, wanted string, remove func(string) error) {
		if *name == "" || *name == wanted || renamed != (wanted != "") {
			return
		}
		if err := remove(*name); err != nil {
			failures = cmp.Or(failures, fmt.Errorf("remove tunnel %s: %w", *name, err))
			return
		}
		o.config.Log.Info("removed a tunnel", "device", *name)
		*name, o.unsaved = "", true
	}
	remove(&o.state.Tunnel, wanted.Tunnel, removeVXLAN)
	for slot := range wanted.WireGuard {
		remove(&o.state.WireGuard[slot], wanted.WireGuard[slot], func(name string) error { return o.openWireGuard(name).Remove() })
	}
	return failures
}

// buildTunnels returns the plan if the host now matches it, which it may although there is a problem.
func (o *Overlay) buildTunnels(under *underlay) (done *plan, problem error) {
	t := o.state.Topology
	b := &built{planner: planner{tunnels: t.tunnels(), own: o.ownTunnels(), under: under, hosts: hostsInside(t, under)}}
	b.outgoing = slices.DeleteFunc(slices.Clone(o.state.Layout.Subnets), func(subnet netip.Prefix) bool {
		return slices.Contains(t.Own, subnet)
	})
	done, err := o.sync(b)
	if err != nil { // It may have been changed under the first try.
		done, err = o.sync(b)
	}
	warning, problem := b.explainUnreachable(done.unreachable, t.Peers)
	if warning != o.unreachable && warning != "" {
		o.config.Log.Warn(warning)
	}
	o.unreachable = warning
	if err != nil {
		return nil, err
	}
	o.built = b
	return done, cmp.Or(problem, done.overlap)
}

// sync goes on after a failure, so that a new tunnel that cannot be made does not keep the old one from its repair.
func (o *Overlay) sync(b *built) (*plan, error) {
	t := o.state.Topology
	b.indexes = map[structs.Generation]int{}
	want := b.plan(t.Peers)
	var answered []wireguard.PublicKey
	var failure error
	for _, g := range b.own {
		var err error
		if isWireGuard(g) {
			var keys []wireguard.PublicKey
			keys, err = o.syncWireGuard(b, g, want)
			answered = append(answered, keys...)
		} else {
			err = o.syncVXLAN(b, want)
		}
		if err != nil {
			failure = cmp.Or(failure, fmt.Errorf("tunnel %s: %w", o.state.nameOf(g), err))
		}
	}
	if o.markMoved(b.tunnels, answered) {
		probing := want
		want = b.plan(t.Peers)
		failure = cmp.Or(failure, b.changeWireGuard(probing, want))
	}
	// A route comes last, so that no packet takes it before it leads somewhere.
	have, foreign, err := readRoutes(indexesOf(o.tunnelNames()))
	if err != nil {
		return want, cmp.Or(failure, err)
	}
	b.foreign = foreign
	routes, conflict := b.hops(want)
	return want, cmp.Or(failure, changeRoutes(have, routes), conflict)
}

// adopt does what a tunnel of either kind needs once its device exists.
func (o *Overlay) adopt(b *built, g structs.Generation, index int) error {
	b.indexes[g] = index
	acceptAnyPath(o.state.nameOf(g))
	return syncAddresses(index, b.addresses(o.state.Topology.Own))
}

func (o *Overlay) syncVXLAN(b *built, want *plan) error {
	index, err := ensureVXLAN(o.state.Tunnel, vxlan{macOf(o.config.Node().ID), b.under.endpoint, b.under.innerMTU(b.tunnels)}, o.config.Log)
	if err != nil {
		return err
	}
	errAddresses := o.adopt(b, structs.GenerationVXLAN, index) // The neighbours go with a device's last address.
	have, err := readVXLAN(index)
	if err != nil {
		return err
	}
	return cmp.Or(errAddresses, changeVXLAN(index, have, want))
}

func (o *Overlay) syncWireGuard(b *built, g structs.Generation, want *plan) (answered []wireguard.PublicKey, err error) {
	key, _ := o.keys.find(g)
	device := o.openWireGuard(o.state.nameOf(g))
	status, err := device.Sync(wireguard.Config{
		Key: key.Private, Port: g.Port(), MTU: b.under.innerMTU(b.tunnels), Peers: want.peers[g.Slot()], Used: key.Used,
	})
	if status.Index != 0 {
		err = cmp.Or(err, o.adopt(b, g, status.Index))
	}
	if err != nil {
		return nil, err
	}
	if !key.Used {
		o.config.Log.Info("created an encrypted tunnel", "device", o.state.nameOf(g), "port", g.Port(), "userspace", status.Userspace)
	}
	b.wireGuard[g.Slot()], o.userspace = device, status.Userspace
	return status.Answered, o.markUsed(g)
}

// markMoved reports whether any of the keys is a peer's in the target.
func (o *Overlay) markMoved(tunnels structs.Tunnels, answered []wireguard.PublicKey) (moved bool) {
	if len(answered) == 0 {
		return false
	}
	keys := make(map[wireguard.PublicKey]bool, len(answered))
	for _, key := range answered {
		keys[key] = true
	}
	for id, peer := range o.state.Topology.Peers {
		if key, found := peer.Ends.Key(tunnels.Target()); found && keys[key.Public] {
			peer.Moved = tunnels.Change
			o.state.Topology.Peers[id] = peer
			o.unsaved, moved = true, true
		}
	}
	return moved
}

func (b *built) changeWireGuard(have, want *plan) (failure error) {
	for slot, device := range b.wireGuard {
		if device != nil {
			failure = cmp.Or(failure, device.Change(have.peers[slot], want.peers[slot]))
		}
	}
	return failure
}

// hops returns a plan's routes. It neither changes nor shadows one that leads elsewhere.
func (b *built) hops(p *plan) (hops map[netip.Prefix]hop, conflict error) {
	hops = make(map[netip.Prefix]hop, len(p.routes))
	var conflicts []netip.Prefix
	for block, g := range p.routes {
		switch index := b.indexes[g]; {
		case b.foreign[block]:
			conflicts = append(conflicts, block)
		case index == 0:
		case isWireGuard(g):
			hops[block] = hop{index: index}
		default:
			hops[block] = hop{index, gatewayOf(block)}
		}
	}
	if len(conflicts) > 0 {
		conflict = fmt.Errorf("the host has another route to %s, which is a node's block: remove it with `ip route del %[1]s`",
			slices.MinFunc(conflicts, netip.Prefix.Compare))
	}
	return hops, conflict
}

// applyPeers applies the changes of peers since the last pass, at a cost that follows their number. It reads nothing
// from the host, and leaves saving to the next pass. It reports false if that should come at once.
func (o *Overlay) applyPeers() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	b, t := o.built, o.state.Topology
	if b == nil {
		return false
	}
	after, newEndpoints := make(map[string]peer, len(o.before)), false
	for id, old := range o.before {
		now := t.Peers[id]
		if slices.ContainsFunc(t.Network.CIDRs, func(cidr netip.Prefix) bool { return cidr.Contains(now.Endpoint) }) {
			return false // It changes what the others' routes may be.
		}
		after[id] = now
		newEndpoints = newEndpoints || now.Endpoint != old.Endpoint
	}
	have, want := b.plan(o.before), b.plan(after)
	o.before = map[string]peer{}
	err := b.changeWireGuard(have, want)
	if index, hasVXLAN := b.indexes[structs.GenerationVXLAN]; hasVXLAN {
		if newEndpoints {
			_ = o.config.Bridge.Guard(o.peers(b.under)) // The next pass reports it.
		}
		err = errors.Join(err, changeVXLAN(index, have, want))
	}
	oldRoutes, _ := b.hops(have)
	routes, conflict := b.hops(want)
	return errors.Join(err, conflict, changeRoutes(oldRoutes, routes)) == nil
}
