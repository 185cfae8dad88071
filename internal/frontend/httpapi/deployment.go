package httpapi

import (
	"cmp"
	"time"

	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// timeOf turns Unix nanoseconds into a time, of which 0 is the zero time.
func timeOf(nanos int64) time.Time {
	if nanos == 0 {
		return time.Time{}
	}
	return time.Unix(0, nanos).UTC()
}

func showDeployment(d *structs.Deployment) *api.Deployment {
	if d == nil {
		return nil
	}
	shown := &api.Deployment{
		ID: d.ID, Namespace: d.Namespace, JobID: d.JobID, JobVersion: d.JobVersion,
		JobModifyIndex: d.JobModifyIndex, JobSpecModifyIndex: d.JobModifyIndex, JobCreateIndex: d.JobCreateIndex,
		TaskGroups: map[string]*api.DeploymentState{}, Status: d.Status, StatusDescription: d.StatusDescription,
		CreateIndex: d.CreateIndex, ModifyIndex: d.ModifyIndex, CreateTime: d.CreateTime, ModifyTime: d.ModifyTime,
	}
	for name, part := range d.TaskGroups {
		shown.TaskGroups[name] = &api.DeploymentState{
			AutoRevert: part.AutoRevert, AutoPromote: part.AutoPromote, Promoted: part.Promoted,
			ProgressDeadline: part.ProgressDeadline, RequireProgressBy: timeOf(part.RequireProgressBy), WaitsForRoom: part.WaitsForRoom,
			PlacedCanaries: part.PlacedCanaries, DesiredCanaries: part.DesiredCanaries, DesiredTotal: part.DesiredTotal,
			PlacedAllocs: part.PlacedAllocs, HealthyAllocs: part.HealthyAllocs, UnhealthyAllocs: part.UnhealthyAllocs,
		}
	}
	return shown
}

func deploymentStatus(a *structs.Allocation) *api.AllocDeploymentStatus {
	if a.Rollout == nil {
		return nil
	}
	return &api.AllocDeploymentStatus{
		Healthy: a.Rollout.Healthy, Timestamp: timeOf(a.Rollout.Time), Canary: a.Rollout.Canary, Cause: a.Rollout.Cause,
	}
}

func deploymentOf(a *structs.Allocation) string {
	if a.Rollout == nil {
		return ""
	}
	return a.Rollout.DeploymentID
}

func replyDeployments(r *request, snapshot *state.Snapshot, deployments source[*structs.Deployment]) error {
	wanted := r.inNamespace()
	return listing[*structs.Deployment]{
		order:    byCreation,
		position: func(d *structs.Deployment) position { return position{Index: d.CreateIndex, ID: d.ID} },
		keep:     func(d *structs.Deployment) bool { return wanted(d.Namespace) },
		forms:    []func(*structs.Deployment) any{asStored[*structs.Deployment]},
	}.reply(r, deployments, func(d *structs.Deployment) any { return showDeployment(snapshot.WithLiftedDeadlines(d)) })
}

func (h *handler) listDeployments(r *request) error {
	snapshot, deployments, err := readList(h, r, state.DeploymentsTopic, func(snapshot *state.Snapshot) source[*structs.Deployment] {
		return oldestFirst(r, snapshot.DeploymentsByCreation(r.scope()), snapshot.Deployments)
	})
	if err != nil {
		return err
	}
	return replyDeployments(r, snapshot, deployments)
}

func (h *handler) listJobDeployments(r *request) error {
	snapshot, err := h.read(r, state.JobTopic(r.jobKey()))
	if err != nil {
		return err
	}
	if !r.query.Has("reverse") { // Nomad's tools expect the newest first
		r.query.Set("reverse", "true")
	}
	return replyDeployments(r, snapshot, scanning(snapshot.JobDeployments(r.jobKey())))
}

func (h *handler) readJobDeployment(r *request) error {
	snapshot, err := h.read(r, state.JobTopic(r.jobKey()))
	if err != nil {
		return err
	}
	var latest *structs.Deployment
	if record := snapshot.Job(r.jobKey()); record != nil {
		latest = snapshot.Deployment(record.Deployment)
	}
	return r.reply(showDeployment(snapshot.WithLiftedDeadlines(latest)))
}

func (h *handler) watchDeployment(r *request) (*state.Snapshot, *structs.Deployment, error) {
	return watchInJob(h, r, "deployment", state.DeploymentsTopic, (*state.Snapshot).Deployment, state.DeploymentJob, nil)
}

func (h *handler) readDeployment(r *request) error {
	snapshot, d, err := h.watchDeployment(r)
	if err != nil {
		return err
	}
	return r.reply(showDeployment(snapshot.WithLiftedDeadlines(d)))
}

func (h *handler) listDeploymentAllocs(r *request) error {
	snapshot, d, err := h.watchDeployment(r)
	if err != nil {
		return err
	}
	isPart := func(a *structs.Allocation) bool { return deploymentOf(a) == d.ID }
	return replyAllocStubs(r, snapshot, r.someOfJob(snapshot, state.DeploymentJob(d)), isPart)
}

// changeDeployment checks a request about the deployment in the path, and answers with the result of change.
func (h *handler) changeDeployment(r *request, change func(*api.DeploymentRequest) (*state.Result, error)) error {
	snapshot, err := h.current(r)
	if err != nil {
		return err
	}
	if d := snapshot.Deployment(r.id); d == nil || !r.mayActIn(d.Namespace) {
		return r.missing("deployment")
	}
	var body api.DeploymentRequest
	if err := r.decodeOptional(&body); err != nil {
		return err
	}
	if err := cmp.Or(r.checkSame("deployment", body.DeploymentID), h.checkRegion(body.Region)); err != nil {
		return err
	}
	result, err := change(&body)
	if err != nil {
		return err
	}
	response := api.DeploymentUpdateResponse{
		EvalID: result.EvalID, DeploymentModifyIndex: result.Index, RevertedJobVersion: result.RevertedTo, Index: result.Index,
	}
	if result.EvalID != "" {
		response.EvalCreateIndex = result.Index
	}
	setIndex(r.w, result.Index)
	return r.reply(response)
}

func (h *handler) promoteDeployment(r *request) error {
	return h.changeDeployment(r, func(body *api.DeploymentRequest) (*state.Result, error) {
		if body.All == (len(body.Groups) > 0) {
			return nil, invalid(`send either "All": true or "Groups"`)
		}
		return h.Server.Write(r.Context(), &state.PromoteDeployment{Stamp: state.NewStamp(), ID: r.id, Groups: body.Groups})
	})
}

func (h *handler) pauseDeployment(r *request) error {
	return h.changeDeployment(r, func(body *api.DeploymentRequest) (*state.Result, error) {
		return h.Server.Write(r.Context(), &state.PauseDeployment{Stamp: state.NewStamp(), ID: r.id, Pause: body.Pause})
	})
}

func (h *handler) failDeployment(r *request) error {
	return h.changeDeployment(r, func(*api.DeploymentRequest) (*state.Result, error) {
		return h.Server.Write(r.Context(), &state.FailDeployment{Stamp: state.NewStamp(), ID: r.id})
	})
}

func (h *handler) setAllocHealth(r *request) error {
	return h.changeDeployment(r, func(body *api.DeploymentRequest) (*state.Result, error) {
		var reports []structs.AllocHealth
		for _, id := range body.HealthyAllocationIDs {
			reports = append(reports, structs.AllocHealth{AllocID: id, DeploymentID: r.id, Healthy: true})
		}
		for _, id := range body.UnhealthyAllocationIDs {
			reports = append(reports, structs.AllocHealth{AllocID: id, DeploymentID: r.id, Cause: "an operator said so"})
		}
		if len(reports) == 0 {
			return nil, invalid(`send "HealthyAllocationIDs" or "UnhealthyAllocationIDs"`)
		}
		return h.Server.Write(r.Context(), &state.ReportHealth{Time: time.Now().UnixNano(), Reports: reports})
	})
}

func (h *handler) revertJob(r *request) error {
	var body api.JobRevertRequest
	if err := r.decode(&body); err != nil {
		return err
	}
	key, err := h.targetJob(r, body.Scope, body.JobID)
	if err != nil {
		return err
	}
	snapshot, err := h.current(r)
	if err != nil {
		return err
	}
	if record := snapshot.Job(key); record != nil {
		if version := findVersion(record, body.JobVersion); version != nil {
			if err := r.mayUseStorage(version.Job); err != nil {
				return err
			}
		}
	}
	return h.writeJob(r, &state.RevertJob{
		Stamp: state.NewStamp(), Job: key, Version: body.JobVersion, ExpectVersion: body.EnforcePriorVersion,
	})
}

func (h *handler) markJobStable(r *request) error {
	var body api.JobStabilityRequest
	if err := r.decode(&body); err != nil {
		return err
	}
	key, err := h.targetJob(r, body.Scope, body.JobID)
	if err != nil {
		return err
	}
	return h.writeJob(r, &state.MarkStable{Job: key, Version: body.JobVersion, Stable: body.Stable})
}

// showVersion is withStatus for a version that is still in the job's history.
func showVersion(record *state.JobRecord, version state.JobVersion) *structs.Job {
	shown := withStatus(version.Job, record.Status())
	shown.Stable = version.Stable
	return shown
}
