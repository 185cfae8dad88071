package overlay

import (
	"context"
	"maps"
	"net/netip"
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

// topology is the sum of what the servers have said. It is replaced, never changed.
type topology struct {
	Network *structs.ClusterNetwork `json:",omitempty"`
	Own     []netip.Prefix          `json:",omitempty"`
	Peers   map[string]peer         `json:",omitempty"` // by node ID
}

type peer struct {
	Blocks   []netip.Prefix
	Endpoint netip.Addr
}

func (t topology) with(update *rpc.Topology) topology {
	if update.Network == nil {
		return topology{}
	}
	next := topology{Network: update.Network, Own: update.Own, Peers: map[string]peer{}}
	if !update.Complete {
		maps.Copy(next.Peers, t.Peers)
	}
	for _, route := range update.Routes {
		if len(route.CIDRs) == 0 {
			delete(next.Peers, route.NodeID)
		} else {
			next.Peers[route.NodeID] = peer{route.CIDRs, route.Endpoint}
		}
	}
	return next
}

func (o *Overlay) applyUpdate(update *rpc.Topology) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.state.Topology = o.state.Topology.with(update)
	notify.Send(o.changed)
}

// Follow takes the topology from the servers, from when the node is registered until ctx ends.
func (o *Overlay) Follow(ctx context.Context, servers *rpc.Client, credentials rpc.Credentials, registered <-chan struct{}) {
	select {
	case <-ctx.Done():
	case <-registered:
	}
	var backoff retry.Backoff
	request, warned := &rpc.WatchRequest{Credentials: credentials}, false
	for ctx.Err() == nil {
		call, cancel := context.WithTimeout(ctx, rpc.WatchTimeout+watchGrace)
		update, err := rpc.WatchNetwork.Call(call, servers, request)
		cancel()
		switch {
		case ctx.Err() != nil:
		case err != nil:
			// The node's registration tells of servers that are away, and fixes a purge.
			level := hclog.Debug
			if kind := errkind.KindOf(err); kind != errkind.Unavailable && kind != errkind.NotFound && !warned {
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
