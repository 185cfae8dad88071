package render

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/go-envparse"

	"github.com/berth-scheduler/berth/client/internal/alloc/allocdir"
	"github.com/berth-scheduler/berth/internal/base/sandbox"
	"github.com/berth-scheduler/berth/internal/spec/template"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// retryGap is the wait after a failure that is the node's, and not the template's.
const retryGap = 10 * time.Second

// file is the progress of one template.
type file struct {
	spec     *structs.Template
	template template.Template
	wait     Wait
	place    allocdir.Place
	finished bool // it is never rendered again

	reads   map[subject]*answer // nil before the first rendering
	missing []string
	problem error
	retryAt time.Time // zero unless the node kept the last rendering from its end

	written *content
	// draft is to be written at due. There has been one since unsettled.
	draft          *content
	due, unsettled time.Time
}

type content struct {
	Version
	env  map[string]string
	text []byte // until it is written
	// altered is set for an adopted file that is not what its Version says.
	altered bool
}

func (r *Renderer) open(spec *structs.Template) *file {
	f := &file{spec: spec, wait: r.Policy.waitFor(spec), template: template.Template{
		Name: path.Base(spec.DestPath), Text: spec.EmbeddedTmpl,
		LeftDelim: spec.LeftDelim, RightDelim: spec.RightDelim, ErrorOnMissingKey: spec.ErrMissingKey,
		Namespace: r.API.Namespace, Denied: r.Policy.Denied,
	}}
	f.place, f.problem = r.Locate(r.Env.Interpolate(spec.DestPath))
	if f.problem == nil {
		f.adopt(r.Known[spec.DestPath])
		f.finished = spec.Once && f.written != nil
		if !f.finished && spec.EmbeddedTmpl == "" {
			f.template.Text, f.problem = r.readSource(spec)
		}
	}
	f.finished = f.finished || f.problem != nil
	return f
}

func (r *Renderer) readSource(spec *structs.Template) (string, error) {
	place, err := r.Locate(r.Env.Interpolate(spec.SourcePath))
	if err != nil {
		return "", err
	}
	text, err := place.Read(template.MaxSize)
	if err != nil {
		return "", fmt.Errorf("read the source, which must be in the allocation's directory: %w", err)
	}
	return string(text), nil
}

func (f *file) adopt(known Version) {
	if known == (Version{}) {
		return
	}
	text, err := f.place.Read(template.MaxSize)
	if err != nil {
		return
	}
	if found, err := f.newContent(text, ""); err == nil {
		f.written = &content{Version: known, env: found.env, altered: found.Content != known.Content}
	}
}

func (f *file) newContent(text []byte, inputs string) (*content, error) {
	c := &content{Version: Version{Content: fmt.Sprintf("%x", sha256.Sum256(text)), Inputs: inputs}, text: text}
	if !f.spec.Envvars {
		return c, nil
	}
	var err error
	c.env, err = envparse.Parse(bytes.NewReader(bytes.TrimPrefix(text, []byte("\ufeff"))))
	if err != nil {
		if wrong, ok := errors.AsType[*envparse.ParseError](err); ok && errors.Is(wrong.Err, bufio.ErrTooLong) {
			return nil, fmt.Errorf("with env = true a line must be shorter than 64 KiB, and line %d is not: put its value in a file", wrong.Line+1)
		}
		return nil, fmt.Errorf("with env = true each line must be NAME=VALUE, and toJSON quotes any value: %w", err)
	}
	for name, value := range c.env {
		if strings.ContainsRune(value, 0) {
			return nil, fmt.Errorf("%s holds a null character, which an environment variable cannot", name)
		}
	}
	return c, nil
}

func (f *file) awaitsAnswers() bool {
	for _, read := range f.reads {
		if read == nil {
			return true
		}
	}
	return false
}

func (r *Renderer) render(ctx context.Context, f *file) {
	f.reads = map[subject]*answer{}
	result, err := r.API.Shared.memo.Render(ctx, f.template, source{ctx: ctx, renderer: r, reads: f.reads})
	f.retryAt = time.Time{}
	if limit, ok := errors.AsType[*sandbox.LimitError](err); ok && limit.Late || errors.Is(err, sandbox.ErrInterrupted) {
		f.retryAt, f.problem = time.Now().Add(retryGap), err
		return
	}
	if f.awaitsAnswers() {
		return
	}
	f.missing, f.problem = result.Missing, err
	var next *content
	if err == nil && len(result.Missing) == 0 {
		next, f.problem = f.newContent(result.Content, result.Inputs)
	}
	// Equal inputs spare a template that holds the time, or something random, a new agent's rendering.
	if old := f.written; next == nil || old != nil && !old.altered && (next.Content == old.Content || next.Inputs == old.Inputs) {
		f.draft = nil
		return
	}
	f.propose(next)
}

// propose has a changed file wait until its data has settled.
func (f *file) propose(next *content) {
	now := time.Now()
	if f.draft == nil {
		f.unsettled = now
	}
	if f.draft == nil || f.draft.Content != next.Content {
		f.due = now
		if f.written != nil {
			f.due = now.Add(min(f.wait.Min, f.wait.Max-now.Sub(f.unsettled)))
		}
	}
	f.draft = next
}

func (r *Renderer) write(f *file) {
	owner := r.Owner
	if uid := f.spec.Uid; uid != nil && *uid >= 0 {
		owner.UID = *uid
	}
	if gid := f.spec.Gid; gid != nil && *gid >= 0 {
		owner.GID = *gid
	}
	mode, _ := strconv.ParseUint(f.spec.Perms, 8, 12) // checked at submission
	f.problem = f.place.Update(f.draft.text, fs.FileMode(mode), owner, r.Mounted)
	if f.problem != nil {
		f.due = time.Now().Add(retryGap)
		return
	}
	f.written, f.draft = f.draft, nil
	f.written.text = nil
	if f.spec.Once {
		f.finished, f.reads = true, nil
	}
}
