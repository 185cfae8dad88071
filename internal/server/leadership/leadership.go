// Package leadership knows which server leads, and takes calls there across elections.
package leadership

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/server/consensus"
	"github.com/berth-scheduler/berth/internal/server/state"
	"github.com/berth-scheduler/berth/internal/transport/rpc"
)

// Timeout is how long a call waits for an election to finish.
const Timeout = 5 * time.Second

// linkGrace is how long the link to a lost leader stays open while there is no other.
const linkGrace = 2 * time.Second

// ErrNoLeader ends a call that has waited for Timeout.
var ErrNoLeader = errkind.New(errkind.Unavailable, "No cluster leader")

// Term is a time in which this server leads and has applied the whole log.
type Term struct {
	Ctx    context.Context // ends with it
	Number uint64          // Raft's
}

// leader says who leads. At most one of its fields is set.
type leader struct {
	term *Term
	// link reaches another server that leads. It is closed soon after that ends,
	// which cuts off the calls that wait on a leader behind a partition.
	link *rpc.Client
}

// Config is what a Tracker needs.
type Config struct {
	Name    string // of this server
	Replica *consensus.Replica
	Store   *state.Store
	Guard   rpc.Guard
	// Stopped is closed when the server stops.
	Stopped <-chan struct{}
}

// Tracker publishes changes of leadership.
type Tracker struct {
	config   Config
	resuming pacer

	mu      sync.Mutex
	current leader
	since   time.Time
	changed chan struct{}
}

// NewTracker returns a Tracker that knows of no leader until FollowLeader or SetTerm finds one.
func NewTracker(config Config) *Tracker {
	return &Tracker{config: config, resuming: make(pacer, resumeSlots), changed: make(chan struct{})}
}

// age returns the time since the last change.
func (t *Tracker) age() time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	return time.Since(t.since)
}

func (t *Tracker) get() (leader, <-chan struct{}) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.current, t.changed
}

func (t *Tracker) update(change func(*leader)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	change(&t.current)
	t.since = time.Now()
	close(t.changed)
	t.changed = make(chan struct{})
}

// SetTerm opens a term of this server to calls, or with nil closes it.
func (t *Tracker) SetTerm(term *Term) { t.update(func(l *leader) { l.term = term }) }

// FollowLeader keeps a link to the leader, if that is another server, until ctx ends.
func (t *Tracker) FollowLeader(ctx context.Context) {
	links := links{guard: t.config.Guard, publish: func(link *rpc.Client) { t.update(func(l *leader) { l.link = link }) }}
	defer links.close()
	replica := t.config.Replica
	for ctx.Err() == nil {
		elected := replica.Leader()
		if elected.ID == replica.ID() {
			elected.Address = ""
		}
		links.follow(elected.Address)
		if elected.ID != "" {
			links.closeRetired()
		}
		if links.retired.client == nil {
			replica.AwaitLeaderChange(ctx)
			continue
		}
		grace, cancel := context.WithTimeout(ctx, linkGrace)
		replica.AwaitLeaderChange(grace)
		if grace.Err() != nil {
			links.closeRetired()
		}
		cancel()
	}
}

func (t *Tracker) awaitLeader(ctx context.Context) (leader, error) {
	var timeout <-chan time.Time
	for {
		current, changed := t.get()
		if current != (leader{}) {
			return current, nil
		}
		if timeout == nil {
			timeout = time.After(Timeout)
		}
		select {
		case <-changed:
		case <-timeout:
			if full := t.config.Replica.FullDisk(); full != nil {
				return current, fmt.Errorf("%w, and on server %q %w", ErrNoLeader, t.config.Name, full)
			}
			return current, ErrNoLeader
		case <-t.config.Stopped:
			return current, ErrNoLeader
		case <-ctx.Done():
			return current, ctx.Err()
		}
	}
}

// AwaitLeading waits out an election, and fails unless this server leads.
func (t *Tracker) AwaitLeading(ctx context.Context) (*Term, error) {
	current, err := t.awaitLeader(ctx)
	if err == nil && current.term == nil {
		err = consensus.ErrNotLeader
	}
	return current.term, err
}

// Leads waits for the cluster to have a leader, and reports whether it is this
// server. If not, writes and consistent reads belong on ReachLeader.
func (t *Tracker) Leads(ctx context.Context) (bool, error) {
	current, err := t.awaitLeader(ctx)
	return current.term != nil, err
}

// WhileLeading returns a context that also ends when this server stops leading.
func (t *Tracker) WhileLeading(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	current, _ := t.get()
	if current.term == nil {
		cancel()
		return ctx, cancel
	}
	stop := context.AfterFunc(current.term.Ctx, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}

// Leader returns the RPC address of the leader, or "" if there is none.
func (t *Tracker) Leader() string { return t.config.Replica.Leader().Address }
