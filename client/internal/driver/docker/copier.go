package docker

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"time"

	"github.com/moby/moby/api/pkg/stdcopy"
	"github.com/moby/moby/client"

	"github.com/berth-scheduler/berth/client/internal/alloc/logfile"
	"github.com/berth-scheduler/berth/internal/base/retry"
)

const (
	// A checkpoint is saved after so much of Docker's log, and so stays within what Docker keeps of it.
	checkpointBytes = mebibyte
	// messageOverhead is about what Docker stores beside each message.
	messageOverhead = 80
	// lull is a pause in a container's output after which a reading may have stalled. A shorter one
	// would end the readings of a busy daemon, which then has to go through its log again.
	lull = 2 * time.Second
)

// tails are how many of the log's last messages are asked for, in turn, until they reach back to what is copied.
var tails = []string{"200", "20000", "all"}

var (
	errTailTooShort = errors.New("the end of the log does not reach back to what is copied")
	errMayBeStalled = errors.New("the daemon may be following a file that it has rotated")
)

// copier copies a container's output from Docker's log to the task's log files. A nil one does nothing.
type copier struct {
	run         *run
	containerID string
	output      output
	root        *os.Root
	writers     [2]*logfile.Writer

	replay *replay
	// mustOverlap is set until the first message of a reading that may start too late.
	mustOverlap bool
	stall       stallWatch
	brake       *brake

	unsaved int
	failing bool
}

func (r *run) openCopier(containerID string) *copier {
	saved := r.current().Output
	if saved == nil {
		return nil
	}
	r.ensureStandIn()
	c := &copier{run: r, containerID: containerID, output: *saved}
	if err := c.open(); err != nil {
		r.config.Log.Warn("cannot open a task's logs; its output is dropped", "container", containerID, "error", err)
		r.brake.Load().release()
		c.close()
		return nil
	}
	return c
}

func (c *copier) open() (err error) {
	c.root, err = os.OpenRoot(c.output.AllocDir)
	if err != nil {
		return err
	}
	var copied [2]cursor
	var extra [2]int64
	for i, saved := range c.output.Streams {
		c.writers[i], err = c.output.writer(c.root, i, func() { c.moveOrigin(i) })
		if err != nil {
			return err
		}
		written, _ := c.output.written(c.root, i)
		copied[i] = saved.cursor
		extra[i] = max(written-saved.Written, 0)
	}
	c.replay = newReplay(copied, extra)
	return nil
}

func (c *copier) close() {
	if c == nil || c.root == nil {
		return
	}
	for _, writer := range c.writers {
		if writer != nil {
			writer.Close()
		}
	}
	c.root.Close()
}

// follow copies until ctx ends, and makes the container wait when it is behind.
func (c *copier) follow(ctx context.Context) {
	if c == nil {
		return
	}
	defer func() { c.run.brake.Load().release() }()
	for retry := (retry.Backoff{Limit: 10 * time.Second}); ctx.Err() == nil; retry.Wait(ctx) {
		began := time.Now()
		c.brake = c.run.ensureBrake(ctx, c.containerID)
		err := c.read(ctx, true)
		for errors.Is(err, errMayBeStalled) {
			err = c.read(ctx, true)
		}
		if err != nil && ctx.Err() == nil {
			c.run.config.Log.Debug("cannot follow a container's output", "container", c.containerID, "error", err)
		}
		if time.Since(began) > retry.Limit {
			retry.Reset()
		}
	}
}

// finish copies the rest from a container that has ended. It fails only if ctx ends.
func (c *copier) finish(ctx context.Context) error {
	if c == nil {
		return nil
	}
	return c.run.insist(ctx, func() error {
		err := c.read(ctx, false)
		if err == nil || unanswered(err) {
			return err
		}
		c.run.config.Log.Warn("cannot read the last of a container's output", "container", c.containerID, "error", err)
		return nil
	})
}

func (c *copier) read(ctx context.Context, follow bool) (err error) {
	for _, tail := range tails {
		c.replay = c.replay.again()
		c.mustOverlap = tail != "all"
		if c.mustOverlap && c.replay.fromStart() {
			continue
		}
		err = c.readTail(ctx, tail, follow)
		if !errors.Is(err, errTailTooShort) {
			break
		}
	}
	return err
}

// stallWatch ends a reading that falls silent before it has shown that it follows. A daemon that rotates
// its log while it sends the earlier part, as Docker 20.10 can, stays on the old file and later skips the new one.
type stallWatch struct {
	end   func() // nil once there is no doubt
	timer *time.Timer
	heard time.Time
}

// hear takes the time of a new message. One that was written after a lull comes from the current file.
func (w *stallWatch) hear(at time.Time) {
	switch {
	case w.end == nil:
		return
	case at.Sub(w.heard) > lull:
		w.stop()
	case w.timer == nil:
		w.timer = time.AfterFunc(lull, w.end)
	default:
		w.timer.Reset(lull)
	}
	w.heard = time.Now()
}

func (w *stallWatch) stop() {
	w.end = nil
	if w.timer != nil {
		w.timer.Stop()
	}
}

func (c *copier) readTail(ctx context.Context, tail string, follow bool) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	if follow {
		c.stall = stallWatch{end: func() { cancel(errMayBeStalled) }, heard: time.Now()}
		defer c.stall.stop()
	}
	err := c.copyTail(ctx, tail, follow)
	if cause := context.Cause(ctx); errors.Is(cause, errMayBeStalled) {
		return cause
	}
	return err
}

func (c *copier) copyTail(ctx context.Context, tail string, follow bool) error {
	options := client.ContainerLogsOptions{ShowStdout: true, ShowStderr: true, Timestamps: true, Tail: tail, Follow: follow}
	log, err := c.run.engine.api(ctx).ContainerLogs(ctx, c.containerID, options)
	if err != nil {
		return err
	}
	defer log.Close()
	if c.output.TTY {
		return c.readTerminal(log)
	}
	_, err = stdcopy.StdCopy(messageWriter{c, 0}, messageWriter{c, 1}, log)
	return err
}

// messageWriter is given one whole message, with its time, at each write.
type messageWriter struct {
	copier *copier
	stream int
}

func (w messageWriter) Write(message []byte) (int, error) {
	stamp, text, _ := bytes.Cut(message, []byte(" "))
	return len(message), w.copier.take(w.stream, parseTime(string(stamp)), text)
}

// readTerminal takes a log without frames. There the pieces of a long line run together, each after the same time.
func (c *copier) readTerminal(log io.Reader) error {
	lines := bufio.NewReaderSize(log, 64<<10)
	var stamp []byte
	for atStart := true; ; {
		piece, err := lines.ReadSlice('\n')
		if atStart {
			stamp = bytes.Clone(piece[:bytes.IndexByte(piece, ' ')+1])
		}
		atStart = err == nil
		overflows := errors.Is(err, bufio.ErrBufferFull)
		if len(piece) > 0 && (atStart || overflows || errors.Is(err, io.EOF)) {
			if err := c.take(0, parseTime(string(bytes.TrimSpace(stamp))), bytes.ReplaceAll(piece, stamp, nil)); err != nil {
				return err
			}
		}
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil && !overflows {
			return err
		}
	}
}

// take drops what cannot be written, as a task's other output would be.
func (c *copier) take(stream int, at time.Time, text []byte) error {
	if c.mustOverlap && !at.Before(c.replay.streams[stream].copied.Time) {
		return errTailTooShort
	}
	c.mustOverlap = false
	text = c.replay.fresh(stream, at, text)
	c.brake.copied(at, text)
	if len(text) == 0 {
		return nil
	}
	c.stall.hear(at)
	_, err := c.writers[stream].Write(text)
	if err != nil && !c.failing {
		c.run.config.Log.Warn("dropping a task's output", "container", c.containerID, "error", err)
	}
	recovered := c.failing && err == nil
	c.failing = err != nil
	c.unsaved += len(text) + messageOverhead
	if c.unsaved >= checkpointBytes || recovered {
		c.checkpoint()
	}
	return nil
}

func (c *copier) checkpoint() {
	c.unsaved = 0
	for i := range c.output.Streams {
		copied, extra := c.replay.reached(i)
		written, _ := c.output.written(c.root, i)
		c.output.Streams[i] = checkpoint{copied, written - extra}
	}
	c.save()
}

func (c *copier) moveOrigin(stream int) {
	_, last := c.output.written(c.root, stream)
	if last != c.output.Origins[stream] {
		c.output.Origins[stream] = last
		c.save()
	}
}

func (c *copier) save() { c.run.note(func(saved *record) { saved.Output = new(c.output) }) }
