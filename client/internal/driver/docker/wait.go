package docker

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"

	"github.com/berth-scheduler/berth/client/internal/driver"
	"github.com/berth-scheduler/berth/internal/base/retry"
)

// Wait implements driver.Driver. Meanwhile it keeps the collector going, and kills the container when that is due.
func (d *Driver) Wait(ctx context.Context, runID string) (driver.Exit, error) {
	r := d.run(runID)
	r.waiting.Lock()
	defer r.waiting.Unlock()
	if exit := r.current().Exit; exit != nil {
		return *exit, nil
	}
	id, err := r.containerID(ctx)
	if err != nil {
		return driver.Exit{}, err
	}
	exit := driver.Exit{At: time.Now(), Lost: true}
	if id != "" {
		exit, err = r.attend(ctx, id)
		if err != nil {
			return exit, err
		}
	}
	r.note(func(saved *record) {
		exit.Stopped = !saved.StoppedAt.IsZero() && !saved.StoppedAt.After(exit.At)
		saved.Exit = &exit
	})
	return exit, nil
}

// containerID waits for a start that is under way. It returns "" if the run has no container.
func (r *run) containerID(ctx context.Context) (string, error) {
	r.launching.Lock()
	defer r.launching.Unlock()
	err := r.settle(ctx)
	return r.current().ContainerID, err
}

func (r *run) attend(ctx context.Context, id string) (driver.Exit, error) {
	alive, ended := context.WithCancel(ctx)
	var background sync.WaitGroup
	background.Go(func() { r.keepCollecting(alive, id) })
	background.Go(func() { r.killWhenDue(alive, id) })

	var found *container.InspectResponse
	err := r.untilSuccess(ctx, func() (err error) {
		for {
			found, err = r.engine.inspect(ctx, id)
			if err != nil || found == nil || !found.State.Running {
				return err
			}
			if err := r.await(ctx, id, container.WaitConditionNotRunning); err != nil {
				return err
			}
		}
	})
	ended()
	background.Wait()
	if err != nil || found == nil {
		return driver.Exit{At: time.Now(), Lost: true}, err
	}
	state := found.State
	exit := driver.Exit{At: parseTime(state.FinishedAt), Code: state.ExitCode, OOMKilled: state.OOMKilled && state.ExitCode != 0}
	if exit.At.IsZero() {
		exit.At = time.Now()
	}
	if err := r.collect(ctx, id, true); err != nil && ctx.Err() == nil {
		r.config.Log.Warn("cannot copy the last of a container's output", "container", id, "error", err)
	}
	return exit, ctx.Err()
}

// keepCollecting replaces a collector that dies.
func (r *run) keepCollecting(ctx context.Context, id string) {
	attempts := retry.Attempts{Log: r.config.Log.With("container", id), Goal: "copy a container's output"}
	for ctx.Err() == nil {
		err := r.collect(ctx, id, true)
		if err == nil || ctx.Err() != nil {
			return
		}
		attempts.Wait(ctx, err)
	}
}

// await returns once the container meets the condition, or is gone.
func (d *Driver) await(ctx context.Context, id string, condition container.WaitCondition) error {
	outcome := d.engine.api(ctx).ContainerWait(ctx, id, client.ContainerWaitOptions{Condition: condition})
	select {
	case <-outcome.Result:
		return nil
	case err := <-outcome.Error:
		if errdefs.IsNotFound(err) {
			return nil
		}
		return err
	}
}

func (r *run) killWhenDue(ctx context.Context, id string) {
	if r.current().KillAt.IsZero() {
		select {
		case <-r.stopping.Done():
		case <-ctx.Done():
			return
		}
	}
	select {
	case <-time.After(time.Until(r.current().KillAt)):
		_ = r.untilSuccess(ctx, func() error { return r.signal(ctx, id, "SIGKILL") }) // it fails only once ctx has ended
	case <-ctx.Done():
	}
}

// Stop implements driver.Driver. The usual signal is the image's STOPSIGNAL, or else SIGTERM.
func (d *Driver) Stop(ctx context.Context, runID, signal string, timeout time.Duration) error {
	r := d.run(runID)
	r.note(func(saved *record) {
		if saved.StoppedAt.IsZero() {
			saved.StoppedAt = time.Now()
			saved.KillAt = saved.StoppedAt.Add(timeout)
		}
	})
	r.stop()
	id, err := r.containerID(ctx)
	if saved := r.current(); err != nil || id == "" || saved.Signalled || saved.Exit != nil {
		return err
	}
	if err := d.untilSuccess(ctx, func() error { return d.askToStop(ctx, id, signal) }); err != nil {
		return err
	}
	r.note(func(saved *record) { saved.Signalled = true })
	return nil
}

func (d *Driver) askToStop(ctx context.Context, id, signal string) error {
	found, err := d.engine.inspect(ctx, id)
	if err != nil || found == nil {
		return err
	}
	err = d.signal(ctx, id, cmp.Or(signal, found.Config.StopSignal, "SIGTERM"))
	if errdefs.IsInvalidArgument(err) {
		// The task must stop even if the name is bad.
		return d.signal(ctx, id, "SIGTERM")
	}
	return err
}

// Signal implements driver.Driver.
func (d *Driver) Signal(ctx context.Context, runID, signal string) error {
	id := d.saved(runID).ContainerID
	if id == "" {
		return errNotRunning
	}
	return d.signal(ctx, id, signal)
}

// signal does nothing to a container that has ended.
func (d *Driver) signal(ctx context.Context, id, signal string) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	_, err := d.engine.api(ctx).ContainerKill(ctx, id, client.ContainerKillOptions{Signal: signal})
	if errdefs.IsNotFound(err) || errdefs.IsConflict(err) {
		return nil
	}
	return err
}
