package consensus

import (
	"context"

	"github.com/hashicorp/raft"
)

// Member is a server in Raft's configuration.
type Member struct {
	ID, Address string
	Voter       bool
}

// Members returns the latest configuration, committed or not. It is empty until this server is in a cluster.
func (r *Replica) Members() []Member {
	servers := r.servers()
	members := make([]Member, len(servers))
	for i, server := range servers {
		members[i] = Member{string(server.ID), string(server.Address), server.Suffrage == raft.Voter}
	}
	return members
}

func (r *Replica) servers() []raft.Server { return r.raft.GetConfiguration().Configuration().Servers }

// Bootstrap starts a new cluster, in which all the founders vote.
func (r *Replica) Bootstrap(founders []Member) error {
	var configuration raft.Configuration
	for _, founder := range founders {
		server := raft.Server{ID: raft.ServerID(founder.ID), Address: raft.ServerAddress(founder.Address)}
		configuration.Servers = append(configuration.Servers, server)
	}
	if err := r.raft.BootstrapCluster(configuration).Error(); err != nil {
		return err
	}
	r.campaign()
	return nil
}

// PutMember adds a server, or changes its address or gives it a vote. It never takes a vote away.
func (r *Replica) PutMember(ctx context.Context, member Member) error {
	add := r.raft.AddNonvoter
	if member.Voter {
		add = r.raft.AddVoter
	}
	return await(ctx, add(raft.ServerID(member.ID), raft.ServerAddress(member.Address), 0, enqueueTimeout))
}

// RemoveMember takes a server out of the configuration.
func (r *Replica) RemoveMember(ctx context.Context, id string) error {
	return await(ctx, r.raft.RemoveServer(raft.ServerID(id), 0, enqueueTimeout))
}
