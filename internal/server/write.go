package server

import (
	"context"
	"fmt"
	"time"

	"github.com/berth-scheduler/berth/internal/base/uuid"
	"github.com/berth-scheduler/berth/internal/feature"
	"github.com/berth-scheduler/berth/internal/server/state"
)

// write commits a command and returns its result once it is applied here.
func (s *Server) write(ctx context.Context, command state.Command) (*state.Result, error) {
	duties, err := s.awaitLeading(ctx)
	if err != nil {
		return nil, err
	}
	if err := s.consensus.CheckWritable(duties.term); err != nil {
		return nil, err
	}
	return s.propose(duties.ctx, command)()
}

// propose is the one way into the Raft log. Commands are applied in the order of the calls.
// The function returned waits for the outcome.
func (s *Server) propose(ctx context.Context, command state.Command) func() (*state.Result, error) {
	entry, err := s.encode(command)
	if err != nil {
		return func() (*state.Result, error) { return nil, err }
	}
	outcome := s.consensus.Propose(ctx, entry)
	return func() (*state.Result, error) {
		applied, err := outcome()
		if err != nil {
			return nil, err
		}
		result := applied.(*state.Result)
		return result, result.Err
	}
}

// encode refuses a command above the cluster's feature level. A server skips
// the fields that it does not know, and would differ from then on.
func (s *Server) encode(command state.Command) ([]byte, error) {
	if !s.store.Snapshot().Has(feature.Latest) {
		need := state.Needs(command)
		if err := s.requireLevel(need.Level, need.Field); err != nil {
			return nil, err
		}
	}
	entry, err := state.Encode(command)
	if err != nil {
		return nil, fmt.Errorf("encode %T: %w", command, err)
	}
	return entry, nil
}

func newStamp() state.Stamp { return state.Stamp{Time: time.Now().UnixNano(), Seed: uuid.New()} }
