package docker

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"github.com/containerd/errdefs"
	"github.com/hashicorp/go-hclog"
	"github.com/moby/moby/api/pkg/stdcopy"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"

	"github.com/berth-scheduler/berth/client/internal/alloc/logfile"
	"github.com/berth-scheduler/berth/client/internal/driver"
	"github.com/berth-scheduler/berth/internal/base/retry"
)

// reattachPause is short, since a container's output goes only to Docker's log until the collector is back.
const reattachPause = 200 * time.Millisecond

var streamNames = []string{"stdout", "stderr"}

// output says where a container's output goes.
type output struct {
	AllocDir, Task string
	MaxFiles       int
	MaxFileBytes   int64
	TTY            bool
}

// newOutput creates the first files, so that the logs can be followed at once.
func newOutput(task *driver.Task, tty bool) (*output, error) {
	o := &output{AllocDir: task.AllocDir, Task: task.Name, MaxFiles: task.Logs.MaxFiles, MaxFileBytes: task.Logs.MaxFileBytes, TTY: tty}
	for _, name := range streamNames {
		s := &stream{output: *o, name: name}
		if err := s.open(); err != nil {
			return nil, err
		}
		s.close()
	}
	return o, nil
}

// stream copies a container's stdout or stderr to its log files.
//
// It attaches to the container before that starts, and so gets every byte as it was written. The daemon makes
// the container wait for a reader that is behind, as a pipe would. Docker's own log is read only to fill a gap.
type stream struct {
	output
	name        string
	containerID string
	engine      *engine
	log         hclog.Logger

	series  logfile.Series
	writer  *logfile.Writer
	failing bool
}

// copyOutput returns once all of a container's output is copied. It closes attached once the container may start.
func copyOutput(request collectRequest, attached chan<- struct{}) {
	log := hclog.Default().With("container", request.ContainerID)
	engine, err := openEngine(request.Plugin)
	if err != nil {
		log.Error("cannot copy a task's output", "error", err)
		return
	}
	defer engine.closeIdle()
	var attaching, copying sync.WaitGroup
	for _, name := range streamNames {
		if request.Output.TTY && name != "stdout" {
			continue
		}
		s := &stream{output: request.Output, name: name, containerID: request.ContainerID, engine: engine, log: log}
		attaching.Add(1)
		copying.Go(func() { s.copy(sync.OnceFunc(attaching.Done)) })
	}
	attaching.Wait()
	close(attached)
	copying.Wait()
}

func (s *stream) open() error {
	root, err := os.OpenRoot(s.AllocDir)
	if err != nil {
		return err
	}
	s.series = logfile.Series{Root: root, Task: s.Task, Stream: s.name}
	s.writer, err = logfile.NewWriter(s.series, s.MaxFiles, s.MaxFileBytes)
	if err != nil {
		root.Close()
	}
	return err
}

func (s *stream) close() {
	s.writer.Close()
	s.series.Root.Close()
}

// Write drops what cannot be written, since the task would otherwise block.
func (s *stream) Write(text []byte) (int, error) {
	_, err := s.writer.Write(text)
	if err != nil && !s.failing {
		s.log.Warn("dropping a task's output", "error", err)
	}
	s.failing = err != nil
	return len(text), nil
}

func (s *stream) copy(attached func()) {
	defer attached()
	if err := s.open(); err != nil {
		s.log.Warn("cannot open a task's logs; its output is dropped", "error", err)
		return
	}
	defer s.close()
	ctx := context.Background()
	attempts := retry.Attempts{Log: s.log, Goal: "follow a container's output", Backoff: retry.Backoff{Limit: reattachPause}}
	for {
		err := s.follow(ctx, attached)
		if err == nil || errdefs.IsNotFound(err) {
			return
		}
		attempts.Wait(ctx, err)
	}
}

// follow copies from one attachment. It returns an error if there may be more to copy.
func (s *stream) follow(ctx context.Context, attached func()) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	skew, err := s.engine.clockSkew(ctx)
	if err != nil {
		return err
	}
	options := client.ContainerAttachOptions{Stream: true, Stdout: s.name == "stdout", Stderr: s.name == "stderr"}
	attachedAt := time.Now()
	attachment, attachErr := s.engine.api(ctx).ContainerAttach(ctx, s.containerID, options)
	if attachErr == nil {
		context.AfterFunc(ctx, attachment.Close)
	}
	found, err := s.engine.inspect(ctx, s.containerID)
	if err != nil || found == nil {
		return err
	}
	unstarted := found.State.Status == container.StateCreated
	if !unstarted && !found.State.Running {
		return s.findGap(found, skew).fillToEnd(ctx)
	}
	if attachErr != nil {
		return attachErr
	}
	attached()
	if unstarted {
		go s.cancelIfNeverStarted(ctx, cancel)
	}
	live, writer := net.Pipe() // Its reads can have a deadline.
	defer live.Close()
	unframed := make(chan error, 1)
	go func() {
		unframed <- s.unframe(writer, attachment.Reader)
		writer.Close()
	}()
	if !unstarted {
		if err := s.findGap(found, skew).fillUpTo(ctx, live, attachedAt.Add(skew)); err != nil {
			return err
		}
	}
	_, _ = io.Copy(s, live) // Neither side fails.
	if err := <-unframed; err != nil {
		return err
	}

	// An attachment also ends with the daemon, or with the connection to it.
	endedAt := time.Now().Add(skew)
	found, err = s.engine.inspect(ctx, s.containerID)
	if err != nil || found == nil {
		return err
	}
	if finishedAt := parseTime(found.State.FinishedAt); finishedAt.IsZero() || finishedAt.After(endedAt) || found.State.Running {
		return errors.New("the daemon ended the attachment before the container's end")
	}
	return nil
}

// unframe takes the output out of the frames that the daemon puts it in unless it comes from a terminal.
func (s *stream) unframe(to io.Writer, from io.Reader) (err error) {
	if s.TTY {
		_, err = io.Copy(to, from)
	} else {
		_, err = stdcopy.StdCopy(to, to, from)
	}
	return err
}

// cancelIfNeverStarted ends the attachment to a container that is removed before it starts, which the daemon does not.
func (s *stream) cancelIfNeverStarted(ctx context.Context, cancel func()) {
	for retry.Sleep(ctx, time.Second) {
		found, err := s.engine.inspect(ctx, s.containerID)
		switch {
		case err != nil:
		case found == nil:
			cancel()
		case found.State.Status != container.StateCreated:
			return
		}
	}
}
