package consensus

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/hashicorp/raft"
)

// ID returns this server's ID.
func (r *Replica) ID() string { return string(r.id) }

// Term returns the current term.
func (r *Replica) Term() uint64 {
	<-r.started // Raft's own goroutines may ask before raft is set
	return r.raft.CurrentTerm()
}

// Leader returns the server that this one takes for the leader, or a zero Member.
func (r *Replica) Leader() Member {
	address, id := r.raft.LeaderWithID()
	return Member{ID: string(id), Address: string(address), Voter: id != ""}
}

// IsLeader reports whether this server takes itself for the leader. Only Confirm proves it.
func (r *Replica) IsLeader() bool { return r.raft.State() == raft.Leader }

// Leadership yields true when this server is elected, and false when it stops leading.
// Two elections may arrive without the loss between them. It serves one reader.
func (r *Replica) Leadership() <-chan bool { return r.raft.LeaderCh() }

// AwaitLeaderChange returns when ctx ends, or when Leader may have changed since the last call. It serves one caller.
func (r *Replica) AwaitLeaderChange(ctx context.Context) {
	select {
	case <-ctx.Done():
	case <-r.elections:
	}
}

// LastContact returns how stale the state may be: 0 on the leader.
func (r *Replica) LastContact() time.Duration {
	if r.IsLeader() {
		return 0
	}
	return time.Since(cmp.Or(r.raft.LastContact(), r.startTime))
}

// TransferLeadership hands the lead to another voter.
func (r *Replica) TransferLeadership(ctx context.Context, to Member) error {
	return await(ctx, r.raft.LeadershipTransferToServer(raft.ServerID(to.ID), raft.ServerAddress(to.Address)))
}

// campaign spares a server that has nobody to hear from the wait for a leader:
// Raft looks for one at once when its timeout is shortened.
func (r *Replica) campaign() {
	settings := r.raft.ReloadableConfig()
	settings.HeartbeatTimeout -= time.Microsecond
	_ = r.raft.ReloadConfig(settings) // at worst, the election comes in its own time
}

// leads reports whether this server still leads in a term, and has a follower at an address.
func (r *Replica) leads(id raft.ServerID, address raft.ServerAddress, term uint64) bool {
	return r.Term() == term && r.IsLeader() &&
		slices.ContainsFunc(r.servers(), func(s raft.Server) bool { return s.ID == id && s.Address == address })
}
