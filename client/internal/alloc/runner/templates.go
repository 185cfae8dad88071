package runner

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/berth-scheduler/berth/client/internal/alloc/allocdir"
	"github.com/berth-scheduler/berth/client/internal/alloc/render"
	"github.com/berth-scheduler/berth/client/internal/alloc/taskenv"
	"github.com/berth-scheduler/berth/internal/auth/identity"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const (
	// poststopPatience keeps a stopped allocation from holding its resources for data that never comes.
	poststopPatience = 30 * time.Second
	maxMissingListed = 5
)

// resumeTemplates adopts the files that an earlier agent rendered. It precedes
// the first Status, in which their variables must be known.
func (r *Runner) resumeTemplates(ctx context.Context) {
	for _, spec := range r.Alloc.Group().Tasks {
		if t := r.Tasks[spec.Name]; r.Ready && !t.dead() && t.Rendered != nil {
			r.startRenderer(ctx, spec, t)
		}
	}
}

func (r *Runner) startRenderer(ctx context.Context, spec *structs.Task, t *task) {
	// For a user that the node does not know, the files stay the agent's.
	owner, _ := r.owner(spec)
	if os.Geteuid() != 0 {
		owner = allocdir.Agent
	}
	dir, view := r.Dir, r.view(spec)
	renderer := render.New(render.Config{
		Task: spec.Name, Templates: spec.Templates, Env: r.templateEnvironment(spec), Owner: owner, Known: t.Rendered,
		Locate:  func(path string) (allocdir.Place, error) { return dir.Locate(spec.Name, view, path) },
		Mounted: r.mountedPaths, Policy: r.host.Templates,
		API: render.API{
			Shared: r.host.API, Namespace: r.Alloc.Namespace, Token: r.templateToken(spec),
			Workload: fmt.Sprintf("%q %q %q", r.Alloc.Job.SubmittedID(), r.Alloc.TaskGroup, spec.Name),
		},
		Log: r.log.With("task", spec.Name),
	})
	adopted := renderer.State()
	t.files.templates = render.State{Versions: adopted.Versions, Complete: adopted.Complete, Env: adopted.Env}
	r.aside(ctx, t, func(ctx context.Context) {
		renderer.Run(ctx, func(state render.State) {
			call{runner: r, name: spec.Name}.deliver(ctx, func(spec *structs.Task, t *task) { r.rendered(spec, t, state) })
		})
	})
}

// templateEnvironment leaves out what templates set, or they would depend on their own past.
func (r *Runner) templateEnvironment(spec *structs.Task) *taskenv.Env {
	in := r.input(spec)
	in.Rendered = nil
	return r.host.environment(in)
}

// templateToken signs the task's default identity when a template first needs it.
// The token is not saved, and the task does not see it.
func (r *Runner) templateToken(spec *structs.Task) func(context.Context, string) (string, error) {
	var (
		mu   sync.Mutex
		held *token
	)
	return func(ctx context.Context, refused string) (string, error) {
		mu.Lock()
		defer mu.Unlock()
		if now := time.Now(); held.due(now) || held.JWT == refused {
			signed, err := r.host.SignForTemplates(ctx, r.id, spec, refused)
			if err == nil {
				held = newToken(signed, identity.Default(spec).TTL, now)
			} else if !held.valid(now) || held.JWT == refused {
				return "", err
			}
		}
		return held.JWT, nil
	}
}

// rendered never ends a run: one bad value would take down every replica.
func (r *Runner) rendered(spec *structs.Task, t *task, state render.State) {
	before := t.files.templates
	t.files.templates = state
	r.unobserved = true
	switch problem := state.Problem; {
	case state.Fatal && t.Run == "":
		r.failTask(spec, t, "Template failed: "+problem)
		return
	case problem != "" && state.Problem != before.Problem:
		r.log.Warn("cannot render a template again; keeping its last content", "task", spec.Name, "error", problem)
		r.emit(t, templateEvent("Template failed, and keeps its last content: "+problem))
	}
	// While the servers are out of reach, a new agent has no data for files that are in place.
	if len(state.Missing) > 0 && !slices.Equal(state.Missing, before.Missing) && (r.confirmed || !state.Complete) {
		if t.lastEventIs(eventTemplate) && len(before.Missing) > 0 {
			t.Events = t.Events[:len(t.Events)-1]
		}
		r.emit(t, templateEvent(describeMissing(state.Missing)))
	}
	if t.Run == "" {
		r.keepRendered(t)
	}
}

// keepRendered records that the task has, or will start with, the files as they are.
func (r *Runner) keepRendered(t *task) {
	t.files.changeAt = (time.Time{})
	if t.files.templates.Complete {
		t.Rendered = t.files.templates.Versions
		r.unsaved = true
	}
}

func templateEvent(message string) structs.TaskEvent {
	return event(eventTemplate, message, "message", message)
}

func describeMissing(missing []string) string {
	message := "Missing: " + strings.Join(missing[:min(len(missing), maxMissingListed)], ", ")
	if len(missing) > maxMissingListed {
		message += fmt.Sprintf(", and %d more", len(missing)-maxMissingListed)
	}
	return message
}

func (r *Runner) tendTemplates(ctx context.Context, spec *structs.Task, t *task, now time.Time) {
	missing := t.files.templates.Missing
	switch {
	case t.State == structs.TaskStateRunning:
		r.announceChanges(ctx, spec, t, now)
	case t.Run != "" || !r.stopped() || len(missing) == 0:
	case t.files.giveUpAt.IsZero():
		t.files.giveUpAt = now.Add(poststopPatience)
		r.wake()
	case !now.Before(t.files.giveUpAt):
		r.failTask(spec, t, "The allocation is stopped, and its templates still wait. "+describeMissing(missing))
		r.wake()
	}
}
