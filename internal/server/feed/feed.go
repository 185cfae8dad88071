// Package feed sends the service network's directory to the nodes that listen. Every server does so from its own
// state. Positions mean the same on all of them, so an election interrupts nothing, and a node resumes anywhere.
package feed

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/berth-scheduler/berth/internal/base/notify"
	"github.com/berth-scheduler/berth/internal/base/retry"
	"github.com/berth-scheduler/berth/internal/resource/directory"
	"github.com/berth-scheduler/berth/internal/server/state"
	"github.com/berth-scheduler/berth/internal/transport/rpc"
)

// restPerListener spaces out the changes, so that a burst shares one, and sending takes a bounded part of the server.
const restPerListener = 10 * time.Microsecond

// Feed is one server's side of its listeners.
type Feed struct {
	store *state.Store
	// freshen reports whether the state has every write acknowledged so far.
	freshen func(context.Context) bool
	head    atomic.Pointer[head] // nil while nobody listens

	mu        sync.Mutex
	listeners map[*listener]struct{}
	stop      context.CancelFunc // ends follow

	wholeMu sync.Mutex
	whole   step // the last complete change that was made
}

// head is a state of the directory that listeners are brought to.
type head struct {
	snapshot *state.Snapshot
	position directory.Position
	// steps has a func() (step, error) for each position that a listener has come from.
	steps sync.Map
}

// step is an encoded change, and where it leads.
type step struct {
	change rpc.EncodedChange
	to     directory.Position
}

// New returns a feed, which does nothing while nobody listens.
func New(store *state.Store, freshen func(context.Context) bool) *Feed {
	return &Feed{store: store, freshen: freshen, listeners: map[*listener]struct{}{}}
}

// Listeners returns how many nodes listen.
func (f *Feed) Listeners() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return len(f.listeners)
}

func (f *Feed) join(l *listener) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.listeners[l] = struct{}{}
	if f.stop != nil {
		return
	}
	ctx, stop := context.WithCancel(context.Background())
	f.stop = stop
	f.advance()
	go f.follow(ctx)
}

func (f *Feed) leave(l *listener) {
	l.confirm(gone)
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.listeners, l)
	if len(f.listeners) > 0 {
		return
	}
	f.stop()
	f.stop = nil
	f.head.Store(nil)
	f.wholeMu.Lock()
	defer f.wholeMu.Unlock()
	f.whole = step{}
}

// follow advances the head with the state.
func (f *Feed) follow(ctx context.Context) {
	for {
		f.mu.Lock()
		if ctx.Err() != nil {
			f.mu.Unlock()
			return
		}
		snapshot := f.advance()
		rest := time.Duration(len(f.listeners)) * restPerListener
		f.mu.Unlock()
		retry.Sleep(ctx, rest)
		f.store.Wait(ctx, state.DirectoryTopic, snapshot.IndexOf(state.DirectoryTopic))
	}
}

// advance is called with mu held. It returns the state that the head is at.
func (f *Feed) advance() *state.Snapshot {
	snapshot := f.store.Snapshot()
	position := snapshot.DirectoryPosition()
	if old := f.head.Load(); old != nil && old.position == position {
		return snapshot
	}
	f.head.Store(&head{snapshot: snapshot, position: position})
	for l := range f.listeners {
		notify.Send(l.wake)
	}
	return snapshot
}

// stepFrom returns what takes a listener to the head, or to a position from which the next step does.
func (f *Feed) stepFrom(h *head, from directory.Position) (step, error) {
	known, ok := h.steps.Load(from)
	if !ok && !h.snapshot.RemembersDirectory(from) {
		return f.wholeFor(h)
	}
	if !ok {
		known, _ = h.steps.LoadOrStore(from, sync.OnceValues(func() (step, error) { return encode(h.snapshot.DirectorySince(from)) }))
	}
	return known.(func() (step, error))()
}

// wholeFor prefers the last complete change, so that nodes that come one by one do not each cost a new one.
func (f *Feed) wholeFor(h *head) (whole step, err error) {
	f.wholeMu.Lock()
	defer f.wholeMu.Unlock()
	if f.whole.to != h.position && !h.snapshot.RemembersDirectory(f.whole.to) {
		f.whole, err = encode(h.snapshot.WholeDirectory())
	}
	return f.whole, err
}

func encode(change *directory.Change) (step, error) {
	encoded, err := rpc.EncodeChange(change)
	if err != nil {
		return step{}, err
	}
	return step{encoded, change.Position}, nil
}

// AwaitListeners returns once every listener has acted on the directory up to an index, or ctx has ended. It reports
// whether there are any. One that lets ctx end is not waited for again until it has answered.
func (f *Feed) AwaitListeners(ctx context.Context, index uint64) bool {
	if f.Listeners() == 0 {
		return false
	}
	f.store.Wait(ctx, state.DirectoryTopic, index-1)
	f.mu.Lock()
	listeners := slices.Collect(maps.Keys(f.listeners))
	f.mu.Unlock()
	for _, l := range listeners {
		l.want(index)
	}
	for _, l := range listeners {
		l.await(ctx, index)
	}
	return true
}
