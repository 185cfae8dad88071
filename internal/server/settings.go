package server

import (
	"context"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/feature"
	"github.com/berth-scheduler/berth/internal/server/state"
)

// storeSettings makes the leader's limits on jobs the cluster's, once its feature level allows,
// and gives a cluster the leader's defaults for what was never set.
func (s *Server) storeSettings(ctx context.Context) error {
	snapshot := s.store.Snapshot()
	if snapshot.Has(feature.JobAdmission) && snapshot.JobLimits() != s.config.JobLimits {
		if _, err := s.propose(ctx, &state.SetJobLimits{Limits: s.config.JobLimits})(); err != nil {
			return err
		}
	}
	const neverSet = 1
	preemption, index := snapshot.Preemption()
	command, wanted := &state.SetPreemption{Preemption: preemption, ExpectIndex: &index}, false
	if s.config.DefaultPreemption != nil && index == neverSet {
		command.Preemption = *s.config.DefaultPreemption
		wanted = true
	}
	if _, chosen := snapshot.Oversubscription(); s.config.NoOversubscription && !chosen && snapshot.Has(feature.JobAdmission) {
		command.Oversubscription = new(false)
		wanted = true
	}
	if wanted {
		if _, err := s.propose(ctx, command)(); errkind.KindOf(err) != errkind.Conflict { // an operator came first
			return err
		}
	}
	return nil
}
