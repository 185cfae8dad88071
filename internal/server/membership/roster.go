// Package membership keeps the list of servers: it finds the cluster, adds and removes
// servers, and raises the feature level when all of them support it.
package membership

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/base/retry"
	"github.com/berth-scheduler/berth/internal/server/consensus"
	"github.com/berth-scheduler/berth/internal/server/controller"
	"github.com/berth-scheduler/berth/internal/server/leadership"
	"github.com/berth-scheduler/berth/internal/server/state"
	"github.com/berth-scheduler/berth/internal/transport/rpc"
)

// period is how often the leader asks the other servers how they are.
const period = 500 * time.Millisecond

// Config is what a Roster needs. server.Config describes the settings.
type Config struct {
	Name, Region, Datacenter string
	Address                  string // of this server's RPC port
	// WrappingKeys has the fingerprints of the keys in this server's key file.
	WrappingKeys []string

	BootstrapExpect     int
	RetryJoin           []string
	DeadServerThreshold time.Duration
	KeepDeadServers     bool
	MinQuorum           int
	MaxVoterLag         uint64

	Dir     *consensus.Dir
	Replica *consensus.Replica
	Leader  *leadership.Tracker
	Store   *state.Store
	Write   func(context.Context, state.Command) (*state.Result, error)
	Guard   rpc.Guard
	Log     hclog.Logger
}

// Roster is this server's view of the other servers.
type Roster struct {
	config        Config
	peers         *peers
	founding      sync.Mutex
	stopSearching func()
}

// New returns a Roster that does nothing until Start.
func New(config Config) *Roster { return &Roster{config: config, peers: newPeers(config.Guard)} }

// Start answers other servers' calls on a port, and searches for the cluster whenever there is no leader. Close must follow.
func (r *Roster) Start(ctx context.Context, port *rpc.Server) {
	r.handleCalls(port)
	ctx, cancel := context.WithCancel(ctx)
	var search sync.WaitGroup
	search.Go(func() { r.searchForCluster(ctx) })
	r.stopSearching = func() {
		cancel()
		search.Wait()
	}
}

// Close ends the search and the connections to other servers.
func (r *Roster) Close() {
	r.peers.close()
	r.stopSearching()
}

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
func (r *Roster) Members(ctx context.Context) []Member {
	servers := r.config.Replica.Members()
	replies := r.greet(ctx, addressesOf(servers))
	heard := r.peers.lastHeard()
	leader := r.config.Replica.Leader().ID
	members := make([]Member, len(servers))
	for i, server := range servers {
		member := Member{Voter: server.Voter, Leader: server.ID == leader}
		if server.ID == r.config.Replica.ID() { // its address may have changed
			replies[i].greeting = r.greeting()
		}
		if greeting := replies[i].greeting; greeting != nil && greeting.Member.ID == server.ID {
			member.Member = greeting.Member
			member.Alive = true
			member.LastIndex = greeting.LastIndex
		} else if last := heard[server.Address].member; last.ID == server.ID {
			member.Member = last
		}
		member.ID, member.Address = server.ID, server.Address
		members[i] = member
	}
	if ctx.Err() == nil {
		r.peers.members.Store(&members)
	}
	return members
}

// lastMembers returns the last answer of Members, which the leader keeps fresh.
func (r *Roster) lastMembers() []Member {
	if members := r.peers.members.Load(); members != nil {
		return *members
	}
	return nil
}

// Keep is the leader's task to give newcomers a vote, remove dead servers and raise the feature level.
// It calls afterwards at the end of each pass, when the level may have risen.
func (r *Roster) Keep(ctx context.Context, afterwards func(context.Context) error) {
	silentSince := map[string]time.Time{}
	loop := controller.Loop{
		Log: r.config.Log, Goal: "update the list of servers", Period: period, Backoff: retry.Backoff{First: period, Limit: period},
	}
	loop.Run(ctx, func(ctx context.Context) (time.Time, error) {
		members, now := r.Members(ctx), time.Now()
		silence := map[string]time.Time{}
		for _, member := range members {
			if !member.Alive {
				silence[member.ID] = cmp.Or(silentSince[member.ID], now)
			}
		}
		silentSince = silence
		dead := func(m Member) bool {
			return !m.Alive && !r.config.KeepDeadServers && now.Sub(silence[m.ID]) >= r.config.DeadServerThreshold
		}
		if ctx.Err() != nil { // nobody has answered for that reason alone
			return time.Time{}, ctx.Err()
		}
		return time.Time{}, errors.Join(r.fix(ctx, members, dead), r.raiseFeatureLevel(ctx, members), afterwards(ctx))
	})
}

// fix makes at most one change.
func (r *Roster) fix(ctx context.Context, members []Member, dead func(Member) bool) error {
	liveVoters := 0
	for _, member := range members {
		if member.Alive && member.Voter {
			liveVoters++
		}
	}
	replica := r.config.Replica
	for _, member := range members {
		caughtUp := member.LastIndex > 0 && member.LastIndex+r.config.MaxVoterLag >= replica.Indexes().Applied
		switch {
		case member.ID == replica.ID() && member.Address != r.config.Address:
			return replica.PutMember(ctx, consensus.Member{ID: member.ID, Address: r.config.Address, Voter: true})
		case member.Alive && !member.Voter && caughtUp:
			r.config.Log.Info("giving a server a vote", "name", member.Name, "address", member.Address)
			return replica.PutMember(ctx, consensus.Member{ID: member.ID, Address: member.Address, Voter: true})
		// A dead voter stays until it is replaced. Without it the cluster
		// would survive no more failures, and with it, it can simply return.
		case dead(member) && (!member.Voter || liveVoters >= max(r.config.BootstrapExpect, r.config.MinQuorum, 3)):
			r.config.Log.Warn("removing a dead server", "name", member.Name, "address", member.Address)
			return replica.RemoveMember(ctx, member.ID)
		}
	}
	return nil
}

// add adds a server, without a vote until it has caught up.
func (r *Roster) add(ctx context.Context, member *rpc.Member) error {
	if _, err := r.config.Leader.AwaitLeading(ctx); err != nil {
		return err
	}
	if level := r.config.Store.Snapshot().Cluster().FeatureLevel; member.FeatureLevel < level {
		return errkind.New(errkind.Conflict, "the cluster is at feature level %d, and server %q supports %d: upgrade it",
			level, member.Name, member.FeatureLevel)
	}
	id, address := member.ID, member.Address
	for _, server := range r.config.Replica.Members() {
		switch {
		case server.Address != address:
		case server.ID == id:
			return nil
		case server.ID == r.config.Replica.ID():
			return errkind.New(errkind.Conflict, "server %q advertises %s, which is the leader's address", member.Name, address)
		default: // its predecessor lost its data, and with that the right to its vote
			if err := r.config.Replica.RemoveMember(ctx, server.ID); err != nil {
				return err
			}
		}
	}
	r.config.Log.Info("adding a server", "name", member.Name, "address", address)
	// For a voter with a new address, this changes only the address.
	return r.config.Replica.PutMember(ctx, consensus.Member{ID: id, Address: address})
}

func (r *Roster) remove(ctx context.Context, member *rpc.Member) error {
	if err := r.RemovePeer(ctx, member.ID); errkind.KindOf(err) != errkind.NotFound {
		return err
	}
	return nil
}

// RemovePeer takes the server with the given ID or address out of Raft's
// configuration. One that still runs will join again.
func (r *Roster) RemovePeer(ctx context.Context, idOrAddress string) error {
	if _, err := r.config.Leader.AwaitLeading(ctx); err != nil {
		return err
	}
	servers := r.config.Replica.Members()
	i := slices.IndexFunc(servers, func(p consensus.Member) bool { return p.ID == idOrAddress || p.Address == idOrAddress })
	switch {
	case i < 0:
		return errkind.New(errkind.NotFound, "no server has the ID or address %q: see `berth operator raft list-peers`", idOrAddress)
	case servers[i].ID == r.config.Replica.ID():
		return errkind.New(errkind.Conflict, "server %q is the leader: stop it first, so that another takes over", r.config.Name)
	}
	if err := r.config.Replica.RemoveMember(ctx, servers[i].ID); err != nil {
		return errkind.New(errkind.Unavailable, "the server may not have been removed: %w", err)
	}
	return nil
}

// StepDown hands leadership to another server, if this one has it and there is
// another. It spares the cluster an election when the server is about to stop.
func (r *Roster) StepDown(ctx context.Context) error {
	otherVoter := func(p consensus.Member) bool { return p.ID != r.config.Replica.ID() && p.Voter }
	if !r.config.Replica.IsLeader() || !slices.ContainsFunc(r.config.Replica.Members(), otherVoter) {
		return nil
	}
	// Raft's own choice may be a server that has just died.
	var err error
	for _, member := range r.Members(ctx) {
		if member.Alive && member.Voter && member.ID != r.config.Replica.ID() {
			err = r.config.Replica.TransferLeadership(ctx, consensus.Member{ID: member.ID, Address: member.Address})
			if err == nil {
				return nil
			}
		}
	}
	return cmp.Or(err, errors.New("no other server is there to take over"))
}

// Leave steps down and takes the server out of Raft's configuration, for good
// unless it is restarted. The only server stays. Close must follow.
func (r *Roster) Leave(ctx context.Context) error {
	if len(r.config.Replica.Members()) <= 1 {
		return nil
	}
	r.stopSearching()
	if err := r.StepDown(ctx); err != nil {
		return err
	}
	_, err := leadership.Call(ctx, r.config.Leader, rpc.Leave, new(r.member()), func(context.Context, *rpc.Member) (*rpc.Empty, error) {
		return nil, consensus.ErrNotLeader // it is about to hear so
	})
	return err
}

// Peers returns the RPC addresses of the servers in Raft's configuration.
func (r *Roster) Peers() []string { return addressesOf(r.config.Replica.Members()) }

func addressesOf(servers []consensus.Member) []string {
	addresses := make([]string, len(servers))
	for i, server := range servers {
		addresses[i] = server.Address
	}
	return addresses
}

// Addresses returns the addresses of those servers that are not known by a name.
func (r *Roster) Addresses() []netip.Addr {
	var addresses []netip.Addr
	for _, server := range r.config.Replica.Members() {
		if address, err := netip.ParseAddrPort(server.Address); err == nil {
			addresses = append(addresses, address.Addr())
		}
	}
	return addresses
}
