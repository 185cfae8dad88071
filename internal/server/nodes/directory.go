package nodes

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/base/retry"
	"github.com/berth-scheduler/berth/internal/feature"
	"github.com/berth-scheduler/berth/internal/resource/directory"
	"github.com/berth-scheduler/berth/internal/server/state"
	"github.com/berth-scheduler/berth/internal/transport/rpc"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const (
	// reportPatience is how long a call waits for a report that its node has sent beside it.
	reportPatience = 5 * time.Second
	// listenerPatience is how long a stop waits for a node that does not confirm a withdrawal.
	listenerPatience = 2 * time.Second
	// commitPatience is how long a change to the directory waits for the next entry to tell the followers of its commit.
	commitPatience = 2 * time.Millisecond
)

func (s *Service) handleDirectory(port *rpc.Server) {
	port.HandleFeed(s.serveFeed)
	onLeader(s, port, rpc.AwaitListing, func(r *rpc.ListingRequest) string { return r.Credentials.NodeID }, s.awaitListing)
	onLeader(s, port, rpc.AwaitWithdrawal, func(r *rpc.WithdrawalRequest) string { return r.Credentials.NodeID }, s.awaitWithdrawal)
	rpc.AwaitListeners.Handle(port, func(ctx context.Context, peer *rpc.Peer, request *rpc.Listing) (*rpc.Withdrawal, error) {
		if !peer.IsServer() {
			return nil, errkind.New(errkind.Forbidden, "only a server may ask this")
		}
		return &rpc.Withdrawal{Awaited: s.awaitOwnListeners(ctx, request.Position)}, nil
	})
}

func (s *Service) serveFeed(ctx context.Context, request *rpc.FeedRequest, node *rpc.Listener) error {
	var known *state.NodeRecord
	return s.feed.Serve(ctx, request.After, node, func(snapshot *state.Snapshot) error {
		record := snapshot.NodeRecord(request.Credentials.NodeID)
		if record != nil && record == known {
			return nil
		}
		known = record
		_, err := identify(snapshot, &request.Credentials)
		return err
	})
}

// awaitReport returns the first state of which holds is true. Only a change to topic can make it so.
func (s *Service) awaitReport(ctx context.Context, topic state.Topic, holds func(*state.Snapshot) bool) (*state.Snapshot, error) {
	ctx, cancel := context.WithTimeout(ctx, reportPatience)
	defer cancel()
	snapshot := s.config.Store.Snapshot()
	for !holds(snapshot) {
		if ctx.Err() != nil {
			// Unavailable would have the node leave a server that is well.
			return nil, errkind.New(errkind.Conflict, "the servers have not had the node's report yet")
		}
		snapshot = s.config.Store.Wait(ctx, topic, snapshot.IndexOf(topic))
	}
	return snapshot, nil
}

func (s *Service) awaitListing(ctx context.Context, request *rpc.ListingRequest) (*rpc.Listing, error) {
	snapshot := s.config.Store.Snapshot()
	node, err := identify(snapshot, &request.Credentials)
	if err != nil || !snapshot.Has(feature.Directory) {
		return &rpc.Listing{}, err
	}
	snapshot, err = s.awaitReport(ctx, state.NodeTopic(node.ID), func(snapshot *state.Snapshot) bool {
		alloc := snapshot.Alloc(request.AllocID)
		return alloc != nil && alloc.NodeID == node.ID && directory.SameAddresses(alloc.Networks, request.Networks)
	})
	if err != nil {
		return nil, err
	}
	return &rpc.Listing{Position: snapshot.DirectoryPosition()}, nil
}

func (s *Service) awaitWithdrawal(ctx context.Context, request *rpc.WithdrawalRequest) (*rpc.Withdrawal, error) {
	snapshot := s.config.Store.Snapshot()
	_, err := identify(snapshot, &request.Credentials)
	if err != nil || !snapshot.Has(feature.Directory) || !snapshot.HasWorkloads() {
		return &rpc.Withdrawal{}, err
	}
	snapshot, err = s.awaitReport(ctx, state.DirectoryTopic, func(snapshot *state.Snapshot) bool {
		return !slices.ContainsFunc(request.Instances, func(key directory.InstanceKey) bool { return snapshot.Registration(key) != nil })
	})
	if err != nil {
		return nil, err
	}
	// Without another instance to go to, a call fails whatever its node knows.
	if !slices.ContainsFunc(request.Instances, func(key directory.InstanceKey) bool { return hasHealthyInstance(snapshot, key.Service) }) {
		return &rpc.Withdrawal{}, nil
	}
	return &rpc.Withdrawal{Awaited: s.awaitAllListeners(ctx, snapshot.DirectoryPosition())}, nil
}

func hasHealthyInstance(snapshot *state.Snapshot, service directory.ServiceKey) bool {
	for r := range snapshot.Service(service.Namespace, service.Name) {
		if r.Status != structs.ServiceCritical {
			return true
		}
	}
	return false
}

func (s *Service) awaitAllListeners(ctx context.Context, position directory.Position) bool {
	var awaited atomic.Bool
	var asking sync.WaitGroup
	for _, server := range s.config.Roster.Others() {
		asking.Go(func() {
			ctx, cancel := context.WithTimeout(ctx, listenerPatience+listenerPatience/4)
			defer cancel()
			if answer, err := rpc.AwaitListeners.Call(ctx, server, &rpc.Listing{Position: position}); err == nil && answer.Awaited {
				awaited.Store(true)
			}
		})
	}
	own := s.awaitOwnListeners(ctx, position)
	asking.Wait()
	return own || awaited.Load()
}

func (s *Service) awaitOwnListeners(ctx context.Context, position directory.Position) bool {
	// A caller who hangs up must not make the listeners count as silent.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), listenerPatience)
	defer cancel()
	return s.feed.AwaitListeners(ctx, position.Index)
}

// HastenDirectory is a leader's task. Raft tells followers of a commit with the next entry, or else after up to
// 100 ms, and their listeners would wait that long. So where no entry follows a change, push adds an empty one.
func (s *Service) HastenDirectory(ctx context.Context, push func(context.Context) error) {
	store := s.config.Store
	for seen := store.Snapshot(); ctx.Err() == nil; {
		seen = store.Wait(ctx, state.DirectoryTopic, seen.IndexOf(state.DirectoryTopic))
		if !seen.HasWorkloads() && s.feed.Listeners() == 0 || len(s.config.Roster.Others()) == 0 {
			continue
		}
		if retry.Sleep(ctx, commitPatience) && store.Snapshot().Index() == seen.DirectoryPosition().Index {
			_ = push(ctx) // the followers hear of it anyway
		}
	}
}
