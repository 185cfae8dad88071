package server

import (
	"context"
	"fmt"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/feature"
	"github.com/berth-scheduler/berth/internal/resource/ipam"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Write checks a command, commits it, and returns its result once it is applied here. It fails unless this server leads.
func (s *Server) Write(ctx context.Context, command state.Command) (*state.Result, error) {
	if err := s.check(command); err != nil {
		return nil, err
	}
	term, err := s.AwaitLeading(ctx)
	if err != nil {
		return nil, err
	}
	if err := s.consensus.CheckWritable(term.Number); err != nil {
		return nil, err
	}
	if leading := s.leading.Load(); leading != nil {
		defer leading.planner.Announce(command)()
	}
	return s.propose(term.Ctx, command)()
}

// propose is the second half of Write, for the leader's own commands that share commits or come before its term is open
// to others. Commands are applied in the order of the calls. The function returned waits for the outcome.
func (s *Server) propose(ctx context.Context, command state.Command) func() (*state.Result, error) {
	entry, err := s.encode(command)
	if err != nil {
		return func() (*state.Result, error) { return nil, err }
	}
	release, err := s.reserveRoom(command)
	if err != nil {
		return func() (*state.Result, error) { return nil, err }
	}
	outcome := s.consensus.Propose(ctx, entry)
	return func() (*state.Result, error) {
		defer release()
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
		if err := s.Roster.RequireLevel(need.Level, need.Field); err != nil {
			return nil, err
		}
	}
	entry, err := state.Encode(command)
	if err != nil {
		return nil, fmt.Errorf("encode %T: %w", command, err)
	}
	return entry, nil
}

// check refuses bad input before it costs an entry in the log. Unlike
// the state machine's checks, these may change from one release to the next.
func (s *Server) check(command state.Command) error {
	switch c := command.(type) {
	case *state.Put[structs.Namespace]:
		return checkNamespace(c.Row)
	case *state.Put[structs.NodePool]:
		return state.CheckName("node pool", c.Row.Name)
	case *state.Put[structs.IPPool]:
		if err := ipam.CheckPool(c.Row); err != nil {
			return errkind.New(errkind.Invalid, "%w", err)
		}
	case *state.Put[structs.ACLPolicy]:
		return checkPolicy(c.Row)
	case *state.CreateToken:
		return checkToken(c.Record.Token.Name, c.Record.Token.Type, c.Record.Token.Policies)
	case *state.UpdateToken:
		return checkToken(c.Name, c.Type, c.Policies)
	case *state.SetEligibility:
		if c.Eligibility != structs.NodeEligible && c.Eligibility != structs.NodeIneligible {
			return errkind.New(errkind.Invalid, "eligibility must be %q or %q, not %q", structs.NodeEligible, structs.NodeIneligible, c.Eligibility)
		}
	case *state.StopJob:
		return s.checkEvalPriority(c.EvalPriority)
	case *state.ScaleJob:
		return s.checkScaling(c)
	}
	return nil
}
