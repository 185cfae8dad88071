package api

// SchedulerConfiguration is the body of PUT /v1/operator/scheduler/configuration.
// Only PreemptionConfig can be changed.
type SchedulerConfiguration struct {
	SchedulerAlgorithm            string
	PreemptionConfig              PreemptionConfig
	MemoryOversubscriptionEnabled bool
	RejectJobRegistration         bool
	PauseEvalBroker               bool
	CreateIndex                   uint64
	ModifyIndex                   uint64
}

// PreemptionConfig says which types of job may evict others.
type PreemptionConfig struct {
	SystemSchedulerEnabled   bool
	SysBatchSchedulerEnabled bool
	BatchSchedulerEnabled    bool
	ServiceSchedulerEnabled  bool
}

// SchedulerConfigurationResponse answers GET /v1/operator/scheduler/configuration.
type SchedulerConfigurationResponse struct{ SchedulerConfig *SchedulerConfiguration }

// SchedulerSetResponse answers a PUT. Updated is false if the index in ?cas is out of date.
type SchedulerSetResponse struct {
	Updated bool
	Index   uint64
}
