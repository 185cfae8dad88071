package config

import (
	"cmp"
	"fmt"
	"math"

	"github.com/berth-scheduler/berth/internal/spec/document"
	"github.com/berth-scheduler/berth/internal/spec/document/rule"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// maxSourceSize keeps a job and its source within one entry of the log.
const maxSourceSize = 16 << 20

// jobKeys are the server's limits and defaults for jobs.
func (s *Server) jobKeys() rule.Keys {
	return rule.Keys{
		"job_max_count":            rule.Integer(&s.JobLimits.MaxCount, 0, math.MaxInt32),
		"job_max_priority":         rule.Integer(&s.JobLimits.MaxPriority, 1, structs.JobMaxPriority),
		"job_default_priority":     rule.Integer(&s.JobDefaultPriority, 1, structs.JobMaxPriority),
		"job_tracked_versions":     rule.Integer(&s.JobLimits.KeptVersions, 1, math.MaxInt32),
		"job_max_source_size":      rule.Parsed(parseSourceSize, func(size int) { s.JobMaxSourceSize = &size }),
		"default_scheduler_config": rule.Block(s.schedulerKeys()),
	}
}

func parseSourceSize(text string) (int, error) {
	size, err := parseSize(text)
	if err != nil || size > maxSourceSize {
		return 0, fmt.Errorf(`%q is not a size such as "1M", from 0 to 16 MiB`, text)
	}
	return int(size), nil
}

func (s *Server) schedulerKeys() rule.Keys {
	return rule.Keys{
		"preemption_config": func(d *rule.Decoder, key string, v document.Value) {
			s.DefaultPreemption = cmp.Or(s.DefaultPreemption, new(structs.Preemption))
			may := s.DefaultPreemption
			rule.Block(rule.Keys{
				"system_scheduler_enabled": rule.Bool(&may.System), "sysbatch_scheduler_enabled": rule.Bool(&may.SysBatch),
				"batch_scheduler_enabled": rule.Bool(&may.Batch), "service_scheduler_enabled": rule.Bool(&may.Service),
			})(d, key, v)
		},
		"scheduler_algorithm": always("binpack", "remove the key, and give a job a spread block to spread it"),
		"memory_oversubscription_enabled": func(d *rule.Decoder, key string, v document.Value) {
			allowed := true
			rule.Bool(&allowed)(d, key, v)
			s.NoOversubscription = !allowed
		},
		"reject_job_registration": always("false", "keep jobs out with ACLs"),
		"pause_eval_broker":       always("false", "scheduling cannot be paused; remove the key"),
	}
}

func (s *Server) checkPriorities(d *rule.Decoder) {
	most := cmp.Or(s.JobLimits.MaxPriority, structs.JobDefaultMaxPriority)
	if usual := cmp.Or(s.JobDefaultPriority, structs.JobDefaultPriority); usual > most {
		d.Failf(cmp.Or(d.Origins["server.job_default_priority"], d.Origins["server.job_max_priority"]),
			"server.job_default_priority is %d, above server.job_max_priority, %d: change one", usual, most)
	}
}
