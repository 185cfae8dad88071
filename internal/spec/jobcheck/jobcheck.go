// Package jobcheck is all that a job must satisfy by itself, wherever it is submitted or validated.
// It refuses, by name, the parts of a valid job that this release cannot run.
package jobcheck

import (
	"errors"
	"fmt"
	"reflect"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const (
	notYet = " is not supported by this release of Berth"

	// maxListed bounds the work and the answer for a job that is refused throughout.
	maxListed = 100

	// MaxSize bounds a job, in bytes as stored.
	MaxSize = 8 << 20
)

// Admit gives a job its defaults, in place, and checks it. The warnings name settings that are
// accepted but have no effect. The error joins one *structs.JobProblem for each mistake.
func Admit(job *structs.Job) (warnings []*structs.JobProblem, err error) {
	job.Canonicalize()
	job.DropImpliedConstraints()
	adaptConnect(job)
	addDefaultUpdate(job)
	if size := job.Msgsize(); size > MaxSize {
		return nil, fmt.Errorf("the job takes %d MiB, and the limit is %d: move large values out of it", size>>20, MaxSize>>20)
	}
	if err := job.Validate(); err != nil {
		return nil, err
	}
	return checkRunnable(job)
}

// addDefaultUpdate gives a canonical job's groups the update block that Nomad's
// tools add, so that a job means the same whichever tool submits it.
func addDefaultUpdate(job *structs.Job) {
	if job.Type != structs.JobTypeService && job.Type != structs.JobTypeSystem {
		return
	}
	added := false
	for _, group := range job.TaskGroups {
		if group != nil && group.Update == nil {
			group.Update = &structs.UpdateStrategy{}
			added = true
		}
	}
	if added {
		job.Canonicalize()
	}
}

// checkRunnable examines a canonical, valid job.
func checkRunnable(job *structs.Job) (warnings []*structs.JobProblem, err error) {
	r := &review{job: job}
	r.walk(reflect.ValueOf(job))
	r.longDurations(reflect.ValueOf(job))
	if job.ConsulNamespace != "" {
		r.warn(job, "the Consul namespace has no effect: Berth does not use Consul")
	}
	if job.VaultNamespace != "" {
		r.warn(job, "the Vault namespace has no effect: Berth does not use Vault")
	}
	r.rollout()
	r.services()
	r.templateTexts()
	for _, group := range job.TaskGroups {
		r.networks(group.Networks)
		r.volumes(group)
		r.hostname(group)
		r.files(group)
		r.scaling(group)
		r.consents(group)
		for _, task := range group.Tasks {
			r.task(group, task)
			r.numbers(task)
			r.taskNetworks(group, task.Resources.Networks)
		}
	}
	return r.warnings, errors.Join(r.refusals...)
}

type review struct {
	job      *structs.Job
	warnings []*structs.JobProblem
	refusals []error
}

func (r *review) refuse(field any, message string) {
	r.refuseKey(field, "", message)
}

// refuseKey refuses one entry of the map at field.
func (r *review) refuseKey(field any, key, message string) {
	if len(r.refusals) == maxListed {
		return
	}
	problem := r.job.Problem(field, message)
	if key != "" {
		problem.Path += "." + key
	}
	r.refusals = append(r.refusals, problem)
}

func (r *review) warn(field any, message string) {
	if len(r.warnings) < maxListed {
		r.warnings = append(r.warnings, r.job.Problem(field, message))
	}
}
