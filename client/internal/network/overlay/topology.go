package overlay

import (
	"context"
	"net/netip"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/base/notify"
	"github.com/berth-scheduler/berth/internal/base/retry"
	"github.com/berth-scheduler/berth/internal/transport/rpc"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// watchGrace is how long after its time a watch may still be answered.
const watchGrace = 15 * time.Second

// topology is the sum of what the servers have said.
type topology struct {
	settings
	Peers map[string]peer `json:",omitempty"` // by node ID
}

// settings is the part of a topology that concerns all peers.
type settings struct {
	Network *structs.ClusterNetwork `json:",omitempty"`
	Own     []netip.Prefix          `json:",omitempty"`
	Tunnels *structs.Tunnels        `json:",omitempty"`
	Joined  uint64                  `json:",omitempty"`
	// Published is what the servers tell the other nodes of this one.
	Published structs.TunnelEnds `json:",omitzero"`
}

func (s settings) tunnels() structs.Tunnels {
	if s.Tunnels != nil {
		return *s.Tunnels
	}
	return structs.TunnelsOf(s.Network)
}

// A peer that does not exist has no blocks.
type peer struct {
	Blocks   []netip.Prefix
	Endpoint netip.Addr
	Ends     structs.TunnelEnds `json:",omitzero"`
	// Moved is the last change of tunnels in which a handshake with it succeeded in the target.
	Moved uint64 `json:",omitempty"`
}

// has reports whether the peer is in a tunnel that the cluster keeps. One without keys has never known another than VXLAN.
func (p peer) has(g structs.Generation) bool {
	if g == structs.GenerationVXLAN {
		return p.Ends.VXLAN || len(p.Ends.Keys) == 0
	}
	_, found := p.Ends.Key(g)
	return found
}

func (o *Overlay) applyUpdate(update *rpc.Topology) {
	o.mu.Lock()
	defer o.mu.Unlock()
	t, next := &o.state.Topology, settings{}
	if update.Network != nil {
		next = settings{update.Network, update.Own, update.Tunnels, update.Joined, update.Reported.Ends}
	}
	if !reflect.DeepEqual(t.settings, next) {
		t.settings = next
		o.built = nil
		o.unsaved = true
	}
	if update.Complete || update.Network == nil {
		listed := make(map[string]bool, len(update.Routes))
		for _, route := range update.Routes {
			listed[route.NodeID] = true
		}
		for id := range t.Peers {
			if !listed[id] {
				o.setPeer(id, peer{})
			}
		}
	}
	for _, route := range update.Routes {
		o.setPeer(route.NodeID, peer{route.CIDRs, route.Endpoint, route.Ends, t.Peers[route.NodeID].Moved})
	}
	o.reporter.stored = update.Reported
	notify.Send(o.changed)
}

func (o *Overlay) setPeer(id string, next peer) {
	t := &o.state.Topology
	old := t.Peers[id]
	if slices.Equal(old.Blocks, next.Blocks) && old.Endpoint == next.Endpoint && old.Ends.Equal(next.Ends) {
		return
	}
	if _, changed := o.before[id]; !changed {
		o.before[id] = old
	}
	o.unsaved = true
	switch {
	case len(next.Blocks) == 0:
		delete(t.Peers, id)
	case t.Peers == nil:
		t.Peers = map[string]peer{id: next}
	default:
		t.Peers[id] = next
	}
}

// Follow takes the topology from the servers, and tells them of the node's tunnels, from when it is registered until ctx ends.
func (o *Overlay) Follow(ctx context.Context, servers *rpc.Client, credentials rpc.Credentials, registered <-chan struct{}) {
	select {
	case <-ctx.Done():
	case <-registered:
	}
	var reporting sync.WaitGroup
	defer reporting.Wait()
	reporting.Go(func() { o.sendReports(ctx, servers, credentials) })

	var backoff retry.Backoff
	request, warned := &rpc.WatchRequest{Credentials: credentials}, false
	for ctx.Err() == nil {
		call, cancel := context.WithTimeout(ctx, rpc.WatchTimeout+watchGrace)
		update, err := rpc.WatchNetwork.Call(call, servers, request)
		cancel()
		switch {
		case ctx.Err() != nil:
		case err != nil:
			level := hclog.Debug
			if !isPassing(err) && !warned {
				level = hclog.Warn
				warned = true
			}
			o.config.Log.Log(level, "cannot follow the cluster network; trying again", "error", err)
			request.After = 0
			backoff.Wait(ctx)
		case max(update.Index, 1) < request.After && !update.Complete: // The servers went back to a snapshot.
			request.After = 0
		default:
			o.applyUpdate(update)
			request.After = max(update.Index, 1)
			warned = false
			backoff.Reset()
		}
	}
}

// isPassing reports whether an error is left to the node's registration, which tells of servers that are away, and fixes a purge.
func isPassing(err error) bool {
	kind := errkind.KindOf(err)
	return kind == errkind.Unavailable || kind == errkind.NotFound
}
