package render

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/berth-scheduler/berth/internal/base/notify"
	"github.com/berth-scheduler/berth/internal/base/retry"
	"github.com/berth-scheduler/berth/internal/spec/template"
)

const (
	// pollGap is for what cannot be waited for.
	pollGap = 2 * time.Second
	// maxWatches bounds what one task costs the node and the servers.
	maxWatches = 4096
	// maxFileBytes bounds the files that a task's templates keep in memory, together.
	maxFileBytes = 4 * template.MaxSize
)

var (
	errPending        = errors.New("no answer yet")
	errFilesTooLarge  = fmt.Errorf("a task's templates may read at most %d MiB of files", maxFileBytes>>20)
	errTooManyWatches = fmt.Errorf("a task's templates may read at most %d things", maxWatches)
)

// subject is a query or a file.
type subject struct {
	query template.Query
	file  string
}

// answer is replaced when it changes, so its address stands for its content.
type answer struct {
	body []byte
	err  error
}

// watch follows one subject for all of a task's templates.
type watch struct {
	latest atomic.Pointer[answer] // nil before the first
	cancel context.CancelFunc
}

func (r *Renderer) watch(ctx context.Context, s subject) *answer {
	w := r.watches[s]
	if w == nil {
		if len(r.watches) >= maxWatches {
			return &answer{err: errTooManyWatches}
		}
		w = &watch{}
		ctx, w.cancel = context.WithCancel(ctx)
		r.watches[s] = w
		if s.file != "" {
			r.watching.Go(func() { r.followFile(ctx, w, s.file) })
		} else {
			r.watching.Go(func() { r.followQuery(ctx, w, s.query) })
		}
	}
	return w.latest.Load()
}

func (r *Renderer) post(w *watch, body []byte, err error) {
	old := w.latest.Load()
	if old != nil && bytes.Equal(old.body, body) && fmt.Sprint(old.err) == fmt.Sprint(err) {
		return
	}
	w.latest.Store(&answer{body, err})
	notify.Send(r.changed)
}

// followQuery keeps its last good answer through an outage.
func (r *Renderer) followQuery(ctx context.Context, w *watch, query template.Query) {
	backoff := retry.Backoff{Limit: 10 * time.Second}
	answered, failing := false, false
	for at := newCursor(); ; {
		body, err := r.API.next(ctx, query, &at)
		if ctx.Err() != nil {
			return
		}
		if err == nil || !answered {
			r.post(w, body, err)
		} else if !failing {
			r.Log.Warn("cannot refresh a template's data; keeping the last", "path", query.Path, "error", err)
		}
		answered = answered || err == nil
		failing = err != nil
		var pause time.Duration
		switch {
		case failing:
			pause = max(retry.Jitter(queryGap), backoff.Next())
		case at.index == 0:
			pause = pollGap
		default:
			backoff.Reset()
		}
		if !retry.Sleep(ctx, pause) {
			return
		}
	}
}

func (r *Renderer) followFile(ctx context.Context, w *watch, path string) {
	var content []byte
	defer func() { r.fileBytes.Add(-int64(len(content))) }()
	for {
		var err error
		content, err = r.reread(path, len(content))
		r.post(w, content, err)
		if !retry.Sleep(ctx, pollGap) {
			return
		}
	}
}

// reread charges a file to the task, in place of the bytes that it had before.
func (r *Renderer) reread(path string, before int) ([]byte, error) {
	r.reading.Lock()
	defer r.reading.Unlock()
	content, err := r.readOwnFile(path)
	if r.fileBytes.Load()+int64(len(content)-before) > maxFileBytes {
		content = nil
		err = errFilesTooLarge
	}
	r.fileBytes.Add(int64(len(content) - before))
	return content, err
}

func (r *Renderer) readOwnFile(path string) ([]byte, error) {
	place, err := r.Locate(path)
	if err != nil || place.Area != r.Task {
		return nil, fmt.Errorf("%q is outside the task's directory", path)
	}
	return place.Read(template.MaxSize)
}

// dropIdleWatches ends those that no template read at its last rendering.
func (r *Renderer) dropIdleWatches() {
	for s, w := range r.watches {
		used := false
		for _, f := range r.files {
			_, read := f.reads[s]
			used = used || read
		}
		if !used {
			w.cancel()
			delete(r.watches, s)
		}
	}
}

// source is the template.Source of one rendering, which sees each subject at one moment.
type source struct {
	ctx      context.Context
	renderer *Renderer
	reads    map[subject]*answer
}

func (s source) Env(name string) (string, bool)           { return s.renderer.Env.Lookup(name) }
func (s source) File(path string) ([]byte, error)         { return s.read(subject{file: path}) }
func (s source) Get(query template.Query) ([]byte, error) { return s.read(subject{query: query}) }

func (s source) read(what subject) ([]byte, error) {
	if _, read := s.reads[what]; !read {
		s.reads[what] = s.renderer.watch(s.ctx, what)
	}
	if known := s.reads[what]; known != nil {
		return known.body, known.err
	}
	return nil, errPending
}
