package agent

import (
	"context"
	"errors"
	"time"
)

// The causes with which to end Run's context so that leave_on_interrupt and
// leave_on_terminate apply.
var (
	ErrInterrupted = errors.New("interrupted")
	ErrTerminated  = errors.New("terminated")
)

// handoverLimit is how long a stopping server waits for the others.
const handoverLimit = 10 * time.Second

// handOver spares the cluster an election, and leaves it if cause calls for that.
// The server stops in any case, so a failure is only logged.
func (a *Agent) handOver(cause error) {
	if a.server == nil || a.server.Err() != nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), handoverLimit)
	defer cancel()
	if a.config.LeaveOnInterrupt && errors.Is(cause, ErrInterrupted) || a.config.LeaveOnTerminate && errors.Is(cause, ErrTerminated) {
		a.log.Info("leaving the cluster")
		if err := a.server.Leave(ctx); err != nil {
			a.log.Warn("cannot leave the cluster: use `berth operator raft remove-peer` if this server stays away", "error", err)
		}
	} else if err := a.server.StepDown(ctx); err != nil {
		a.log.Warn("stopping without handing over leadership", "error", err)
	}
}
