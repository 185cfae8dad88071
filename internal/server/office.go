package server

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"sync"
	"time"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/server/consensus"
	"github.com/berth-scheduler/berth/internal/transport/rpc"
)

const (
	// leaderPatience is how long a call waits for an election to finish.
	leaderPatience = 5 * time.Second
	// linkGrace is how long the link to a lost leader stays open while there is no other.
	linkGrace = 2 * time.Second
	// A call that fails is repeated after between half and all of a pause that
	// doubles. Thousands may fail together, and must not keep the next leader busy.
	firstRetryPause = 50 * time.Millisecond
	lastRetryPause  = time.Second
)

var (
	errNoLeader  = errkind.New(errkind.Unavailable, "No cluster leader")
	errNotLeader = consensus.ErrNotLeader
)

// leadership says who leads. At most one of its fields is set.
type leadership struct {
	// duties is set while this server leads and has applied the whole log.
	duties *duties
	// link reaches another server that leads. It is closed soon after that ends,
	// which cuts off the calls that wait on a leader behind a partition.
	link *rpc.Client
}

// office publishes changes of leadership.
type office struct {
	resuming pacer

	mu      sync.Mutex
	current leadership
	since   time.Time
	changed chan struct{}
}

// age returns the time since the last change.
func (o *office) age() time.Duration {
	o.mu.Lock()
	defer o.mu.Unlock()
	return time.Since(o.since)
}

func (o *office) get() (leadership, <-chan struct{}) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.current, o.changed
}

func (o *office) update(change func(*leadership)) {
	o.mu.Lock()
	defer o.mu.Unlock()
	change(&o.current)
	o.since = time.Now()
	close(o.changed)
	o.changed = make(chan struct{})
}

// followLeader keeps the office's link pointed at the leader.
func (s *Server) followLeader() {
	// Closing a link wakes every call on it. During an election that would delay this
	// server's votes, and could split them, so the last leader's link outlives it.
	var retired *rpc.Client
	closeRetired := func() {
		if link := retired; link != nil {
			s.running.Go(func() { link.Close() })
		}
		retired = nil
	}
	relink := func(address string) {
		closeRetired()
		s.office.update(func(l *leadership) {
			retired = l.link
			l.link = nil
			if address != "" {
				l.link = rpc.NewPeerClient(address, s.config.Guard)
			}
		})
	}
	defer closeRetired()
	defer relink("")
	for linked := ""; s.ctx.Err() == nil; {
		leader := s.consensus.Leader()
		address, id := leader.Address, leader.ID
		if id == s.consensus.ID() {
			address = ""
		}
		if address != linked {
			linked = address
			relink(address)
		}
		if id != "" {
			closeRetired()
		}
		if retired == nil {
			s.consensus.AwaitLeaderChange(s.ctx)
			continue
		}
		grace, cancel := context.WithTimeout(s.ctx, linkGrace)
		s.consensus.AwaitLeaderChange(grace)
		if grace.Err() != nil {
			closeRetired()
		}
		cancel()
	}
}

func (s *Server) awaitLeader(ctx context.Context) (leadership, error) {
	var patience <-chan time.Time
	for {
		current, changed := s.office.get()
		if current != (leadership{}) {
			return current, nil
		}
		if patience == nil {
			patience = time.After(leaderPatience)
		}
		select {
		case <-changed:
		case <-patience:
			if full := s.consensus.FullDisk(); full != nil {
				return current, fmt.Errorf("%w, and on server %q %w", errNoLeader, s.config.Name, full)
			}
			return current, errNoLeader
		case <-s.ctx.Done():
			return current, errNoLeader
		case <-ctx.Done():
			return current, ctx.Err()
		}
	}
}

func (s *Server) awaitLeading(ctx context.Context) (*duties, error) {
	current, err := s.awaitLeader(ctx)
	if err == nil && current.duties == nil {
		err = errNotLeader
	}
	return current.duties, err
}

// withLeader repeats a safe call until it gets through to whichever server leads.
func (s *Server) withLeader(ctx context.Context, urgency Urgency, call func(leadership) error) error {
	var failed leadership
	var failingSince time.Time
	for delay := firstRetryPause; ; delay = min(2*delay, lastRetryPause) {
		current, err := s.awaitLeaderFor(ctx, urgency)
		if err != nil {
			return err
		}
		err = call(current)
		if errkind.KindOf(err) != errkind.Unavailable {
			return err
		}
		if urgency == Waiting {
			urgency = Resumed
		}
		// A waiting call outlives many leaders, so it has patience for each.
		if failingSince.IsZero() || urgency == Resumed && current != failed {
			failed = current
			failingSince = time.Now()
		}
		if time.Since(failingSince) > leaderPatience || !s.office.outlast(ctx, current, delay-rand.N(delay/2)) {
			return err
		}
	}
}

// outlast is pause that ends early once someone else leads.
func (o *office) outlast(ctx context.Context, failed leadership, duration time.Duration) bool {
	current, changed := o.get()
	if current != failed {
		return true
	}
	select {
	case <-ctx.Done():
		return false
	case <-changed:
	case <-time.After(duration):
	}
	return true
}

// pause reports whether the time passed before ctx ended.
func pause(ctx context.Context, duration time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(duration):
		return true
	}
}

// Leads waits for the cluster to have a leader, and reports whether it is this
// server. If not, writes and consistent reads belong on ReachLeader.
func (s *Server) Leads(ctx context.Context) (bool, error) {
	current, err := s.awaitLeader(ctx)
	return current.duties != nil, err
}

// ReachLeader waits out an election, and opens a connection to the leader's HTTP API
// unless this server leads. The connection is cut when that server stops leading.
func (s *Server) ReachLeader(ctx context.Context, urgency Urgency) (conn net.Conn, leads bool, err error) {
	err = s.withLeader(ctx, urgency, func(current leadership) (err error) {
		leads = current.duties != nil
		if !leads {
			conn, err = current.link.DialHTTP(ctx)
		}
		return err
	})
	return conn, leads, err
}

// AwaitConsistent returns once State has every write acknowledged so far. Only
// the leader can promise that.
func (s *Server) AwaitConsistent(ctx context.Context) error {
	duties, err := s.awaitLeading(ctx)
	if err != nil {
		return err
	}
	return s.consensus.Confirm(ctx, duties.ctx, duties.term)
}

// LastContact returns how stale State may be: 0 on the leader.
func (s *Server) LastContact() time.Duration { return s.consensus.LastContact() }

// method is one of rpc's methods.
type method[Req, Ans any] interface {
	Call(context.Context, *rpc.Client, *Req) (*Ans, error)
	Handle(*rpc.Server, func(context.Context, *rpc.Peer, *Req) (*Ans, error))
}

// callLeader runs a method that is safe to repeat on the leader, wherever that is.
func callLeader[Req, Ans any](ctx context.Context, s *Server, m method[Req, Ans], request *Req,
	handle func(context.Context, *duties, *Req) (*Ans, error),
) (answer *Ans, err error) {
	urgency := Prompt
	if _, isWatch := any(request).(*rpc.WatchRequest); isWatch {
		urgency = Waiting
	}
	err = s.withLeader(ctx, urgency, func(current leadership) (err error) {
		if current.duties != nil {
			answer, err = handle(ctx, current.duties, request)
		} else {
			answer, err = m.Call(ctx, current.link, request)
		}
		return err
	})
	return answer, err
}

// handleNodeCall has the leader answer a node's calls, whichever server they
// reach. That server then knows where to find the node.
func handleNodeCall[Req, Ans any](s *Server, m method[Req, Ans], nodeID func(*Req) string,
	handle func(context.Context, *duties, *Req) (*Ans, error),
) {
	handle = withinLevel(s, handle)
	m.Handle(s.rpc, func(ctx context.Context, peer *rpc.Peer, request *Req) (*Ans, error) {
		if peer.IsServer() { // forwarded once already
			duties, err := s.awaitLeading(ctx)
			if err != nil {
				return nil, err
			}
			return handle(ctx, duties, request)
		}
		answer, err := callLeader(ctx, s, m, request, handle)
		if err == nil {
			s.sessions.bind(nodeID(request), peer)
		}
		return answer, err
	})
}
