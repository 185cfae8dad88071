package server

import (
	"context"

	"github.com/berth-scheduler/berth/internal/feature"
	"github.com/berth-scheduler/berth/internal/refusal"
	"github.com/berth-scheduler/berth/internal/server/state"
)

// storeSettings makes the leader's limits on jobs the cluster's, once its feature level allows,
// and gives a cluster whose preemption was never set the leader's default.
func (s *Server) storeSettings(ctx context.Context) error {
	snapshot := s.store.Snapshot()
	if snapshot.Has(feature.JobAdmission) && snapshot.JobLimits() != s.config.JobLimits {
		if _, err := s.propose(ctx, &state.SetJobLimits{Limits: s.config.JobLimits})(); err != nil {
			return err
		}
	}
	const neverSet = 1
	if _, index := snapshot.Preemption(); s.config.DefaultPreemption != nil && index == neverSet {
		_, err := s.propose(ctx, &state.SetPreemption{Preemption: *s.config.DefaultPreemption, ExpectIndex: &index})()
		if refusal.KindOf(err) != refusal.Conflict { // an operator came first
			return err
		}
	}
	return nil
}
