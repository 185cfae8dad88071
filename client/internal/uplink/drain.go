package uplink

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/base/retry"
	"github.com/berth-scheduler/berth/internal/transport/rpc"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const (
	drainPoll = 500 * time.Millisecond
	// drainCallTimeout keeps a machine from waiting out its whole deadline when the cluster is being switched off.
	drainCallTimeout = 30 * time.Second
	// copyStallLimit is how long a copy of data may stand still once the drain is overdue.
	copyStallLimit = time.Minute
	drainLogPeriod = 30 * time.Second
)

// reopen undoes the drain with which the last agent left. The servers know whether there was one.
func (u *Uplink) reopen(ctx context.Context) {
	defer close(u.reopened)
	attempts := retry.Attempts{Log: u.Log, Goal: "tell the servers that the node is back"}
	for ctx.Err() == nil {
		call, cancel := context.WithTimeout(ctx, callTimeout)
		_, err := rpc.Reopen.Call(call, u.RPC, &u.Credentials)
		cancel()
		// A server that does not know the method has never let the node drain itself.
		if err == nil || errkind.KindOf(err) == errkind.Invalid {
			return
		}
		attempts.Wait(ctx, err)
	}
}

// Drain has the servers empty the node, and waits for that. They stop what is left at the deadline,
// and it gives up after the limit, unless data is still being copied. Run must be under way.
func (u *Uplink) Drain(ctx context.Context, deadline, limit time.Duration, ignoreSystemJobs bool) error {
	select {
	case <-u.reopened: // or it might undo this drain
	case <-time.After(drainCallTimeout):
		return errors.New("the node has not reached the servers")
	case <-ctx.Done():
		return ctx.Err()
	}
	request := &rpc.DrainRequest{Credentials: u.Credentials, DeadlineMillis: deadline.Milliseconds(), IgnoreSystemJobs: ignoreSystemJobs}
	_, err := callRepeatedly(ctx, u, func(ctx context.Context) (*rpc.Empty, error) { return rpc.DrainSelf.Call(ctx, u.RPC, request) })
	if err != nil {
		return err
	}
	return u.awaitDrain(ctx, limit, func(ctx context.Context) (*rpc.DrainProgress, error) {
		return rpc.ReadDrain.Call(ctx, u.RPC, &u.Credentials)
	})
}

func (u *Uplink) awaitDrain(ctx context.Context, limit time.Duration, read func(context.Context) (*rpc.DrainProgress, error)) error {
	began := time.Now()
	loggedAt := began
	var copying []string
	var copiedAt time.Time
	for {
		progress, err := callRepeatedly(ctx, u, read)
		if err != nil {
			return err
		}
		if len(progress.Copying) > 0 && !slices.Equal(progress.Copying, copying) {
			copying = progress.Copying
			copiedAt = time.Now()
		}
		waiting := strings.Join(progress.Waiting, "; ")
		switch {
		case progress.Status == structs.DrainComplete:
			return nil
		case progress.Status != structs.DrainRunning:
			return errors.New("an operator has cancelled the drain")
		case time.Since(began) > limit && time.Since(copiedAt) > copyStallLimit:
			return fmt.Errorf("the drain has not finished after %v: %s", limit, waiting)
		case time.Since(loggedAt) > drainLogPeriod:
			u.Log.Info("still draining the node", "waiting_for", waiting)
			loggedAt = time.Now()
		}
		if !retry.Sleep(ctx, drainPoll) {
			return ctx.Err()
		}
	}
}

// callRepeatedly repeats a call through an election or a new registration, for at most drainCallTimeout.
func callRepeatedly[Answer any](ctx context.Context, u *Uplink, call func(context.Context) (*Answer, error)) (*Answer, error) {
	ctx, cancel := context.WithTimeout(ctx, drainCallTimeout)
	defer cancel()
	attempts := retry.Attempts{Log: u.Log, Goal: "drain the node"}
	for {
		attempt, cancel := context.WithTimeout(ctx, drainCallTimeout/3)
		answer, err := call(attempt)
		cancel()
		switch kind := errkind.KindOf(err); {
		case err == nil, kind == errkind.Invalid, kind == errkind.Conflict, kind == errkind.Forbidden:
			return answer, err
		case ctx.Err() != nil:
			return nil, fmt.Errorf("the servers have not answered for %v: %w", drainCallTimeout, err)
		}
		u.alert(err)
		attempts.Wait(ctx, err)
	}
}
