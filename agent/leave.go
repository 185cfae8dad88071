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

func (a *Agent) leavesOn(cause error) bool {
	return a.config.LeaveOnInterrupt && errors.Is(cause, ErrInterrupted) ||
		a.config.LeaveOnTerminate && errors.Is(cause, ErrTerminated)
}

// drain empties the node if cause calls for that. The agent stops in any case, so a failure is only logged.
func (a *Agent) drain(ctx context.Context, cause error) {
	settings := a.config.Client.DrainOnShutdown
	if a.client == nil || settings == nil || !a.leavesOn(cause) {
		return
	}
	a.log.Info("draining the node before stopping; SIGINT stops at once", "deadline", settings.Deadline, "force", settings.Force)
	if err := a.client.Drain(ctx, *settings); err != nil {
		a.log.Error("cannot drain the node; its tasks keep running", "error", err)
		return
	}
	a.log.Info("the node is drained")
}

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
	if a.leavesOn(cause) {
		a.log.Info("leaving the cluster")
		if err := a.server.Roster.Leave(ctx); err != nil {
			a.log.Warn("cannot leave the cluster: use `berth operator raft remove-peer` if this server stays away", "error", err)
		}
	} else if err := a.server.Roster.StepDown(ctx); err != nil {
		a.log.Warn("stopping without handing over leadership", "error", err)
	}
}
