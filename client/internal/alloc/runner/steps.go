package runner

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/berth-scheduler/berth/client/internal/alloc/nodefault"
	"github.com/berth-scheduler/berth/client/internal/network"
	"github.com/berth-scheduler/berth/internal/auth/consent"
	"github.com/berth-scheduler/berth/internal/base/retry"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const (
	// stepTimeout keeps a hung plugin from holding an allocation for ever.
	stepTimeout = 2 * time.Minute
	// abortAttempts is how often an exiting agent tries a teardown.
	abortAttempts = 3

	networkStep = "network"
)

// A step is one thing that tasks need before they start. Both up and down work
// from the record alone, and from any point at which either was cut short.
type step struct {
	name     string
	up, down func(*Runner, context.Context) error
	intact   func(*Runner) error // nil, as is down, for a step that leaves nothing to undo
	// A patient step may take as long as the allocation is wanted.
	patient bool
}

// steps are set up in this order and torn down in reverse.
var steps = []step{
	{name: "processes", up: (*Runner).noteBoot, intact: (*Runner).sameBoot},
	{name: "task directories", up: (*Runner).buildDirs, down: (*Runner).removeSecrets, intact: (*Runner).dirsIntact},
	{name: "ephemeral disk", up: (*Runner).inheritData, down: (*Runner).leaveData, patient: true},
	{name: networkStep, up: (*Runner).networkUp, down: (*Runner).networkDown, intact: (*Runner).networkIntact},
	{name: "DNS settings", up: (*Runner).writeResolvConf, down: (*Runner).removeResolvConf, intact: (*Runner).resolvConfIntact},
	{name: "volumes", up: (*Runner).mountVolumes, down: (*Runner).unmountVolumes, intact: (*Runner).volumesIntact, patient: true},
	{name: "service network", up: (*Runner).awaitListing, patient: true},
}

// verifySetUp compares a restored record with the host. If something is missing,
// the loop stops the tasks, sets up again and takes them through their lifecycle afresh.
func (r *Runner) verifySetUp() {
	for _, step := range steps {
		if !r.Ready {
			return
		}
		if step.intact == nil {
			continue
		}
		if err := step.intact(r); err != nil {
			r.log.Warn("part of the allocation's set-up is gone", "step", step.name, "error", err)
			r.Ready = false
			r.SetUpLost = true
			r.Networks = nil
			r.changed()
			r.emitToLiving(setupEvent(fmt.Sprintf("Lost the allocation's %s: %v", step.name, err)))
		}
	}
}

func (r *Runner) needsSetUp() bool {
	return !r.Ready && r.assigned && r.all(func(_ *structs.Task, t *task) bool { return t.Run == "" })
}

func (r *Runner) setUp(ctx context.Context) {
	r.emitToLiving(setupEvent("Building Task Directory"))
	for _, step := range steps {
		step.patient = step.patient && !r.stopped() // only poststop tasks wait for it, and they must not hold the release
		err := r.bringUp(ctx, step)
		if ctx.Err() != nil || err != nil && step.patient && r.wanted.Err() != nil {
			return
		}
		if err != nil {
			if step.name == networkStep {
				r.NetworkError = err.Error()
				r.ForeignAddresses = network.ForeignAddresses(err)
			}
			r.NodeFault = nodefault.Is(err)
			r.failSetUp(fmt.Sprintf("Failed to set up the %s: %v", step.name, err))
			return
		}
	}
	r.rewind()
	r.Ready = true
	r.changed()
}

func (r *Runner) failSetUp(cause string) {
	r.log.Error("the allocation cannot start", "error", cause)
	r.Failure = cause
	for _, t := range r.Tasks {
		if !t.dead() {
			r.fail(t, event(eventSetupFailure, cause, "setup_error", cause))
		}
	}
}

func (r *Runner) bringUp(ctx context.Context, s step) error {
	if !s.patient {
		return r.attempt(ctx, s.up)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(r.wanted, cancel)()
	return s.up(r, ctx)
}

func (r *Runner) attempt(ctx context.Context, action func(*Runner, context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	return action(r, ctx)
}

// release tears down until it succeeds. The tasks are dead.
func (r *Runner) release(ctx context.Context) error {
	backoff := retry.Backoff{Limit: 30 * time.Second}
	for aborts := 0; ; {
		err := r.tearDown(ctx)
		if err == nil || ctx.Err() != nil {
			return err
		}
		r.takeOrders(time.Now())
		if r.aborting {
			backoff.Reset()
			aborts++
			if aborts == abortAttempts {
				return fmt.Errorf("allocation %s: %w", r.id, err)
			}
		}
		r.log.Warn("cannot release the allocation yet; trying again", "error", err)
		if err := r.pause(ctx, backoff.Next()); err != nil {
			return err
		}
	}
}

// pause ends early only for an abort, so that assignments do not defeat a backoff.
func (r *Runner) pause(ctx context.Context, delay time.Duration) error {
	over := time.After(delay)
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-over:
			return nil
		case <-r.poke:
			r.takeOrders(time.Now())
			if r.aborting {
				return nil
			}
		}
	}
}

// tearDown stops at the first failure, so that nothing is freed while in use.
//
// It goes on if the record cannot be saved, or a full disk would hold up a drain,
// and the directory that filled it would never go. The drivers then keep the runs'
// exit status, from which a new agent comes to the same end. Settle catches up.
func (r *Runner) tearDown(ctx context.Context) error {
	if r.save() == nil {
		if err := r.forgetSpentRuns(ctx); err != nil {
			return err
		}
	}
	for _, step := range slices.Backward(steps) {
		if step.down == nil {
			continue
		}
		if err := r.attempt(ctx, step.down); err != nil {
			return fmt.Errorf("tear down the %s: %w", step.name, err)
		}
	}
	r.Ready, r.ReleasedAt = false, time.Now()
	r.changed()
	if err := r.save(); err != nil {
		r.log.Warn("cannot save that the allocation is released; will try again", "error", err)
	}
	r.publish()
	return nil
}

func (r *Runner) networkUp(ctx context.Context) error {
	if err := r.networkDown(ctx); err != nil {
		return fmt.Errorf("remove what was left of it: %w", err)
	}
	if need := r.host.Consent.Refusal(consent.NetworkNeeds(r.Alloc.Group())); need != nil {
		return need
	}
	attachment, err := r.host.Network.Plan(r.Alloc, r.environment(nil).Interpolate)
	if err != nil || attachment == nil {
		return err
	}
	r.Attachment, r.unsaved = attachment, true
	if err := r.save(); err != nil {
		return err
	}
	r.Networks, err = r.host.Network.Up(r.withNetworkEvents(ctx), attachment)
	return err
}

func (r *Runner) networkDown(ctx context.Context) error {
	if r.Attachment == nil {
		return nil
	}
	if err := r.host.Network.Down(r.withNetworkEvents(ctx), r.Attachment); err != nil {
		return err
	}
	r.Attachment, r.unsaved = nil, true
	return nil
}

func (r *Runner) networkIntact() error {
	if r.Attachment == nil || r.Attachment.Repairable() {
		return nil
	}
	return r.host.Network.Intact(r.Attachment)
}
