package server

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
	"github.com/berth-scheduler/berth/internal/transport/rpc"
)

// There is no gossip. A server without a leader greets the addresses that it
// knows. If one of them has a leader, it asks to join. If none has ever been in
// a cluster, and BootstrapExpect or more all name the same founders, the one
// with the lowest ID starts the cluster with them.

const (
	searchPeriod = 250 * time.Millisecond
	// founderMemory is how long a silent server still counts as a founder.
	founderMemory   = 10 * time.Second
	complaintPeriod = 15 * time.Second
)

func (s *Server) member() rpc.Member {
	return rpc.Member{
		ID: s.consensus.ID(), Name: s.config.Name, Address: s.config.RPCAdvertise.String(),
		Region: s.config.Region, Datacenter: s.config.Datacenter, Version: version.Number,
		ClusterID: s.dataDir.ClusterID(), Expect: s.config.BootstrapExpect, FeatureLevel: feature.Latest,
	}
}

func (s *Server) greeting() *rpc.Greeting {
	s.founding.Lock()
	defer s.founding.Unlock()
	return &rpc.Greeting{
		Member: s.member(), Started: len(s.consensus.Members()) > 0, Leader: s.Leader(),
		LastIndex: s.consensus.Indexes().Applied, Founders: s.founders(), WrappingKeys: s.keyring.fingerprints(),
	}
}

// founders returns, by ID, this server and those lately heard that expect to start a cluster.
func (s *Server) founders() []rpc.Member {
	founders := []rpc.Member{s.member()}
	for _, heard := range s.peers.acquaintances() {
		if heard.member.Expect > 0 && heard.member.ID != s.consensus.ID() && time.Since(heard.at) < founderMemory {
			founders = append(founders, heard.member)
		}
	}
	slices.SortFunc(founders, func(a, b rpc.Member) int { return strings.Compare(a.ID, b.ID) })
	return founders
}

func (s *Server) handleServerCalls() {
	rpc.ReadProgress.Handle(s.rpc, s.tellProgress)
	rpc.Hello.Handle(s.rpc, func(_ context.Context, peer *rpc.Peer, member *rpc.Member) (*rpc.Greeting, error) {
		if err := s.checkMember(peer, member); err != nil {
			return nil, err
		}
		s.peers.note(*member)
		return s.greeting(), nil
	})
	rpc.Join.Handle(s.rpc, func(ctx context.Context, peer *rpc.Peer, member *rpc.Member) (*rpc.Empty, error) {
		if err := s.checkMember(peer, member); err != nil {
			return nil, err
		}
		return &rpc.Empty{}, s.enrol(ctx, member)
	})
	rpc.Leave.Handle(s.rpc, func(ctx context.Context, peer *rpc.Peer, member *rpc.Member) (*rpc.Empty, error) {
		if err := s.checkMember(peer, member); err != nil {
			return nil, err
		}
		return &rpc.Empty{}, s.dismiss(ctx, member)
	})
}

func (s *Server) checkMember(peer *rpc.Peer, member *rpc.Member) error {
	own := s.dataDir.ClusterID()
	switch {
	case !peer.IsServer():
		return errkind.New(errkind.Forbidden, "only a server may make this call")
	case member.Region != s.config.Region:
		return errkind.New(errkind.Conflict, "server %q is in region %q and server %q in %q: a cluster has one region",
			member.Name, member.Region, s.config.Name, s.config.Region)
	case own != "" && member.ClusterID != "" && own != member.ClusterID:
		return errkind.New(errkind.Conflict, "servers %q and %q have the data of different clusters: empty the data directory of the one that is to join",
			member.Name, s.config.Name)
	case member.ID == s.consensus.ID() && member.Address != s.config.RPCAdvertise.String():
		return errkind.New(errkind.Conflict, "servers %q and %q have copies of one data directory: empty one of them", member.Name, s.config.Name)
	}
	return nil
}

// searchForCluster runs for the server's life, so that one that was removed
// while it was away, or has a new address, finds its way back.
func (s *Server) searchForCluster(ctx context.Context) {
	for complained := time.Now().Add(leaderPatience - complaintPeriod); ; {
		err := s.dataDir.RecordCluster(s.store.Snapshot().Cluster().ID)
		if s.Leader() == "" {
			err = errors.Join(err, s.search(ctx))
		}
		if err != nil && ctx.Err() == nil && time.Since(complained) > complaintPeriod {
			complained = time.Now()
			s.log.Warn("still looking for the cluster", "cause", err)
		}
		if !pause(ctx, searchPeriod+rand.N(searchPeriod)) {
			return
		}
	}
}

func (s *Server) search(ctx context.Context) error {
	addresses := slices.Concat(s.config.RetryJoin, s.Peers())
	for _, founder := range s.founders() {
		addresses = append(addresses, founder.Address)
	}
	replies := s.greet(ctx, slices.Compact(slices.Sorted(slices.Values(addresses))))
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
	replies = append(replies, s.greet(ctx, further)...)

	var failures []error
	started := false
	for _, reply := range replies {
		switch {
		case reply.err != nil:
			failures = append(failures, fmt.Errorf("%s: %w", reply.address, reply.err))
		case reply.greeting.Leader != "" && reply.greeting.Leader != s.config.RPCAdvertise.String():
			ctx, cancel := context.WithTimeout(ctx, leaderPatience)
			defer cancel()
			_, err := rpc.Join.Call(ctx, s.peers.client(reply.greeting.Leader), new(s.member()))
			return err
		default:
			started = started || reply.greeting.Started
		}
	}
	err := errors.New("the cluster has no leader: most of its servers must be up and reach each other")
	if !started {
		err = s.found(replies)
	}
	if err == nil {
		return nil
	}
	return errors.Join(append([]error{err}, failures...)...)
}

// found starts the cluster, if that falls to this server.
func (s *Server) found(replies []reply) error {
	// While this is held no greeting goes out, so a newcomer either is among
	// the founders or hears that the cluster has started.
	s.founding.Lock()
	defer s.founding.Unlock()
	founders, expect := s.founders(), s.config.BootstrapExpect
	if expect == 0 {
		return errors.New("no server of retry_join is in a cluster yet, and this one has no bootstrap_expect")
	}
	if len(founders) < expect {
		return fmt.Errorf("%d of the %d servers of bootstrap_expect are found", len(founders), expect)
	}
	var voters []consensus.Member
	for _, founder := range founders {
		agrees := func(r reply) bool {
			return r.err == nil && r.greeting.Member == founder && slices.Equal(r.greeting.Founders, founders)
		}
		if founder.Expect != expect {
			return fmt.Errorf("server %q has bootstrap_expect = %d and this one %d: make them the same", founder.Name, founder.Expect, expect)
		}
		if !slices.ContainsFunc(replies, agrees) {
			return fmt.Errorf("server %q does not see the same servers as this one", founder.Name)
		}
		voters = append(voters, consensus.Member{ID: founder.ID, Address: founder.Address})
	}
	if founders[0].ID != s.consensus.ID() {
		return nil
	}
	s.log.Info("starting a new cluster", "servers", len(founders))
	return s.consensus.Bootstrap(voters)
}
