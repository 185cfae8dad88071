package leadership

import (
	"context"
	"net"
	"time"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/base/retry"
	"github.com/berth-scheduler/berth/internal/transport/rpc"
)

// withLeader repeats a safe call until it gets through to whichever server leads.
func (t *Tracker) withLeader(ctx context.Context, urgency Urgency, call func(leader) error) error {
	var failed leader
	var failingSince time.Time
	backoff := retry.Backoff{Limit: time.Second} // thousands may fail together, and must not keep the next leader busy
	for {
		current, err := t.awaitLeaderFor(ctx, urgency)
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
		// A waiting call outlives many leaders, so its timeout starts again with each.
		if failingSince.IsZero() || urgency == Resumed && current != failed {
			failed = current
			failingSince = time.Now()
		}
		if time.Since(failingSince) > Timeout || !t.sleepUnlessReplaced(ctx, current, backoff.Next()) {
			return err
		}
	}
}

// sleepUnlessReplaced is retry.Sleep that ends early once someone else leads.
func (t *Tracker) sleepUnlessReplaced(ctx context.Context, failed leader, duration time.Duration) bool {
	current, changed := t.get()
	return current != failed || retry.SleepOrWake(ctx, duration, changed)
}

// ReachLeader waits out an election, and opens a connection to the leader's HTTP API
// unless this server leads. The connection is cut when that server stops leading.
func (t *Tracker) ReachLeader(ctx context.Context, urgency Urgency) (conn net.Conn, leads bool, err error) {
	err = t.withLeader(ctx, urgency, func(current leader) (err error) {
		leads = current.term != nil
		if !leads {
			conn, err = current.link.DialHTTP(ctx)
		}
		return err
	})
	return conn, leads, err
}

// Method is one of rpc's methods.
type Method[Req, Ans any] interface {
	Call(context.Context, *rpc.Client, *Req) (*Ans, error)
	Handle(*rpc.Server, func(context.Context, *rpc.Peer, *Req) (*Ans, error))
}

// Call runs a method that is safe to repeat on the leader, wherever that is.
func Call[Req, Ans any](ctx context.Context, t *Tracker, m Method[Req, Ans], request *Req,
	handle func(context.Context, *Req) (*Ans, error),
) (answer *Ans, err error) {
	urgency := Prompt
	if _, isWatch := any(request).(*rpc.WatchRequest); isWatch {
		urgency = Waiting
	}
	err = t.withLeader(ctx, urgency, func(current leader) (err error) {
		if current.term != nil {
			answer, err = handle(ctx, request)
		} else {
			answer, err = m.Call(ctx, current.link, request)
		}
		return err
	})
	return answer, err
}
