package server

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/server/consensus"
	"github.com/berth-scheduler/berth/internal/transport/rpc"
)

const (
	rosterPeriod = 500 * time.Millisecond
)

// Member is a server in Raft's configuration. Of one that has never answered
// this server, only ID and Address are known.
type Member struct {
	rpc.Member
	Voter     bool
	Leader    bool
	Alive     bool
	LastIndex uint64
}

// Members asks every server in Raft's configuration how it is. It needs no leader.
func (s *Server) Members(ctx context.Context) []Member {
	servers := s.consensus.Members()
	replies, heard := s.greet(ctx, addressesOf(servers)), s.peers.acquaintances()
	leader := s.consensus.Leader().ID
	members := make([]Member, len(servers))
	for i, server := range servers {
		member := Member{Voter: server.Voter, Leader: server.ID == leader}
		if server.ID == s.consensus.ID() { // its address may have changed
			replies[i].greeting = s.greeting()
		}
		if greeting := replies[i].greeting; greeting != nil && greeting.Member.ID == server.ID {
			member.Member, member.Alive, member.LastIndex = greeting.Member, true, greeting.LastIndex
		} else if last := heard[server.Address].member; last.ID == server.ID {
			member.Member = last
		}
		member.ID, member.Address = server.ID, server.Address
		members[i] = member
	}
	if ctx.Err() == nil {
		s.peers.members.Store(&members)
	}
	return members
}

// lastMembers returns the last answer of Members, which the leader keeps fresh.
func (s *Server) lastMembers() []Member {
	if members := s.peers.members.Load(); members != nil {
		return *members
	}
	return nil
}

// keepRoster gives newcomers a vote, removes dead servers and raises the feature level.
func (s *Server) keepRoster(ctx context.Context) {
	silentSince := map[string]time.Time{}
	for {
		members, now := s.Members(ctx), time.Now()
		silence := map[string]time.Time{}
		for _, member := range members {
			if !member.Alive {
				silence[member.ID] = cmp.Or(silentSince[member.ID], now)
			}
		}
		silentSince = silence
		dead := func(m Member) bool {
			return !m.Alive && !s.config.KeepDeadServers && now.Sub(silence[m.ID]) >= s.config.DeadServerThreshold
		}
		if ctx.Err() != nil {
			return
		}
		if err := errors.Join(s.mendRoster(ctx, members, dead), s.raiseFeatureLevel(ctx, members), s.storeSettings(ctx)); err != nil && ctx.Err() == nil {
			s.log.Warn("cannot update the list of servers", "error", err)
		}
		if !pause(ctx, rosterPeriod) {
			return
		}
	}
}

// mendRoster makes at most one change.
func (s *Server) mendRoster(ctx context.Context, members []Member, dead func(Member) bool) error {
	liveVoters := 0
	for _, member := range members {
		if member.Alive && member.Voter {
			liveVoters++
		}
	}
	for _, member := range members {
		id, address := member.ID, member.Address
		switch own := s.config.RPCAdvertise.String(); {
		case id == s.consensus.ID() && address != own:
			return s.consensus.PutMember(ctx, consensus.Member{ID: id, Address: own, Voter: true})
		case member.Alive && !member.Voter && member.LastIndex > 0 && member.LastIndex+s.config.MaxVoterLag >= s.consensus.Indexes().Applied:
			s.log.Info("giving a server a vote", "name", member.Name, "address", address)
			return s.consensus.PutMember(ctx, consensus.Member{ID: id, Address: address, Voter: true})
		// A dead voter stays until it is replaced. Without it the cluster
		// would survive no more failures, and with it, it can simply return.
		case dead(member) && (!member.Voter || liveVoters >= max(s.config.BootstrapExpect, s.config.MinQuorum, 3)):
			s.log.Warn("removing a dead server", "name", member.Name, "address", address)
			return s.consensus.RemoveMember(ctx, id)
		}
	}
	return nil
}

// enrol adds a server, without a vote until it has caught up.
func (s *Server) enrol(ctx context.Context, member *rpc.Member) error {
	if _, err := s.awaitLeading(ctx); err != nil {
		return err
	}
	if level := s.store.Snapshot().Cluster().FeatureLevel; member.FeatureLevel < level {
		return errkind.New(errkind.Conflict, "the cluster is at feature level %d, and server %q supports %d: upgrade it", level, member.Name, member.FeatureLevel)
	}
	id, address := member.ID, member.Address
	for _, server := range s.consensus.Members() {
		switch {
		case server.Address != address:
		case server.ID == id:
			return nil
		case server.ID == s.consensus.ID():
			return errkind.New(errkind.Conflict, "server %q advertises %s, which is the leader's address", member.Name, address)
		default: // its predecessor lost its data, and with that the right to its vote
			if err := s.consensus.RemoveMember(ctx, server.ID); err != nil {
				return err
			}
		}
	}
	s.log.Info("adding a server", "name", member.Name, "address", address)
	// For a voter with a new address, this changes only the address.
	return s.consensus.PutMember(ctx, consensus.Member{ID: id, Address: address})
}

func (s *Server) dismiss(ctx context.Context, member *rpc.Member) error {
	if err := s.RemovePeer(ctx, member.ID); errkind.KindOf(err) != errkind.NotFound {
		return err
	}
	return nil
}

// RemovePeer takes the server with the given ID or address out of Raft's
// configuration. One that still runs will join again.
func (s *Server) RemovePeer(ctx context.Context, idOrAddress string) error {
	if _, err := s.awaitLeading(ctx); err != nil {
		return err
	}
	servers := s.consensus.Members()
	i := slices.IndexFunc(servers, func(p consensus.Member) bool { return p.ID == idOrAddress || p.Address == idOrAddress })
	switch {
	case i < 0:
		return errkind.New(errkind.NotFound, "no server has the ID or address %q: see `berth operator raft list-peers`", idOrAddress)
	case servers[i].ID == s.consensus.ID():
		return errkind.New(errkind.Conflict, "server %q is the leader: stop it first, so that another takes over", s.config.Name)
	}
	if err := s.consensus.RemoveMember(ctx, servers[i].ID); err != nil {
		return errkind.New(errkind.Unavailable, "the server may not have been removed: %w", err)
	}
	return nil
}

// StepDown hands leadership to another server, if this one has it and there is
// another. It spares the cluster an election when the server is about to stop.
func (s *Server) StepDown(ctx context.Context) error {
	otherVoter := func(p consensus.Member) bool { return p.ID != s.consensus.ID() && p.Voter }
	if !s.consensus.IsLeader() || !slices.ContainsFunc(s.consensus.Members(), otherVoter) {
		return nil
	}
	// Raft's own choice of heir may be a server that has just died.
	var err error
	for _, member := range s.Members(ctx) {
		if member.Alive && member.Voter && member.ID != s.consensus.ID() {
			err = s.consensus.TransferLeadership(ctx, consensus.Member{ID: member.ID, Address: member.Address})
			if err == nil {
				return nil
			}
		}
	}
	return cmp.Or(err, errors.New("no other server is there to take over"))
}

// Leave steps down and takes the server out of Raft's configuration, for good
// unless it is restarted. The only server stays. Close must follow.
func (s *Server) Leave(ctx context.Context) error {
	if len(s.consensus.Members()) <= 1 {
		return nil
	}
	s.stopSearching()
	if err := s.StepDown(ctx); err != nil {
		return err
	}
	_, err := callLeader(ctx, s, rpc.Leave, new(s.member()), func(context.Context, *duties, *rpc.Member) (*rpc.Empty, error) {
		return nil, errNotLeader // it is about to hear so
	})
	return err
}

// Leader returns the RPC address of the leader, or "" if there is none.
func (s *Server) Leader() string { return s.consensus.Leader().Address }

// Peers returns the RPC addresses of the servers in Raft's configuration.
func (s *Server) Peers() []string { return addressesOf(s.consensus.Members()) }

func addressesOf(servers []consensus.Member) []string {
	addresses := make([]string, len(servers))
	for i, server := range servers {
		addresses[i] = server.Address
	}
	return addresses
}
