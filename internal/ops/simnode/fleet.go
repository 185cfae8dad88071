// Package simnode simulates nodes. They speak the real RPC protocol, but only
// pretend to run their work.
package simnode

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sync/errgroup"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/base/retry"
	"github.com/berth-scheduler/berth/internal/base/uuid"
	"github.com/berth-scheduler/berth/internal/resource/directory"
	"github.com/berth-scheduler/berth/internal/transport/rpc"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const (
	connections = 4
	// inFlight registrations at once let Raft commit many in each write.
	inFlight = 512
	// callTimeout is how long a first registration waits for a server and a leader.
	callTimeout = 30 * time.Second
	// minHeartbeatTimeout is how long a heartbeat waits for its answer, however short the lease.
	minHeartbeatTimeout = 2 * time.Second

	minHeartbeat = 50 * time.Millisecond
	lastRetry    = 2 * time.Second
)

// Fleet is a set of simulated nodes that share a few connections.
type Fleet struct {
	clients []*rpc.Client
	nodes   []*node
	heard   func(*directory.Change) // nil unless the nodes listen
}

// NewFleet returns a fleet that dials the given host:port addresses.
func NewFleet(servers []string, nodes []*structs.Node, log hclog.Logger) *Fleet {
	return NewGuardedFleet(servers, nil, nodes, log)
}

// NewGuardedFleet is NewFleet with connections that guard secures.
func NewGuardedFleet(servers []string, guard rpc.Guard, nodes []*structs.Node, log hclog.Logger) *Fleet {
	fleet, complaints := new(Fleet), new(throttle)
	for range connections {
		fleet.clients = append(fleet.clients, rpc.NewSharedClient(servers, guard))
	}
	for i, spec := range nodes {
		fleet.nodes = append(fleet.nodes, &node{
			spec:       spec,
			client:     fleet.clients[i%connections],
			log:        log,
			complaints: complaints,
			// The secret follows from the ID, so that a later run can speak for the same node.
			credentials: rpc.Credentials{NodeID: spec.ID, Secret: uuid.Derive("secret of simulated node "+spec.ID, 0)},
		})
	}
	return fleet
}

// Introduce gives the nodes a token to join with. Call it before they register.
func (f *Fleet) Introduce(token string) {
	for _, n := range f.nodes {
		n.introToken = token
	}
}

// Register returns once every node is ready. The nodes send nothing afterwards.
func (f *Fleet) Register(ctx context.Context) error {
	return f.register(ctx, func(*node, time.Duration) {})
}

// Run registers the nodes, calls ready, and keeps them at work until ctx ends
// or a server refuses one for good.
func (f *Fleet) Run(ctx context.Context, ready func()) error {
	for _, client := range f.clients {
		go refuseHTTP(client.HTTPListener())
	}
	group, running := errgroup.WithContext(ctx)
	group.Go(func() error {
		// Each node starts at once, or the first would be late by the time the last is in.
		err := f.register(running, func(n *node, ttl time.Duration) {
			group.Go(func() error { return n.heartbeat(running, ttl) })
			group.Go(func() error { return n.work(running) })
			if f.heard != nil {
				group.Go(func() error { return n.listen(running, f.heard) })
			}
		})
		if err == nil {
			ready()
		}
		return err
	})
	if err := group.Wait(); ctx.Err() == nil {
		return err
	}
	return nil
}

// refuseHTTP answers until the listener is closed, or a request for logs or statistics would hang.
func refuseHTTP(listener net.Listener) {
	server := &http.Server{ReadHeaderTimeout: callTimeout, Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "the node is simulated: it has no tasks, files or statistics", http.StatusNotImplemented)
	})}
	_ = server.Serve(listener)
}

// Close ends the fleet's connections.
func (f *Fleet) Close() {
	for _, client := range f.clients {
		client.Close()
	}
}

func (f *Fleet) register(ctx context.Context, registered func(*node, time.Duration)) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(inFlight)
	for _, n := range f.nodes {
		group.Go(func() error {
			giveUp := time.Now().Add(callTimeout)
			for backoff := (retry.Backoff{Limit: lastRetry}); ; {
				lease, err := n.register(ctx)
				if err == nil {
					registered(n, lease.TTL())
					return nil
				}
				if errkind.KindOf(err) != errkind.Unavailable || time.Now().After(giveUp) || !backoff.Wait(ctx) {
					return fmt.Errorf("register node %s: %w", n.spec.Name, err)
				}
				n.complain(err)
			}
		})
	}
	return group.Wait()
}

// throttle keeps thousands of nodes from saying the same thing.
type throttle struct{ next atomic.Int64 }

func (t *throttle) do(act func()) {
	now, next := time.Now(), t.next.Load()
	if now.UnixNano() >= next && t.next.CompareAndSwap(next, now.Add(10*time.Second).UnixNano()) {
		act()
	}
}
