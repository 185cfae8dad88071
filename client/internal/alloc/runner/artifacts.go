package runner

import (
	"bytes"
	"context"
	"fmt"
	"path/filepath"

	"github.com/berth-scheduler/berth/client/internal/alloc/allocdir"
	"github.com/berth-scheduler/berth/client/internal/alloc/fetch"
	"github.com/berth-scheduler/berth/client/internal/network/reach"
	"github.com/berth-scheduler/berth/internal/spec/artifact"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// downloads counts a task's artifacts, and after them its payload.
func downloads(spec *structs.Task) int {
	if spec.DispatchPayload != nil {
		return len(spec.Artifacts) + 1
	}
	return len(spec.Artifacts)
}

func (r *Runner) fetchNext(ctx context.Context, spec *structs.Task, t *task) {
	defer r.wake()
	if t.Fetched == len(spec.Artifacts) {
		if err := r.writePayload(spec); err != nil {
			r.failTask(spec, t, "Failed to write the dispatch payload: "+err.Error())
			return
		}
		t.Fetched = t.Fetched + 1
		r.unsaved = true
		return
	}
	request, err := r.artifactRequest(spec, spec.Artifacts[t.Fetched])
	if err != nil {
		r.reportDownload(spec, t, fmt.Errorf("artifact %d: %w", t.Fetched+1, err))
		r.giveUp(t, reasonUnrecoverable)
		return
	}
	if !t.lastEventIs(eventDownloading) {
		r.emit(t, event(eventDownloading, "Client is downloading artifacts"))
	}
	r.aside(ctx, t, func(ctx context.Context) {
		err := fetch.Get(ctx, request, r.host.Artifacts)
		call{runner: r, name: spec.Name}.deliver(ctx, func(spec *structs.Task, t *task) {
			t.haltFiles()
			if err == nil {
				t.Fetched = t.Fetched + 1
				r.unsaved = true
				return
			}
			r.reportDownload(spec, t, fmt.Errorf("%s: %w", request.Source, err))
			r.restartOrFail(spec, t)
		})
	})
}

func (r *Runner) reportDownload(spec *structs.Task, t *task, err error) {
	cause := "Failed to download " + err.Error()
	r.log.Error("cannot start a task", "task", spec.Name, "error", cause)
	r.emit(t, event(eventDownloadFailed, cause, "download_error", cause))
}

func (r *Runner) artifactRequest(spec *structs.Task, block *structs.TaskArtifact) (request fetch.Request, err error) {
	env := r.environment(spec)
	request = fetch.Request{
		Mode: block.GetterMode, Headers: env.InterpolateMap(block.GetterHeaders), Insecure: block.GetterInsecure,
		Namespace: r.Alloc.Namespace, Network: r.reach(),
		Owner: allocdir.Agent, Workspace: r.Dir.Workspace(spec.Name),
	}
	request.Source, err = artifact.Parse(env.Interpolate(block.GetterSource), env.InterpolateMap(block.GetterOptions))
	if err != nil {
		return request, err
	}
	request.Destination, err = r.Dir.Locate(spec.Name, r.view(spec), env.Interpolate(block.RelativeDest))
	if err == nil && block.Chown {
		request.Owner, err = r.owner(spec)
	}
	return request, err
}

func (r *Runner) reach() reach.Network {
	namespace := ""
	if r.Attachment != nil {
		namespace = r.Attachment.NamespacePath
	}
	return reach.Of(r.Alloc.Group(), namespace, r.ResolvConf)
}

// writePayload writes nothing for a job that was dispatched without one.
func (r *Runner) writePayload(spec *structs.Task) error {
	if len(r.Job.Payload) == 0 || spec.DispatchPayload.File == "" {
		return nil
	}
	place, err := r.Dir.Locate(spec.Name, allocdir.OnHost, filepath.Join(r.Dir.Local(spec.Name), spec.DispatchPayload.File))
	if err != nil {
		return err
	}
	// As in Nomad, the payload may be the program to run.
	return place.Write(bytes.NewReader(r.Job.Payload), 0o755, allocdir.Agent)
}

// downloadsToSecrets reports whether a reboot takes any of the task's downloads with it.
func (r *Runner) downloadsToSecrets(spec *structs.Task) bool {
	for _, block := range spec.Artifacts {
		if request, err := r.artifactRequest(spec, block); err == nil && allocdir.IsSecret(request.Destination.String()) {
			return true
		}
	}
	return spec.DispatchPayload != nil && allocdir.IsSecret(filepath.Join(spec.Name, "local", spec.DispatchPayload.File))
}
