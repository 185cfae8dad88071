package membership

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/base/version"
	"github.com/berth-scheduler/berth/internal/feature"
	"github.com/berth-scheduler/berth/internal/server/consensus"
	"github.com/berth-scheduler/berth/internal/server/controller"
	"github.com/berth-scheduler/berth/internal/server/leadership"
	"github.com/berth-scheduler/berth/internal/transport/rpc"
)

// There is no gossip. A server without a leader greets the addresses that it
// knows. If one of them has a leader, it asks to join. If none has ever been in
// a cluster, and BootstrapExpect or more all name the same founders, the one
// with the lowest ID starts the cluster with them.

const (
	searchPeriod = 250 * time.Millisecond
	// founderMemory is how long a silent server still counts as a founder.
	founderMemory = 10 * time.Second
	warningPeriod = 15 * time.Second
)

func (r *Roster) member() rpc.Member {
	return rpc.Member{
		ID: r.config.Replica.ID(), Name: r.config.Name, Address: r.config.Address,
		Region: r.config.Region, Datacenter: r.config.Datacenter, Version: version.Number,
		ClusterID: r.config.Dir.ClusterID(), Expect: r.config.BootstrapExpect, FeatureLevel: feature.Latest,
	}
}

func (r *Roster) greeting() *rpc.Greeting {
	r.founding.Lock()
	defer r.founding.Unlock()
	return &rpc.Greeting{
		Member: r.member(), Started: len(r.config.Replica.Members()) > 0, Leader: r.config.Leader.Leader(),
		LastIndex: r.config.Replica.Indexes().Applied, Founders: r.founders(), WrappingKeys: r.config.WrappingKeys,
	}
}

// founders returns, by ID, this server and those lately heard that expect to start a cluster.
func (r *Roster) founders() []rpc.Member {
	founders := []rpc.Member{r.member()}
	for _, heard := range r.peers.lastHeard() {
		if heard.member.Expect > 0 && heard.member.ID != r.config.Replica.ID() && time.Since(heard.at) < founderMemory {
			founders = append(founders, heard.member)
		}
	}
	slices.SortFunc(founders, func(a, b rpc.Member) int { return strings.Compare(a.ID, b.ID) })
	return founders
}

func (r *Roster) handleCalls(port *rpc.Server) {
	rpc.Hello.Handle(port, func(_ context.Context, peer *rpc.Peer, member *rpc.Member) (*rpc.Greeting, error) {
		if err := r.checkMember(peer, member); err != nil {
			return nil, err
		}
		r.peers.note(*member)
		return r.greeting(), nil
	})
	rpc.Join.Handle(port, func(ctx context.Context, peer *rpc.Peer, member *rpc.Member) (*rpc.Empty, error) {
		if err := r.checkMember(peer, member); err != nil {
			return nil, err
		}
		return &rpc.Empty{}, r.add(ctx, member)
	})
	rpc.Leave.Handle(port, func(ctx context.Context, peer *rpc.Peer, member *rpc.Member) (*rpc.Empty, error) {
		if err := r.checkMember(peer, member); err != nil {
			return nil, err
		}
		return &rpc.Empty{}, r.remove(ctx, member)
	})
}

func (r *Roster) checkMember(peer *rpc.Peer, member *rpc.Member) error {
	own := r.config.Dir.ClusterID()
	switch {
	case !peer.IsServer():
		return errkind.New(errkind.Forbidden, "only a server may make this call")
	case member.Region != r.config.Region:
		return errkind.New(errkind.Conflict, "server %q is in region %q and server %q in %q: a cluster has one region",
			member.Name, member.Region, r.config.Name, r.config.Region)
	case own != "" && member.ClusterID != "" && own != member.ClusterID:
		return errkind.New(errkind.Conflict,
			"servers %q and %q have the data of different clusters: empty the data directory of the one that is to join",
			member.Name, r.config.Name)
	case member.ID == r.config.Replica.ID() && member.Address != r.config.Address:
		return errkind.New(errkind.Conflict, "servers %q and %q have copies of one data directory: empty one of them",
			member.Name, r.config.Name)
	}
	return nil
}

// searchForCluster runs for the server's life, so that one that was removed
// while it was away, or has a new address, finds its way back.
func (r *Roster) searchForCluster(ctx context.Context) {
	nextWarning := time.Now().Add(leadership.Timeout) // a search is no news while the servers start
	controller.Loop{}.Run(ctx, func(ctx context.Context) (time.Time, error) {
		err := r.config.Dir.RecordCluster(r.config.Store.Snapshot().Cluster().ID)
		if r.config.Leader.Leader() == "" {
			err = errors.Join(err, r.search(ctx))
		}
		if err != nil && ctx.Err() == nil && time.Now().After(nextWarning) {
			nextWarning = time.Now().Add(warningPeriod)
			r.config.Log.Warn("still looking for the cluster", "cause", err)
		}
		return time.Now().Add(searchPeriod + rand.N(searchPeriod)), nil
	})
}

func (r *Roster) search(ctx context.Context) error {
	addresses := slices.Concat(r.config.RetryJoin, r.Peers())
	for _, founder := range r.founders() {
		addresses = append(addresses, founder.Address)
	}
	replies := r.greet(ctx, slices.Compact(slices.Sorted(slices.Values(addresses))))
	// Those that only the others have heard of must be asked too.
	var further []string
	for _, reply := range replies {
		if reply.err != nil || reply.greeting.Started {
			continue
		}
		for _, founder := range reply.greeting.Founders {
			if !slices.Contains(addresses, founder.Address) {
				addresses = append(addresses, founder.Address)
				further = append(further, founder.Address)
			}
		}
	}
	replies = append(replies, r.greet(ctx, further)...)

	var failures []error
	started := false
	for _, reply := range replies {
		switch {
		case reply.err != nil:
			failures = append(failures, fmt.Errorf("%s: %w", reply.address, reply.err))
		case reply.greeting.Leader != "" && reply.greeting.Leader != r.config.Address:
			ctx, cancel := context.WithTimeout(ctx, leadership.Timeout)
			defer cancel()
			_, err := rpc.Join.Call(ctx, r.peers.client(reply.greeting.Leader), new(r.member()))
			return err
		default:
			started = started || reply.greeting.Started
		}
	}
	err := errors.New("the cluster has no leader: most of its servers must be up and reach each other")
	if !started {
		err = r.bootstrap(replies)
	}
	if err == nil {
		return nil
	}
	return errors.Join(append([]error{err}, failures...)...)
}

// bootstrap starts the cluster, if that falls to this server.
func (r *Roster) bootstrap(replies []reply) error {
	// While this is held no greeting goes out, so a newcomer either is among
	// the founders or hears that the cluster has started.
	r.founding.Lock()
	defer r.founding.Unlock()
	founders, expect := r.founders(), r.config.BootstrapExpect
	if expect == 0 {
		return errors.New("no server of retry_join is in a cluster yet, and this one has no bootstrap_expect")
	}
	if len(founders) < expect {
		return fmt.Errorf("%d of the %d servers of bootstrap_expect are found", len(founders), expect)
	}
	var voters []consensus.Member
	for _, founder := range founders {
		agrees := func(other reply) bool {
			return other.err == nil && other.greeting.Member == founder && slices.Equal(other.greeting.Founders, founders)
		}
		if founder.Expect != expect {
			return fmt.Errorf("server %q has bootstrap_expect = %d and this one %d: make them the same", founder.Name, founder.Expect, expect)
		}
		if !slices.ContainsFunc(replies, agrees) {
			return fmt.Errorf("server %q does not see the same servers as this one", founder.Name)
		}
		voters = append(voters, consensus.Member{ID: founder.ID, Address: founder.Address})
	}
	if founders[0].ID != r.config.Replica.ID() {
		return nil
	}
	r.config.Log.Info("starting a new cluster", "servers", len(founders))
	return r.config.Replica.Bootstrap(voters)
}
