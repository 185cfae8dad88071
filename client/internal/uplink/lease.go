package uplink

import (
	"context"
	"time"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/base/retry"
	"github.com/berth-scheduler/berth/internal/feature"
	"github.com/berth-scheduler/berth/internal/transport/rpc"
)

const (
	// minHeartbeat guards against a lease without a TTL.
	minHeartbeat = 10 * time.Millisecond
	// usualTTL stands in for the lease until there is one.
	usualTTL        = 10 * time.Second
	minLeaseTimeout = time.Second
)

// leaseTimeout is how long a server may stay silent before the next is tried.
// A heartbeat leaves half way through the lease, so the first retry is still
// within it. If server after server is silent they may only be slow, so it grows.
func leaseTimeout(ttl time.Duration, failures int) time.Duration {
	return min(max(ttl/3, minLeaseTimeout)<<min(failures/2, 5), callTimeout)
}

func (u *Uplink) holdLease(ctx context.Context) {
	attempts := retry.Attempts{Log: u.Log, Goal: "renew the node's registration"}
	ttl, silences := usualTTL, 0
	level := 0 // the cluster's, at the last registration
	for register := true; ctx.Err() == nil; {
		sent, timeout := time.Now(), leaseTimeout(ttl, silences)
		lease, err := u.renew(ctx, register, timeout)
		if err != nil {
			if time.Since(sent) >= timeout {
				silences++
			}
			register = register || errkind.KindOf(err) == errkind.NotFound
			attempts.Wait(ctx, err)
			continue
		}
		attempts.Succeeded()
		if register {
			level = lease.FeatureLevel
		} else if lease.FeatureLevel > level {
			u.Fleet.Repeat()
			u.Reregister()
		}
		ttl = lease.TTL()
		silences = 0
		register = false
		if err := u.Servers.learn(lease.Servers); err != nil {
			u.Log.Warn("cannot save the servers' addresses", "error", err)
		}
		select {
		case <-ctx.Done():
		case <-u.NodeChanged:
			register = true
		case <-u.outdated:
			register = true
		case <-u.troubled:
		case <-time.After(retry.Jitter(max(ttl*4/9, minHeartbeat))):
		}
	}
}

func (u *Uplink) renew(ctx context.Context, register bool, timeout time.Duration) (lease *rpc.Lease, err error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	sent := time.Now()
	if register {
		node := *u.Node()
		node.FeatureLevel = feature.Latest
		lease, err = rpc.Register.Call(ctx, u.RPC, &rpc.RegisterRequest{
			Credentials: u.Credentials, Node: &node, Holding: u.Fleet.Holding(), Cluster: u.Cluster.id(), IntroToken: u.introToken(ctx),
		})
	} else {
		lease, err = rpc.Heartbeat.Call(ctx, u.RPC, &u.Credentials)
	}
	if err != nil {
		return nil, err
	}
	if !register && lease.Cluster != u.Cluster.id() {
		return nil, errOtherCluster
	}
	if err := u.Cluster.join(lease.Cluster); err != nil {
		u.Log.Warn("cannot save the cluster's ID", "error", err)
	}
	u.Fleet.Heard(sent, lease.TTL())
	if register {
		u.Fleet.ReviewPorts()
		u.accepted()
	}
	return lease, nil
}

// introToken lets no failure stop a registration, since a node that the servers know needs no token.
func (u *Uplink) introToken(ctx context.Context) string {
	if u.IntroToken == nil {
		return ""
	}
	token, err := u.IntroToken(ctx)
	if err != nil {
		u.Log.Warn("cannot get the node's introduction token", "error", err)
	}
	return token
}

func (u *Uplink) accepted() {
	u.mu.Lock()
	defer u.mu.Unlock()
	// The full list shows which statuses the servers changed while the node was away.
	u.restartWatch()
	u.Services.Repeat()
	select {
	case <-u.registered:
	default:
		u.Log.Info("node registered", "node_id", u.Credentials.NodeID)
		close(u.registered)
	}
}
