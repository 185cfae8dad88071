package httpapi

import (
	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/refusal"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const binpack = "binpack"

func (h *handler) readSchedulerConfiguration(r *request) error {
	snapshot, err := h.current(r)
	if err != nil {
		return err
	}
	may, index := snapshot.Preemption()
	h.setReadHeaders(r, index)
	return r.reply(api.SchedulerConfigurationResponse{SchedulerConfig: &api.SchedulerConfiguration{
		SchedulerAlgorithm: binpack, MemoryOversubscriptionEnabled: true, CreateIndex: 1, ModifyIndex: index,
		PreemptionConfig: api.PreemptionConfig{
			SystemSchedulerEnabled: may.System, SysBatchSchedulerEnabled: may.SysBatch,
			BatchSchedulerEnabled: may.Batch, ServiceSchedulerEnabled: may.Service,
		},
	}})
}

func (h *handler) setSchedulerConfiguration(r *request) error {
	var command state.SetPreemption
	if r.query.Has("cas") {
		command.ExpectIndex = new(r.uintParam("cas", 64))
	}
	body := api.SchedulerConfiguration{MemoryOversubscriptionEnabled: true}
	switch err := r.decode(&body); {
	case err != nil:
		return err
	case r.badParam != nil:
		return r.badParam
	case body.SchedulerAlgorithm != "" && body.SchedulerAlgorithm != binpack:
		return invalid("the only SchedulerAlgorithm is %q: give a job a spread block to spread it", binpack)
	case body.RejectJobRegistration || body.PauseEvalBroker || !body.MemoryOversubscriptionEnabled:
		return invalid("only PreemptionConfig can be changed: registration and scheduling cannot be paused, and memory_max is always allowed")
	}
	may := body.PreemptionConfig
	command.Preemption = structs.Preemption{
		System: may.SystemSchedulerEnabled, SysBatch: may.SysBatchSchedulerEnabled, Batch: may.BatchSchedulerEnabled, Service: may.ServiceSchedulerEnabled,
	}
	index, err := h.Server.SetPreemption(r.Context(), command)
	if err != nil && refusal.KindOf(err) != refusal.Conflict {
		return err
	}
	setIndex(r.w, index)
	return r.reply(api.SchedulerSetResponse{Updated: err == nil, Index: index})
}
