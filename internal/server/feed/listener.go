package feed

import (
	"context"
	"math"
	"sync"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/base/notify"
	"github.com/berth-scheduler/berth/internal/resource/directory"
	"github.com/berth-scheduler/berth/internal/server/state"
	"github.com/berth-scheduler/berth/internal/transport/rpc"
)

// gone is the index that a listener confirms when it leaves.
const gone = math.MaxUint64

var errBehind = errkind.New(errkind.Unavailable, "this server cannot tell whether its directory is as new as the node's")

// listener is what others need of the goroutine that serves a node.
type listener struct {
	wake chan struct{}

	mu sync.Mutex
	// wanted is the highest index that someone waits for the node to confirm.
	wanted, confirmed uint64
	silent            bool          // it has let a wait run out, and not answered since
	changed           chan struct{} // closed by the next confirmation; nil unless someone waits
}

// Serve sends a node the changes after a position, for as long as admitted holds.
func (f *Feed) Serve(ctx context.Context, at directory.Position, node *rpc.Listener, admitted func(*state.Snapshot) error) error {
	// A node must not be taken back in time, unless the cluster has been.
	own := f.store.Snapshot().DirectoryPosition()
	if at.Index > 0 && (at.History != own.History || at.Index > own.Index) && !f.freshen(ctx) {
		return errBehind
	}
	if err := admitted(f.store.Snapshot()); err != nil {
		return err
	}
	if err := node.Accept(); err != nil {
		return err
	}
	l := &listener{wake: make(chan struct{}, 1)}
	f.join(l)
	defer f.leave(l)
	f.mu.Lock()
	f.advance() // the head may be resting behind the state, and so behind the node
	f.mu.Unlock()

	var asked uint64 // the index that the node has been asked to confirm, until it has
	for {
		for h := f.head.Load(); h.position != at && h.position.Index > 0; h = f.head.Load() {
			next, err := f.stepFrom(h, at)
			if err == nil {
				err = admitted(f.store.Snapshot())
			}
			if err == nil {
				err = node.Send(next.change)
			}
			if err != nil {
				return err
			}
			at = next.to
		}
		if asked == 0 && l.owes(at.Index) {
			asked = at.Index
			if err := node.AskToConfirm(); err != nil {
				return err
			}
		}
		select {
		case <-ctx.Done():
			return nil
		case <-l.wake:
		case <-node.Confirmed:
			l.confirm(asked)
			asked = 0
		}
	}
}

// owes reports whether a confirmation of the index that was sent would help someone who waits.
func (l *listener) owes(sent uint64) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.confirmed < min(l.wanted, sent)
}

func (l *listener) want(index uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if index > max(l.wanted, l.confirmed) {
		l.wanted = index
		notify.Send(l.wake)
	}
}

func (l *listener) confirm(index uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.confirmed = max(l.confirmed, index)
	l.silent = false
	if l.changed != nil {
		close(l.changed)
		l.changed = nil
	}
}

func (l *listener) await(ctx context.Context, index uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.confirmed < index && !l.silent {
		if ctx.Err() != nil {
			l.silent = true
			return
		}
		if l.changed == nil {
			l.changed = make(chan struct{})
		}
		changed := l.changed
		l.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		}
		l.mu.Lock()
	}
}
