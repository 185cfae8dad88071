package httpapi

import (
	"maps"
	"slices"

	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/api/jobdiff"
	"github.com/berth-scheduler/berth/internal/auth/acl"
	"github.com/berth-scheduler/berth/internal/server/state"
	"github.com/berth-scheduler/berth/internal/spec/driver/drivers"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func (r *request) jobKey() state.JobKey { return state.JobKey{Namespace: r.namespace(), ID: r.id} }

// job reads the job that the request's path names. Given a part, it blocks until that changes.
func (h *handler) job(r *request, part func(*state.JobRecord) any) (*state.JobRecord, error) {
	snapshot, err := h.readShown(r, state.JobTopic(r.jobKey()), func(snapshot *state.Snapshot) any {
		if record := snapshot.Job(r.jobKey()); record != nil && part != nil {
			return part(record)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	record := snapshot.Job(r.jobKey())
	if record == nil {
		return nil, notFound("job")
	}
	return record, nil
}

// The parts of a job that its routes show.
func versionsOf(record *state.JobRecord) any { return [...]any{record.Versions, record.Status()} }
func summaryOf(record *state.JobRecord) any  { return record.Summary }
func scaleOf(record *state.JobRecord) any {
	return [...]any{record.Job(), record.Summary, record.ScaleEvents}
}

// withStatus returns a version of a job with the status, which is stored apart, and without its passwords.
func withStatus(job *structs.Job, status string) *structs.Job {
	shown := *drivers.Redact(job)
	shown.Status = status
	return &shown
}

// maySubmit reports whether the caller could run the job again, for which they need all of it.
func (r *request) maySubmit(job *structs.Job) bool {
	return r.grants.InNamespace(job.Namespace, acl.SubmitJob, acl.RegisterJob)
}

// inspect is showVersion with the passwords, if the caller may have them.
func (r *request) inspect(record *state.JobRecord, version state.JobVersion) *structs.Job {
	shown := showVersion(record, version)
	if r.maySubmit(version.Job) {
		shown.TaskGroups = version.Job.TaskGroups
	}
	return shown
}

func jobStub(record *state.JobRecord, withMeta bool) *api.JobStub {
	job := record.Job()
	stub := &api.JobStub{
		ID: job.ID, ParentID: job.ParentID, Name: job.Name, Namespace: job.Namespace,
		Datacenters: job.Datacenters, NodePool: job.NodePool, Type: job.Type, Priority: job.Priority,
		Periodic: job.Periodic != nil, ParameterizedJob: job.ParameterizedJob != nil && !job.Dispatched,
		Stop: job.Stop, Status: record.Status(), JobSummary: &record.Summary, SubmitTime: job.SubmitTime,
		CreateIndex: job.CreateIndex, ModifyIndex: job.ModifyIndex, JobModifyIndex: job.JobModifyIndex,
	}
	if withMeta {
		stub.Meta = job.Meta
	}
	return stub
}

func (h *handler) listJobs(r *request) error {
	_, records, err := readList(h, r, state.JobsTopic, r.jobs)
	if err != nil {
		return err
	}
	return replyJobs(r, records, nil)
}

func (r *request) jobs(snapshot *state.Snapshot) source[*state.JobRecord] {
	mayList := func(namespace string) bool { return r.grants.InNamespace(namespace, acl.ListJobs) }
	return seeking(snapshot.JobsByName(state.Scope{Namespace: r.namespace(), Admits: mayList}, r.query.Get("prefix")))
}

func replyJobs(r *request, records source[*state.JobRecord], keep func(*state.JobRecord) bool) error {
	withMeta := r.boolParam("meta", false)
	return listing[*state.JobRecord]{
		order: byNamespace,
		position: func(record *state.JobRecord) position {
			return position{Namespace: record.Job().Namespace, ID: record.Job().ID}
		},
		keep:  keep,
		brief: func(record *state.JobRecord) any { return jobStub(record, false) },
		forms: []func(*state.JobRecord) any{
			func(record *state.JobRecord) any {
				if !r.grants.InNamespace(record.Job().Namespace, acl.ReadJob) { // or a filter could spell the job out
					return jobStub(record, true)
				}
				return withStatus(record.Job(), record.Status())
			},
			func(record *state.JobRecord) any { return jobStub(record, true) },
		},
	}.reply(r, records, func(record *state.JobRecord) any { return jobStub(record, withMeta) })
}

func (h *handler) readJob(r *request) error {
	record, err := h.job(r, versionsOf)
	if err != nil {
		return err
	}
	return r.reply(r.inspect(record, record.Versions[0]))
}

func (h *handler) readJobSummary(r *request) error {
	record, err := h.job(r, summaryOf)
	if err != nil {
		return err
	}
	return r.reply(&record.Summary)
}

func (h *handler) listJobVersions(r *request) error {
	withDiffs := r.boolParam("diffs", false)
	if r.query.Get("diff_tag") != "" {
		return invalid("versions have no tags: use diff_version")
	}
	hasBase := r.query.Get("diff_version") != ""
	baseNumber := r.uintParam("diff_version", 64)
	record, err := h.job(r, versionsOf)
	if err != nil {
		return err
	}
	base := findVersion(record, baseNumber)
	if hasBase && base == nil {
		return notFound("job version")
	}
	var response api.JobVersionsResponse
	for i, version := range record.Versions {
		response.Versions = append(response.Versions, r.inspect(record, version))
		switch {
		case withDiffs && hasBase:
			response.Diffs = append(response.Diffs, jobdiff.Diff(base.Job, version.Job))
		case withDiffs && i > 0:
			response.Diffs = append(response.Diffs, jobdiff.Diff(version.Job, record.Versions[i-1].Job))
		}
	}
	return r.reply(response)
}

func findVersion(record *state.JobRecord, number uint64) *state.JobVersion {
	i := slices.IndexFunc(record.Versions, func(version state.JobVersion) bool { return version.Job.Version == number })
	if i < 0 {
		return nil
	}
	return &record.Versions[i]
}

func (h *handler) readJobSubmission(r *request) error {
	number := r.uintParam("version", 64)
	record, err := h.job(r, versionsOf)
	if err != nil {
		return err
	}
	if r.query.Get("version") == "" {
		number = record.Job().Version
	}
	version := findVersion(record, number)
	if version == nil || version.Submission == nil {
		return notFound("job source")
	}
	source, err := r.showSource(version)
	if err != nil {
		return err
	}
	return r.reply(api.JobSubmission{
		JobSubmission: source, JobID: version.Job.ID, Namespace: version.Job.Namespace,
		Version: number, JobModifyIndex: version.Job.JobModifyIndex,
	})
}

// showSource keeps from a mere reader the values of variables, of which the job may use only a part.
// A file can spell a password in too many ways for it to be cut out.
func (r *request) showSource(version *state.JobVersion) (structs.JobSubmission, error) {
	whole := *version.Submission
	if r.maySubmit(version.Job) {
		return whole, nil
	}
	if drivers.Redact(version.Job) != version.Job {
		return structs.JobSubmission{}, denied("the job has a registry's password, so its source needs %s",
			capabilitiesIn(version.Job.Namespace, acl.SubmitJob))
	}
	shown := structs.JobSubmission{Source: whole.Source, Format: whole.Format, VariableFlags: maps.Clone(whole.VariableFlags)}
	for name := range shown.VariableFlags {
		shown.VariableFlags[name] = drivers.Redacted
	}
	return shown, nil
}

func (h *handler) readJobScale(r *request) error {
	record, err := h.job(r, scaleOf)
	if err != nil {
		return err
	}
	job := record.Job()
	groups := make(map[string]*api.GroupScaleStatus, len(job.TaskGroups))
	for _, group := range job.TaskGroups {
		counts := record.Summary.Summary[group.Name]
		groups[group.Name] = &api.GroupScaleStatus{Desired: *group.Count, Placed: counts.Starting + counts.Running, Running: counts.Running}
	}
	for _, event := range record.ScaleEvents {
		if group := groups[event.Group]; group != nil {
			group.Events = append(group.Events, api.ScaleEvent{
				Count: event.Count, PreviousCount: event.PreviousCount, Message: event.Message, Error: event.Error,
				Meta: event.Meta, EvalID: event.EvalID, Time: event.Time, CreateIndex: event.CreateIndex,
			})
		}
	}
	return r.reply(api.JobScaleStatus{
		JobID: job.ID, Namespace: job.Namespace, JobCreateIndex: job.CreateIndex,
		JobModifyIndex: job.JobModifyIndex, JobStopped: job.Stop, TaskGroups: groups,
	})
}
