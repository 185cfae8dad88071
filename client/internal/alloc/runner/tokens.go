package runner

import (
	"context"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"time"

	"github.com/berth-scheduler/berth/client/internal/alloc/allocdir"
	"github.com/berth-scheduler/berth/internal/auth/identity"
	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/base/retry"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// A Signer gets new tokens for some of a task's identities, by name. If the
// error is errkind.Forbidden, asking again is of no use.
type Signer func(ctx context.Context, allocID, task string, names []string) (map[string]string, error)

// A TemplateSigner makes the token that a task's templates read with. refused is one that a server has turned down, or "".
type TemplateSigner func(ctx context.Context, allocID string, task *structs.Task, refused string) (string, error)

// token is the latest JWT of one identity. It is saved, so that a new agent
// has no reason to replace it. Its times are by the node's clock.
type token struct {
	JWT       string
	RenewAt   time.Time `json:",omitzero"` // zero without a ttl
	ExpiresAt time.Time `json:",omitzero"`
	// Undelivered is set from a renewal until the running task has been given it.
	Undelivered bool `json:",omitempty"`
}

// tokenWork is this agent's progress with a task's tokens.
type tokenWork struct {
	asking  bool
	placed  bool // the files are written for the next run
	failing bool
	retry   retry.Backoff
	retryAt time.Time
}

// newToken leaves two fifths of the ttl or more for retries.
func newToken(jwt string, ttl time.Duration, askedAt time.Time) *token {
	if ttl == 0 {
		return &token{JWT: jwt}
	}
	// Wall time, unlike monotonic time, goes on while the host is suspended.
	askedAt = askedAt.Round(0)
	return &token{JWT: jwt, RenewAt: askedAt.Add(ttl/2 + rand.N(ttl/10+1)), ExpiresAt: askedAt.Add(ttl)}
}

func (k *token) due(now time.Time) bool {
	return k == nil || !k.RenewAt.IsZero() && !now.Before(k.RenewAt)
}

func (k *token) valid(now time.Time) bool {
	return k != nil && (k.ExpiresAt.IsZero() || now.Before(k.ExpiresAt))
}

// identified reports whether a task has what it needs of its identities to start.
func (t *task) identified(spec *structs.Task) bool {
	return t.work.placed || len(identity.Exposed(spec)) == 0
}

// tendTokens gets a task's tokens once it is otherwise ready to start, and
// renews them while it runs. The record is saved.
func (r *Runner) tendTokens(ctx context.Context, spec *structs.Task, t *task, now time.Time) {
	blocks := identity.Exposed(spec)
	starting := t.Run == ""
	if len(blocks) == 0 || t.dead() || starting && !r.mayStart(spec, t, now) {
		return
	}
	var due []*structs.WorkloadIdentity
	valid := true
	for _, block := range blocks {
		held := t.Tokens[identity.Name(block)]
		// A run keeps the endless token that the first release gave it, and the next gets another.
		endless := starting && held != nil && held.RenewAt.IsZero() && identity.TTL(block) > 0
		valid = valid && held.valid(now)
		if held.due(now) || endless {
			due = append(due, block)
		}
	}
	if len(due) > 0 && !t.work.asking && !now.Before(t.work.retryAt) {
		r.askForTokens(ctx, spec, t, due)
	}
	switch {
	case starting && !valid:
		t.work.placed = false
	case starting && !t.work.placed && (len(due) == 0 || t.work.failing):
		r.placeTokens(spec, t)
	case t.State == structs.TaskStateRunning && !now.Before(t.work.retryAt):
		r.deliverTokens(ctx, spec, t)
	}
}

func (r *Runner) askForTokens(ctx context.Context, spec *structs.Task, t *task, blocks []*structs.WorkloadIdentity) {
	var names []string
	for _, block := range blocks {
		names = append(names, identity.Name(block))
	}
	t.work.asking = true
	r.calls.Go(func() {
		askedAt := time.Now()
		signed, err := r.host.Sign(ctx, r.id, spec.Name, names)
		if ctx.Err() != nil {
			return
		}
		call{runner: r, name: spec.Name}.deliver(ctx, func(spec *structs.Task, t *task) {
			t.work.asking = false
			switch {
			case t.dead():
			case err != nil:
				r.tokenTrouble(spec, t, err)
			default:
				r.keepTokens(t, blocks, signed, askedAt)
			}
		})
	})
}

func (r *Runner) keepTokens(t *task, blocks []*structs.WorkloadIdentity, signed map[string]string, askedAt time.Time) {
	if t.Tokens == nil {
		t.Tokens = map[string]*token{}
	}
	for _, block := range blocks {
		name := identity.Name(block)
		t.Tokens[name] = newToken(signed[name], identity.TTL(block), askedAt)
		t.Tokens[name].Undelivered = t.Run != ""
	}
	t.work = tokenWork{}
	r.unsaved = true
}

// tokenTrouble never ends a run: an outage must not become the task's.
func (r *Runner) tokenTrouble(spec *structs.Task, t *task, err error) {
	if t.Run == "" && errkind.KindOf(err) == errkind.Forbidden {
		r.failIdentity(spec, t, err)
		return
	}
	if !t.work.failing {
		r.log.Warn("cannot get a task's workload identity; trying again", "task", spec.Name, "error", err)
		if t.Run == "" {
			r.emit(t, setupEvent(fmt.Sprintf("Waiting for the workload identity: %v", err)))
		}
	}
	t.work.failing, t.work.retryAt = true, time.Now().Add(t.work.retry.Next())
}

func (r *Runner) failIdentity(spec *structs.Task, t *task, err error) {
	r.failTask(spec, t, "Failed to set up the workload identity: "+err.Error())
}

// placeTokens writes the files afresh before each run, and has the loop look again.
func (r *Runner) placeTokens(spec *structs.Task, t *task) {
	defer r.wake()
	for _, block := range identity.Exposed(spec) {
		held := t.Tokens[identity.Name(block)]
		if err := r.writeToken(spec, block, held); err != nil {
			r.failIdentity(spec, t, err)
			return
		}
		held.Undelivered = false
	}
	t.work.placed = true
}

// deliverTokens gives renewed tokens to a running task, as their change_mode says.
func (r *Runner) deliverTokens(ctx context.Context, spec *structs.Task, t *task) {
	for _, block := range identity.Exposed(spec) {
		held := t.Tokens[identity.Name(block)]
		if held == nil || !held.Undelivered {
			continue
		}
		r.wake()
		if err := r.writeToken(spec, block, held); err != nil {
			r.tokenTrouble(spec, t, err)
			return
		}
		held.Undelivered = false
		r.unsaved = true
		if !t.Doomed && t.Restarting == nil {
			r.announceToken(ctx, spec, t, block)
		}
	}
}

func (r *Runner) announceToken(ctx context.Context, spec *structs.Task, t *task, block *structs.WorkloadIdentity) {
	reason := fmt.Sprintf("Identity[%s]: new token", identity.Name(block))
	switch block.ChangeMode {
	case identity.ChangeRestart:
		r.orderRestart(spec, t, reason, false)
	case identity.ChangeSignal:
		r.signalTask(ctx, spec, t, block.ChangeSignal, reason)
	}
}

func (r *Runner) writeToken(spec *structs.Task, block *structs.WorkloadIdentity, held *token) error {
	if !block.File {
		return nil
	}
	mode := fs.FileMode(0o600)
	owner, err := r.owner(spec)
	if owner == allocdir.Agent && r.view(spec) == allocdir.InImage {
		// Only the image knows whom the task runs as.
		mode = 0o644
		err = nil
	}
	if err != nil {
		return err
	}
	place, err := r.Dir.Locate(spec.Name, allocdir.OnHost, identity.File(block))
	if err != nil {
		return err
	}
	return place.Update([]byte(held.JWT), mode, owner, r.mountedPaths)
}

func (t *task) tokenVariables(spec *structs.Task) map[string]string {
	variables := map[string]string{}
	for _, block := range identity.Exposed(spec) {
		if held := t.Tokens[identity.Name(block)]; block.Env && held != nil {
			variables[identity.Variable(block)] = held.JWT
		}
	}
	return variables
}

// TokenFiles returns the paths of the tasks' token files in the allocation's directory.
func TokenFiles(group *structs.TaskGroup) (paths []string) {
	for _, spec := range group.Tasks {
		for _, block := range identity.Exposed(spec) {
			if block.File {
				paths = append(paths, spec.Name+"/"+identity.File(block))
			}
		}
	}
	return paths
}
