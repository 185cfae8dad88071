package docker

import (
	"cmp"
	"context"
	"io"
	"sync"
	"syscall"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/pkg/stdcopy"
	"github.com/moby/moby/client"

	"github.com/berth-scheduler/berth/client/internal/driver"
	"github.com/berth-scheduler/berth/internal/base/retry"
)

// Exec implements driver.Executor.
func (d *Driver) Exec(ctx context.Context, runID string, command *driver.Command) (int, error) {
	containerID := d.saved(runID).ContainerID
	if containerID == "" {
		return 0, errNotRunning
	}
	created, err := d.engine.api(ctx).ExecCreate(ctx, containerID, client.ExecCreateOptions{
		Cmd: command.Args, TTY: command.TTY, AttachStdin: command.Stdin != nil, AttachStdout: true, AttachStderr: true,
	})
	if errdefs.IsConflict(err) || errdefs.IsNotFound(err) {
		return 0, errNotRunning
	} else if err != nil {
		return 0, err
	}
	code, err := d.runExec(ctx, created.ID, command)
	if err != nil {
		d.killExec(context.WithoutCancel(ctx), containerID, created.ID)
		return 0, cmp.Or(ctx.Err(), err)
	}
	return code, nil
}

func (d *Driver) runExec(ctx context.Context, execID string, command *driver.Command) (int, error) {
	session, err := d.engine.api(ctx).ExecAttach(ctx, execID, client.ExecAttachOptions{TTY: command.TTY})
	if err != nil {
		return 0, err
	}
	var resizing sync.WaitGroup
	defer resizing.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, session.Close)
	if command.Stdin != nil {
		go func() {
			// The daemon takes the end of a terminal's input for a hang-up, and drops the output.
			_, _ = io.Copy(session.Conn, command.Stdin)
			if !command.TTY {
				_ = session.CloseWrite()
			}
		}()
	}
	stdout, stderr := cmp.Or(command.Stdout, io.Discard), cmp.Or(command.Stderr, io.Discard)
	if command.TTY {
		resizing.Go(func() { d.followSize(ctx, execID, command.Resize) })
		_, err = io.Copy(stdout, session.Reader)
	} else {
		_, err = stdcopy.StdCopy(stdout, stderr, session.Reader)
	}
	// The output can end before the command does.
	for backoff := (retry.Backoff{}); err == nil; backoff.Wait(ctx) {
		var state client.ExecInspectResult
		state, err = d.engine.api(ctx).ExecInspect(ctx, execID, client.ExecInspectOptions{})
		if err == nil && !state.Running {
			return state.ExitCode, nil
		}
	}
	return 0, err
}

func (d *Driver) followSize(ctx context.Context, execID string, sizes <-chan driver.TerminalSize) {
	for {
		select {
		case <-ctx.Done():
			return
		case size, open := <-sizes:
			if !open {
				return
			}
			// It fails if the command has just ended.
			_, _ = d.engine.api(ctx).ExecResize(ctx, execID, client.ExecResizeOptions{Width: uint(size.Width), Height: uint(size.Height)})
		}
	}
}

// killExec signals the command's process group itself, since the Engine's API has no way to.
func (d *Driver) killExec(ctx context.Context, containerID, execID string) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	for backoff := (retry.Backoff{}); ; backoff.Wait(ctx) {
		state, err := d.engine.api(ctx).ExecInspect(ctx, execID, client.ExecInspectOptions{})
		if err != nil || !state.Running {
			return
		}
		if state.PID > 0 {
			if cgroupOf(state.PID, containerID) != "" {
				_ = syscall.Kill(-state.PID, syscall.SIGKILL)
				_ = syscall.Kill(state.PID, syscall.SIGKILL)
			}
			return
		}
	}
}
