package nodes

import (
	"context"
	"slices"
	"time"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/server/leadership"
	"github.com/berth-scheduler/berth/internal/server/state"
	"github.com/berth-scheduler/berth/internal/transport/rpc"
)

// catchUpTimeout is how long a follower waits for the state in which it is to sign.
const catchUpTimeout = time.Second

func (s *Service) readNodeKey(ctx context.Context, credentials *rpc.Credentials) (*rpc.NodeKey, error) {
	snapshot := s.config.Store.Snapshot()
	node, err := identify(snapshot, credentials)
	if err != nil {
		return nil, err
	}
	key, err := s.config.Keyring.NodeKey(ctx, snapshot.NodeRecord(node.ID))
	return &rpc.NodeKey{Secret: key, Now: time.Now().UnixNano()}, err
}

func (s *Service) signIdentities(ctx context.Context, request *rpc.SignRequest) (*rpc.Tokens, error) {
	task := rpc.TaskIdentities{AllocID: request.AllocID, Task: request.Task, Names: request.Names}
	batch, err := s.signAsLeader(ctx, &rpc.SignBatchRequest{Credentials: request.Credentials, Tasks: []rpc.TaskIdentities{task}})
	if err != nil {
		return nil, err
	}
	if refusal := batch.Tasks[0].Refusal; refusal != "" {
		return nil, errkind.New(errkind.Forbidden, "%s", refusal)
	}
	return &batch.Tasks[0], nil
}

// signBatch asks the leader first, whose state is sure to have the allocations. If that is busy, a follower signs
// once its own state is as new, so it signs nothing that the leader would not have. Only the leader refuses.
func (s *Service) signBatch(ctx context.Context, peer *rpc.Peer, request *rpc.SignBatchRequest) (*rpc.SignedBatch, error) {
	if len(request.Tasks) > rpc.MaxSignBatch {
		return nil, errkind.New(errkind.Invalid, "a batch has at most %d tasks", rpc.MaxSignBatch)
	}
	if peer.IsServer() {
		if _, err := s.config.Leader.AwaitLeading(ctx); err != nil {
			return nil, err
		}
		if request.MayDecline && s.config.Keyring.Busy() {
			return &rpc.SignedBatch{DeclinedAt: s.config.Store.Snapshot().Index()}, nil
		}
		return s.signAsLeader(ctx, request)
	}
	request.MayDecline = true
	batch, err := leadership.Call(ctx, s.config.Leader, rpc.SignBatch, request, s.signAsLeader)
	if err != nil || batch.DeclinedAt == 0 {
		return batch, err
	}
	if s.reaches(ctx, batch.DeclinedAt) {
		batch = &rpc.SignedBatch{Tasks: make([]rpc.Tokens, len(request.Tasks))}
		if s.sign(ctx, request, batch) == nil && signedAll(batch) {
			return batch, nil
		}
	}
	request.MayDecline = false
	return leadership.Call(ctx, s.config.Leader, rpc.SignBatch, request, s.signAsLeader)
}

func (s *Service) reaches(ctx context.Context, index uint64) bool {
	ctx, cancel := context.WithTimeout(ctx, catchUpTimeout)
	defer cancel()
	return s.config.Store.Wait(ctx, state.LogTopic, index-1).Index() >= index
}

func (s *Service) signAsLeader(ctx context.Context, request *rpc.SignBatchRequest) (*rpc.SignedBatch, error) {
	batch := &rpc.SignedBatch{Tasks: make([]rpc.Tokens, len(request.Tasks))}
	if s.sign(ctx, request, batch) == nil && signedAll(batch) {
		return batch, nil
	}
	// A refusal fails the task, so it must not come from a deposed leader. A token
	// from one is like any that was signed a moment earlier, and not worth a round of Raft.
	if err := s.config.Leader.AwaitConsistent(ctx); err != nil {
		return nil, err
	}
	return batch, s.sign(ctx, request, batch)
}

func (s *Service) sign(ctx context.Context, request *rpc.SignBatchRequest, batch *rpc.SignedBatch) error {
	node, err := identify(s.config.Store.Snapshot(), &request.Credentials)
	if err != nil {
		return err
	}
	return s.config.Keyring.Sign(ctx, node, request.Tasks, batch.Tasks)
}

func signedAll(batch *rpc.SignedBatch) bool {
	return !slices.ContainsFunc(batch.Tasks, func(tokens rpc.Tokens) bool { return tokens.Refusal != "" })
}
