package server

import (
	"context"

	"github.com/berth-scheduler/berth/internal/refusal"
	"github.com/berth-scheduler/berth/internal/rpc"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func (s *Server) handleDiskCalls() {
	handleNodeCall(s, rpc.ReviewEnded, func(r *rpc.EndedRequest) string { return r.Credentials.NodeID }, s.reviewEnded)
	handleNodeCall(s, rpc.FindDisk, func(r *rpc.DiskRequest) string { return r.Credentials.NodeID }, s.findDisk)
}

func (s *Server) reviewEnded(ctx context.Context, _ *duties, request *rpc.EndedRequest) (*rpc.Ended, error) {
	// The node deletes what the answer leaves out, so it must not come from a deposed leader.
	if err := s.AwaitConsistent(ctx); err != nil {
		return nil, err
	}
	snapshot := s.store.Snapshot()
	node, err := identify(snapshot, &request.Credentials)
	if err != nil {
		return nil, err
	}
	return &rpc.Ended{Cluster: snapshot.Cluster().Origin(), Listed: snapshot.DataClaims(node.ID, request.IDs)}, nil
}

func (s *Server) findDisk(ctx context.Context, _ *duties, request *rpc.DiskRequest) (*rpc.DiskSource, error) {
	// The allocation starts empty if the answer says so, so that must not come from a deposed leader.
	if err := s.AwaitConsistent(ctx); err != nil {
		return nil, err
	}
	snapshot := s.store.Snapshot()
	alloc, err := diskTaker(snapshot, &request.Credentials, request.AllocID)
	if err != nil {
		return nil, err
	}
	source := snapshot.DataSource(alloc)
	answer := &rpc.DiskSource{Absent: source.Absent, Wait: source.Wait}
	if holder := source.Holder; holder != nil {
		answer.AllocID, answer.NodeID = holder.ID, holder.NodeID
		if node := snapshot.Node(holder.NodeID); node != nil {
			answer.NodeName = node.Name
		}
	}
	return answer, nil
}

// diskTaker returns an allocation of the calling node that may take over an ephemeral disk.
func diskTaker(snapshot *state.Snapshot, credentials *rpc.Credentials, allocID string) (*structs.Allocation, error) {
	node, err := identify(snapshot, credentials)
	if err != nil {
		return nil, err
	}
	alloc := snapshot.Alloc(allocID)
	if alloc == nil || alloc.NodeID != node.ID || alloc.DesiredStatus != structs.AllocDesiredRun || alloc.Ended() ||
		alloc.Withheld() || !alloc.Group().KeepsDisk() {
		return nil, refusal.New(refusal.Forbidden, "allocation %.8s does not wait on node %s for an ephemeral disk", allocID, node.Name)
	}
	return alloc, nil
}
