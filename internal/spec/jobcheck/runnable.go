// Package jobcheck refuses, by name, the parts of a valid job that this release cannot run.
package jobcheck

import (
	"errors"
	"reflect"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const (
	notYet = " is not supported by this release of Berth"

	// maxListed bounds the work and the answer for a job that is refused throughout.
	maxListed = 100
)

// Check examines a canonicalized, valid job. The warnings name settings that are accepted
// but have no effect; the error joins one *structs.JobProblem for each thing that cannot run.
func Check(job *structs.Job) (warnings []string, err error) {
	notes, err := Review(job)
	for _, note := range notes {
		warnings = append(warnings, note.Error())
	}
	return warnings, err
}

// Review is Check for callers that place the warnings in a file.
func Review(job *structs.Job) (warnings []*structs.JobProblem, err error) {
	r := &review{job: job}
	r.walk(reflect.ValueOf(job))
	r.magnitudes(reflect.ValueOf(job))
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
