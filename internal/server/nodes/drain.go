package nodes

import (
	"context"
	"fmt"
	"time"

	"github.com/berth-scheduler/berth/internal/base/horizon"
	"github.com/berth-scheduler/berth/internal/feature"
	"github.com/berth-scheduler/berth/internal/server/state"
	"github.com/berth-scheduler/berth/internal/transport/rpc"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// maxHoldsListed keeps the line that a node logs readable.
const maxHoldsListed = 5

func (s *Service) drainSelf(ctx context.Context, request *rpc.DrainRequest) (*rpc.Empty, error) {
	node, err := identify(s.config.Store.Snapshot(), &request.Credentials)
	if err != nil {
		return nil, err
	}
	if err := s.config.Roster.RequireLevel(feature.SelfDrain, "drain_on_shutdown"); err != nil {
		return nil, err
	}
	stamp := state.NewStamp()
	allowed := time.Duration(min(max(request.DeadlineMillis, 0), horizon.Max.Milliseconds())) * time.Millisecond
	_, err = s.config.Write(ctx, &state.DrainSelf{
		Stamp: stamp, NodeID: node.ID, Deadline: stamp.Time + int64(allowed), IgnoreSystemJobs: request.IgnoreSystemJobs,
	})
	return &rpc.Empty{}, err
}

func (s *Service) readDrain(ctx context.Context, credentials *rpc.Credentials) (*rpc.DrainProgress, error) {
	// A deposed leader might show the end of an earlier drain.
	if err := s.config.Leader.AwaitConsistent(ctx); err != nil {
		return nil, err
	}
	snapshot := s.config.Store.Snapshot()
	node, err := identify(snapshot, credentials)
	if err != nil || node.Drain == nil {
		return &rpc.DrainProgress{}, err
	}
	progress := &rpc.DrainProgress{Status: node.Drain.Status}
	for _, hold := range snapshot.DrainHolds(node, time.Now()) {
		line := fmt.Sprintf("allocation %.8s: %s", hold.AllocID, hold.Message)
		if len(progress.Waiting) < maxHoldsListed {
			progress.Waiting = append(progress.Waiting, line)
		}
		if hold.Cause == structs.DrainDataCopying {
			progress.Copying = append(progress.Copying, line)
		}
	}
	return progress, nil
}

func (s *Service) reopenNode(ctx context.Context, credentials *rpc.Credentials) (*rpc.Empty, error) {
	node, err := identify(s.config.Store.Snapshot(), credentials)
	if err == nil && node.ClosedItself() {
		_, err = s.config.Write(ctx, &state.ReopenNode{Stamp: state.NewStamp(), NodeID: node.ID})
	}
	return &rpc.Empty{}, err
}
