package docker

import (
	"context"
	"errors"
	"io"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"github.com/moby/moby/api/pkg/stdcopy"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"
)

const (
	// brakeWindow is how far the brake reads ahead of the copier. It is more than the unfinished
	// lines that Docker keeps from its log, 16 KiB for each stream.
	brakeWindow = 64 << 10
	// brakeSlack is about what a container can write to a stream before it waits: the daemon buffers
	// up to 2 MB for an attached reader, and the socket some more.
	brakeSlack = 2_300_000
	// brakePause is the time between looks at the copier and the container while the brake holds.
	brakePause = 20 * time.Millisecond
	// brakePatience is how long the brake holds for a silent copier, which first has to notice a stalled reading.
	brakePatience = lull + time.Second
	// blindPatience is how long it holds while it could not see the container's end.
	blindPatience = 500 * time.Millisecond
)

var errBrakeReleased = errors.New("the brake is released")

// brake makes a container wait for its copier, as a pipe would, so that Docker's log does not rotate
// past what is copied. The daemon blocks a container's output while an attached reader stalls; the brake
// is such a reader, and discards the output at the copier's pace. It ends with its process, so it
// cannot leave a container blocked. A nil one does nothing.
type brake struct {
	containerID string
	since       time.Time
	ctx         context.Context
	cancel      context.CancelFunc

	pid atomic.Int64 // 0 until it is known
	// ahead is what the brake has read and the copier has not. It counts characters,
	// because json-file replaces a byte that is not UTF-8 with one character of three.
	ahead atomic.Int64
	// heard is set by each message that the copier reads, even one that it had already.
	heard atomic.Bool

	// These belong to Write.
	silentSince, returned time.Time
}

// wantsBrake is false for a log that is kept elsewhere, or that was told to drop output rather than wait.
func wantsBrake(log container.LogConfig) bool {
	return (log.Type == "json-file" || log.Type == "local") && log.Config["mode"] != "non-blocking"
}

// attachBrake only logs a failure, since the output is copied without a brake too.
func (r *run) attachBrake(ctx context.Context, containerID string, tty bool) *brake {
	b := &brake{containerID: containerID, since: time.Now()}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	stream, err := r.engine.api(ctx).ContainerAttach(ctx, containerID, client.ContainerAttachOptions{Stream: true, Stdout: true, Stderr: true})
	if err != nil {
		r.config.Log.Debug("cannot make a container wait for its output to be copied", "container", containerID, "error", err)
		return nil
	}
	b.ctx, b.cancel = context.WithCancel(context.WithoutCancel(ctx))
	context.AfterFunc(b.ctx, stream.Close)
	go func() {
		defer b.release()
		// However the stream ends, the copier attaches again if the container still runs.
		if tty {
			_, _ = io.Copy(b, stream.Reader)
		} else {
			_, _ = stdcopy.StdCopy(b, b, stream.Reader)
		}
	}()
	r.brake.Swap(b).release()
	return b
}

// ensureBrake returns the container's brake, or nil if it can have none.
func (r *run) ensureBrake(ctx context.Context, containerID string) *brake {
	b := r.brake.Load()
	found, err := r.inspect(ctx, containerID)
	if err != nil {
		return b
	}
	// The brake has to see the process end, so it needs a daemon on this host.
	if found == nil || cgroupOf(found.State.Pid, containerID) == "" || !wantsBrake(found.HostConfig.LogConfig) {
		b.release()
		return nil
	}
	if b == nil || b.ctx.Err() != nil {
		b = r.attachBrake(ctx, containerID, found.Config.Tty)
	}
	if b != nil {
		b.pid.Store(int64(found.State.Pid))
	}
	return b
}

func (b *brake) release() {
	if b != nil {
		b.cancel()
	}
}

// copied takes each message that the copier reads, with the part of its text that was new.
func (b *brake) copied(at time.Time, text []byte) {
	if b == nil {
		return
	}
	b.heard.Store(true)
	if at.After(b.since) {
		b.ahead.Add(-int64(utf8.RuneCount(text)))
	}
}

// Write discards output, and returns once the copier is near enough.
func (b *brake) Write(output []byte) (int, error) {
	// The copier can lead only by what the daemon buffers, which is nothing after a pause. Any more is a miscount.
	mostLead := int64(brakeSlack)
	if time.Since(b.returned) > lull {
		mostLead = 0
		b.silentSince = time.Now()
	}
	b.ahead.Add(max(-b.ahead.Load()-mostLead, 0) + int64(utf8.RuneCount(output)))
	for b.ahead.Load() > brakeWindow {
		time.Sleep(brakePause)
		patience := blindPatience
		pid := int(b.pid.Load())
		if pid != 0 {
			patience = brakePatience
		}
		// The daemon drops what it could not take within two seconds of the end, and reports the end only then.
		if b.ctx.Err() != nil || pid != 0 && cgroupOf(pid, b.containerID) == "" {
			return 0, errBrakeReleased
		}
		if b.heard.Swap(false) {
			b.silentSince = time.Now()
		} else if time.Since(b.silentSince) > patience {
			// The copier has failed, or has all there is. The container goes on, a window at a time.
			b.ahead.Store(0)
		}
	}
	b.returned = time.Now()
	return len(output), nil
}
