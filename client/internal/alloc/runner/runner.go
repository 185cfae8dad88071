// Package runner takes one allocation from its assignment to its release.
//
// A runner is a loop over a record: it decides what must change, saves the
// record, and only then acts. Each action is safe to repeat, so a restarted
// agent runs the same loop on the saved record and needs no other recovery.
package runner

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/berth-scheduler/berth/client/internal/alloc/allocdir"
	"github.com/berth-scheduler/berth/client/internal/alloc/fetch"
	"github.com/berth-scheduler/berth/client/internal/alloc/render"
	"github.com/berth-scheduler/berth/client/internal/driver"
	"github.com/berth-scheduler/berth/client/internal/network"
	"github.com/berth-scheduler/berth/internal/auth/consent"
	"github.com/berth-scheduler/berth/internal/base/notify"
	"github.com/berth-scheduler/berth/internal/base/retry"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Host is what a node's runners share.
type Host struct {
	StateDir, AllocDir string
	MaxKillTimeout     time.Duration
	Drivers            map[string]driver.Driver
	Network            Network
	Volumes            Volumes // may be nil
	Node               func() *structs.Node
	Sign               Signer
	SignForTemplates   TemplateSigner
	Consent            consent.Attributes
	// DeniedEnv has variables of the agent's that no task inherits.
	DeniedEnv []string
	// API reaches the servers' HTTP API.
	API       *render.Shared
	Artifacts fetch.Limits
	Templates render.Policy
	// Peer returns the runner of another of the node's allocations, or nil.
	Peer  func(allocID string) (*Runner, error)
	Disks Disks
	// Cores, which may be nil, returns the cores that a task starts on, or none for all.
	Cores func(status Status, task string) structs.CoreSet
	// AwaitListing, which may be nil, returns once an allocation's addresses are known and its rules are in force.
	AwaitListing func(ctx context.Context, allocID string, networks []structs.AllocNetwork) error
	// AwaitWithdrawal, which may be nil, returns once callers have left what the last Status withdrew, or after a few seconds.
	AwaitWithdrawal func(ctx context.Context, allocID string)
	// Report receives each new account of an allocation. It must not block.
	Report func(*structs.AllocReport)
	// Observe, which may be nil, receives each new Status in the runner's own
	// goroutine, the first when Run begins. It must not block or wait for the runner.
	Observe func(Status)
	Log     hclog.Logger
}

// Network is what runners need of a network.Manager.
type Network interface {
	Plan(*structs.Allocation, func(string) string) (*network.Attachment, error)
	Up(context.Context, *network.Attachment) ([]structs.AllocNetwork, error)
	Down(context.Context, *network.Attachment) error
	Intact(*network.Attachment) error
	ServeNames(a *network.Attachment, namespace string, servers []netip.Addr) error
	Watch(*network.Attachment, network.TaskControl, func(network.Condition)) (stop func())
	MovePorts(context.Context, *network.Attachment, *structs.Allocation) error
	Unplugged() bool
	Attached() (allocIDs []string, err error)
	Reclaim(ctx context.Context, allocID string) error
}

// Runner runs one allocation.
type Runner struct {
	host    *Host
	id      string
	log     hclog.Logger
	secrets *secrets

	// These belong to the goroutine in Run.
	record
	unsaved, unreported, unobserved bool
	// assigned is set once the servers have assigned the allocation to this
	// agent. Until then it may have been replaced while the node was away.
	assigned   bool
	confirmed  bool // it is assigned, or stopped
	dropped    bool // the servers no longer assign it
	aborting   bool
	unwritable bool // the last save failed, and that is logged
	watch      networkWatch
	outcomes   chan func()
	calls      sync.WaitGroup

	mu     sync.Mutex
	orders orders
	status Status
	poke   chan struct{}
	over   chan struct{} // closed when the loop has ended
	gone   chan struct{} // closed once the allocation is released
	// wanted ends when the allocation is told to stop.
	wanted context.Context
	unwant context.CancelFunc
}

// orders are what a runner has been told since it last looked.
type orders struct {
	alloc                                 *structs.Allocation
	stop, drop, cutOff, skipDelays, abort bool
	// problemKnown is set when the servers have heard of a broken network.
	problemKnown bool
}

// New returns the runner of an allocation that is new to the node.
func New(host *Host, alloc *structs.Allocation) (*Runner, error) {
	rec := record{Dir: allocdir.Dir(filepath.Join(host.AllocDir, alloc.ID)), Tasks: map[string]*task{}}
	rec.assign(alloc)
	if group := alloc.Group(); group != nil {
		for _, spec := range group.Tasks {
			rec.Tasks[spec.Name] = &task{TaskState: structs.TaskState{State: structs.TaskStatePending}}
		}
	}
	if err := rec.check(); err != nil {
		return nil, fmt.Errorf("the allocation cannot run: %w", err)
	}
	r := newRunner(host, rec)
	for _, t := range r.Tasks {
		r.emit(t, event(eventReceived, "Task received by client"))
	}
	r.Assign(alloc)
	return r, nil
}

func newRunner(host *Host, rec record) *Runner {
	hidden := &secrets{tasks: map[string]taskSecrets{}}
	r := &Runner{
		host: host, id: rec.Alloc.ID, log: redactingLog{host.Log.With("alloc_id", rec.Alloc.ID), hidden}, secrets: hidden, record: rec,
		unreported: true, outcomes: make(chan func()), poke: make(chan struct{}, 1),
		over: make(chan struct{}), gone: make(chan struct{}),
	}
	r.wanted, r.unwant = context.WithCancel(context.Background())
	r.updateStatus()
	return r
}

// assign keeps the allocation without the servers' copy of the node's reports.
func (r *record) assign(alloc *structs.Allocation) {
	own := *alloc
	own.TaskStates, own.Networks = nil, nil
	r.Alloc, r.Job = &own, alloc.Job
}

// Assign passes on the servers' latest word on the allocation.
func (r *Runner) Assign(alloc *structs.Allocation) {
	r.order(func(o *orders) {
		if o.alloc == nil || alloc.AllocModifyIndex >= o.alloc.AllocModifyIndex {
			o.alloc = alloc
		}
		o.stop = o.stop || alloc.DesiredStatus == structs.AllocDesiredStop || alloc.Ended()
		o.skipDelays = o.skipDelays || alloc.SkipShutdownDelay
	})
}

// Stop ends an allocation that the servers no longer assign to the node.
func (r *Runner) Stop() { r.order(func(o *orders) { o.stop, o.drop = true, true }) }

// CutOff is Stop for stop_on_client_after.
func (r *Runner) CutOff() { r.order(func(o *orders) { o.cutOff = true }) }

// Abort is Stop for an agent that is exiting: it skips shutdown delays and
// poststop tasks, and soon gives up on a teardown that keeps failing.
func (r *Runner) Abort() {
	r.order(func(o *orders) { o.stop, o.skipDelays, o.abort = true, true, true })
}

func (r *Runner) order(change func(*orders)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change(&r.orders)
	if r.orders.stop || r.orders.cutOff {
		r.unwant()
	}
	r.wake()
}

// wake has the loop go round again.
func (r *Runner) wake() {
	notify.Send(r.poke)
}

// SavedRuns lists the runs that a restored record knows of. It must precede Run.
func (r *Runner) SavedRuns() (ids []string) {
	for _, t := range r.Tasks {
		ids = append(ids, t.Spent...)
		if t.Run != "" {
			ids = append(ids, t.Run)
		}
	}
	return ids
}

// Run returns once the allocation is released. If ctx ends first, it leaves
// everything as it is for the next agent.
func (r *Runner) Run(ctx context.Context) error {
	defer r.calls.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	r.closeDir(ctx)
	if !r.released() {
		if err := r.runToRelease(ctx); err != nil {
			return err
		}
	}
	r.publish()
	close(r.gone)
	return nil
}

func (r *Runner) runToRelease(ctx context.Context) error {
	if !r.ended() {
		r.verifySetUp()
		r.resumeTemplates(ctx)
		r.warnOfLostConsent()
	}
	if err := r.runTasks(ctx); err != nil {
		return err
	}
	return r.release(ctx)
}

func (r *Runner) runTasks(ctx context.Context) error {
	defer close(r.over)
	defer r.stopWatchingNetwork()
	var backoff retry.Backoff
	for ctx.Err() == nil {
		now := time.Now()
		r.takeOrders(now)
		r.tendNetwork(ctx, now)
		r.decide(now)
		err := r.save()
		r.publish()
		wake := r.nextDeadline(now)
		switch {
		case r.ended():
			return nil
		case err != nil:
			r.reportUnwritable(err)
			wake = time.After(backoff.Next())
		case r.needsSetUp():
			r.setUp(ctx)
			continue
		}
		r.act(ctx, now)
		select {
		case <-ctx.Done():
		case <-wake:
		case <-r.poke:
		case apply := <-r.outcomes:
			apply()
		}
	}
	return ctx.Err()
}

// reportUnwritable tells whoever wonders why a task does not start.
func (r *Runner) reportUnwritable(err error) {
	if !r.unwritable {
		r.log.Error("cannot save the allocation's state, so none of its tasks starts", "error", err)
	}
	r.unwritable = true
	message := fmt.Sprintf("Waiting until the node can save its state: %v", err)
	for _, t := range r.Tasks {
		if t.State == structs.TaskStatePending && (len(t.Events) == 0 || t.Events[len(t.Events)-1].DisplayMessage != message) {
			r.emit(t, setupEvent(message))
		}
	}
	r.publish()
}

func (r *Runner) ended() bool {
	return r.all(func(_ *structs.Task, t *task) bool { return t.dead() })
}

func (r *Runner) takeOrders(now time.Time) {
	r.mu.Lock()
	given := r.orders
	r.orders.alloc, r.orders.problemKnown = nil, false
	r.mu.Unlock()

	r.aborting, r.dropped = given.abort, given.drop
	if (given.stop || given.cutOff) && !r.stopped() {
		r.StoppedAt, r.unsaved = now, true
		// Tasks that have ended, or are ending, by themselves keep their outcome.
		r.Disconnected = !given.stop && !r.all(func(spec *structs.Task, t *task) bool { return t.dead() || t.Doomed || isPoststop(spec) })
	}
	if given.skipDelays && !r.SkipDelays {
		r.SkipDelays, r.unsaved = true, true
	}
	if given.problemKnown {
		r.startGrace(now)
	}
	r.assigned = r.assigned || given.alloc != nil
	r.confirmed = r.assigned || r.stopped()
	if given.alloc != nil {
		r.update(given.alloc)
	}
}

// update adopts a newer assignment, and with it any newer version of the job.
func (r *Runner) update(alloc *structs.Allocation) {
	newJob := alloc.JobModifyIndex > r.Alloc.JobModifyIndex
	if !newJob && alloc.AllocModifyIndex <= r.Alloc.AllocModifyIndex && alloc.ModifyIndex <= r.Alloc.ModifyIndex {
		return
	}
	next := r.record
	next.assign(alloc)
	if !newJob {
		next.Job = r.Job
		next.Alloc.Job = r.Job
		next.Alloc.JobModifyIndex = r.Alloc.JobModifyIndex
	}
	if err := next.check(); err != nil {
		r.log.Error("keeping the allocation's job, because the new version does not fit", "error", err)
		return
	}
	ports := r.Alloc.Ports
	r.record, r.unsaved = next, true
	r.rebindPorts(ports)
	r.unreported = r.unreported || newJob
}

func (r *Runner) changed() { r.unsaved, r.unreported = true, true }

func (r *Runner) save() error {
	if !r.unsaved {
		return nil
	}
	r.unobserved = true
	store := records(r.host.StateDir)
	if err := os.MkdirAll(store.Path, 0o700); err != nil {
		return err
	}
	if err := store.Save(r.id, &r.record); err != nil {
		return err
	}
	r.unsaved, r.unwritable = false, false
	return nil
}
