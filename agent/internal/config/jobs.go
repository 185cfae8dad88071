package config

import (
	"cmp"
	"fmt"
	"math"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// maxSourceSize keeps a job and its source within one entry of the log.
const maxSourceSize = 16 << 20

// jobKeys are the server's limits and defaults for jobs.
func (s *Server) jobKeys() keys {
	return keys{
		"job_max_count":            integer(&s.JobLimits.MaxCount, 0, math.MaxInt32),
		"job_max_priority":         integer(&s.JobLimits.MaxPriority, 1, structs.JobMaxPriority),
		"job_default_priority":     integer(&s.JobDefaultPriority, 1, structs.JobMaxPriority),
		"job_tracked_versions":     integer(&s.JobLimits.KeptVersions, 1, math.MaxInt32),
		"job_max_source_size":      parsed(parseSourceSize, func(size int) { s.JobMaxSourceSize = &size }),
		"default_scheduler_config": block(s.schedulerKeys()),
	}
}

func parseSourceSize(text string) (int, error) {
	size, err := parseSize(text)
	if err != nil || size > maxSourceSize {
		return 0, fmt.Errorf(`%q is not a size such as "1M", from 0 to 16 MiB`, text)
	}
	return int(size), nil
}

func (s *Server) schedulerKeys() keys {
	return keys{
		"preemption_config": func(d *decoder, key string, v value) {
			s.DefaultPreemption = cmp.Or(s.DefaultPreemption, new(structs.Preemption))
			may := s.DefaultPreemption
			block(keys{
				"system_scheduler_enabled": boolean(&may.System), "sysbatch_scheduler_enabled": boolean(&may.SysBatch),
				"batch_scheduler_enabled": boolean(&may.Batch), "service_scheduler_enabled": boolean(&may.Service),
			})(d, key, v)
		},
		"scheduler_algorithm": always("binpack", "remove the key, and give a job a spread block to spread it"),
		"memory_oversubscription_enabled": func(d *decoder, key string, v value) {
			allowed := true
			boolean(&allowed)(d, key, v)
			s.NoOversubscription = !allowed
		},
		"reject_job_registration": always("false", "keep jobs out with ACLs"),
		"pause_eval_broker":       always("false", "scheduling cannot be paused; remove the key"),
	}
}

func (s *Server) checkPriorities(d *decoder) {
	most := cmp.Or(s.JobLimits.MaxPriority, structs.JobDefaultMaxPriority)
	if usual := cmp.Or(s.JobDefaultPriority, structs.JobDefaultPriority); usual > most {
		d.fail(cmp.Or(d.origins["server.job_default_priority"], d.origins["server.job_max_priority"]),
			"server.job_default_priority is %d, above server.job_max_priority, %d: change one", usual, most)
	}
}
