package runner

import (
	"cmp"
	"context"
	"time"

	"github.com/berth-scheduler/berth/client/internal/alloc/allocdir"
	"github.com/berth-scheduler/berth/client/internal/alloc/render"
	"github.com/berth-scheduler/berth/internal/spec/driver/drivers"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// fileWork is this agent's progress with a task's payload, artifacts and templates.
type fileWork struct {
	// halt is set while a download or a renderer runs, and waits for its end.
	halt      func()
	templates render.State
	// changeAt is when the task is told of its changed templates.
	changeAt  time.Time
	scripting bool // change scripts are running
	// giveUpAt is when a poststop task has waited long enough for its templates.
	giveUpAt time.Time
}

// furnished reports whether a task has the files that it needs to start.
func (t *task) furnished(spec *structs.Task) bool {
	return t.Fetched >= downloads(spec) && (len(spec.Templates) == 0 || t.files.templates.Complete)
}

// tendFiles gets a task's files once it is otherwise ready to start, and acts on their changes.
func (r *Runner) tendFiles(ctx context.Context, spec *structs.Task, t *task, now time.Time) {
	switch {
	case t.dead() || !r.Ready:
	case t.files.halt != nil:
		r.tendTemplates(ctx, spec, t, now)
	case t.Run == "" && (!r.mayStart(spec, t, now) || !t.identified(spec)):
	case t.Fetched < downloads(spec):
		r.fetchNext(ctx, spec, t)
	case len(spec.Templates) > 0:
		r.startRenderer(ctx, spec, t)
		r.wake()
	}
}

// aside runs work for a task until haltFiles.
func (r *Runner) aside(ctx context.Context, t *task, work func(context.Context)) {
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	t.files.halt = func() {
		cancel()
		<-done
	}
	r.calls.Go(func() {
		defer close(done)
		work(ctx)
	})
}

// haltFiles returns once nothing writes to the task's directory on its behalf.
func (t *task) haltFiles() {
	if t.files.halt != nil {
		t.files.halt()
	}
	t.files.halt = nil
}

// forgetTemplates has them rendered afresh before the next run.
func (t *task) forgetTemplates() {
	t.haltFiles()
	t.files, t.Rendered = fileWork{}, nil
}

func (r *Runner) view(spec *structs.Task) allocdir.View {
	switch kind := drivers.Lookup(spec.Driver); {
	case kind.Containers:
		return allocdir.InImage
	case kind.Isolated:
		return allocdir.InChroot
	}
	return allocdir.OnHost
}

// owner is whom the task runs as, as far as the node can tell.
func (r *Runner) owner(spec *structs.Task) (allocdir.Owner, error) {
	user := cmp.Or(r.environment(spec).Interpolate(spec.User), drivers.Lookup(spec.Driver).DefaultUser)
	return allocdir.LookupOwner(user, r.view(spec))
}
