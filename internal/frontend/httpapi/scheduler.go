package httpapi

import (
	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/base/errkind"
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
	oversubscribes, _ := snapshot.Oversubscription()
	h.setReadHeaders(r, index)
	return r.reply(api.SchedulerConfigurationResponse{SchedulerConfig: &api.SchedulerConfiguration{
		SchedulerAlgorithm: binpack, MemoryOversubscriptionEnabled: oversubscribes, CreateIndex: 1, ModifyIndex: index,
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
	snapshot, err := h.current(r)
	if err != nil {
		return err
	}
	oversubscribes, _ := snapshot.Oversubscription()
	body := api.SchedulerConfiguration{MemoryOversubscriptionEnabled: oversubscribes}
	switch err := r.decode(&body); {
	case err != nil:
		return err
	case r.badParam != nil:
		return r.badParam
	case body.SchedulerAlgorithm != "" && body.SchedulerAlgorithm != binpack:
		return invalid("the only SchedulerAlgorithm is %q: give a job a spread block to spread it", binpack)
	case body.RejectJobRegistration || body.PauseEvalBroker:
		return invalid(
			"only PreemptionConfig and MemoryOversubscriptionEnabled can be changed: registration and scheduling cannot be paused")
	}
	if body.MemoryOversubscriptionEnabled != oversubscribes { // so that the rest can be set below this field's level
		command.Oversubscription = &body.MemoryOversubscriptionEnabled
	}
	may := body.PreemptionConfig
	command.Preemption = structs.Preemption{
		System: may.SystemSchedulerEnabled, SysBatch: may.SysBatchSchedulerEnabled,
		Batch: may.BatchSchedulerEnabled, Service: may.ServiceSchedulerEnabled,
	}
	index, err := h.write(r, &command)
	if err != nil && errkind.KindOf(err) != errkind.Conflict {
		return err
	}
	setIndex(r.w, index)
	return r.reply(api.SchedulerSetResponse{Updated: err == nil, Index: index})
}
