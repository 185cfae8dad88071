// Package render keeps the files of one task's templates up to date.
package render

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/berth-scheduler/berth/client/internal/alloc/allocdir"
	"github.com/berth-scheduler/berth/client/internal/alloc/taskenv"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Config is a task as its templates see it.
type Config struct {
	Task      string
	Templates []*structs.Template
	Env       *taskenv.Env
	Locate    func(path string) (allocdir.Place, error)
	// Mounted lists the paths that tasks mount. It may be nil.
	Mounted func() []string
	// Owner gets the files whose template names no uid or gid.
	Owner  allocdir.Owner
	API    API
	Policy Policy
	// Known has the files that an earlier Renderer wrote.
	Known Versions
	Log   hclog.Logger
}

// Versions identifies the written files, by their template's DestPath.
type Versions map[string]Version

// Version is two digests.
type Version struct{ Content, Inputs string }

// State is how a task's templates stand. It is not to be changed.
type State struct {
	Versions Versions
	// Complete is set once every file is written.
	Complete bool
	Env      map[string]string // from the templates with env = true
	// Missing names what the templates wait for.
	Missing []string
	// Problem says why a template cannot be rendered, and Fatal that it never has been.
	Problem string
	Fatal   bool
}

// Renderer writes a task's templates.
type Renderer struct {
	Config
	files    []*file
	watches  map[subject]*watch
	watching sync.WaitGroup
	changed  chan struct{}
	// reading admits one watch at a time to its file, and fileBytes is what they all hold.
	reading   sync.Mutex
	fileBytes atomic.Int64
}

// New adopts the known files that still exist, so that their task can start
// without the servers. It writes nothing.
func New(config Config) *Renderer {
	r := &Renderer{Config: config, watches: map[subject]*watch{}, changed: make(chan struct{}, 1)}
	for _, spec := range config.Templates {
		r.files = append(r.files, r.open(spec))
	}
	return r
}

// State must not be called while Run is.
func (r *Renderer) State() State {
	state := State{Versions: Versions{}, Complete: true, Env: map[string]string{}}
	var problems []error
	for _, f := range r.files {
		if f.written == nil {
			state.Complete = false
		} else {
			state.Versions[f.spec.DestPath] = f.written.Version
			maps.Copy(state.Env, f.written.env)
		}
		if f.problem != nil {
			problems = append(problems, fmt.Errorf("%s: %w", f.spec.DestPath, f.problem))
			state.Fatal = state.Fatal || f.written == nil
		}
		state.Missing = append(state.Missing, f.missing...)
	}
	if err := errors.Join(problems...); err != nil {
		state.Problem = err.Error()
	}
	slices.Sort(state.Missing)
	state.Missing = slices.Compact(state.Missing)
	return state
}

// Run renders each template, and again when its data changes, until ctx ends.
// It reports the first State and each new one.
func (r *Renderer) Run(ctx context.Context, report func(State)) {
	defer r.watching.Wait()
	var reported State
	for {
		var next time.Time
		settled := true
		for _, f := range r.files {
			if r.isStale(f) {
				r.render(ctx, f)
			}
			if ctx.Err() != nil {
				return
			}
			if f.draft != nil && !time.Now().Before(f.due) {
				r.write(f)
			}
			if f.draft != nil {
				next = earlier(next, f.due)
			}
			next = earlier(next, f.retryAt)
			settled = settled && !f.awaitsAnswers()
		}
		if settled {
			r.dropIdleWatches()
		}
		if state := r.State(); !reflect.DeepEqual(state, reported) {
			reported = state
			report(state)
		}
		var due <-chan time.Time
		if !next.IsZero() {
			due = time.After(time.Until(next))
		}
		select {
		case <-ctx.Done():
			return
		case <-r.changed:
		case <-due:
		}
	}
}

// earlier takes the zero time for never.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

func (r *Renderer) isStale(f *file) bool {
	if f.finished {
		return false
	}
	for s, read := range f.reads {
		if w := r.watches[s]; w != nil && w.latest.Load() != read {
			return true
		}
	}
	return f.reads == nil || !f.retryAt.IsZero() && !time.Now().Before(f.retryAt)
}
