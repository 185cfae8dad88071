package docker

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"time"

	"github.com/moby/moby/api/pkg/stdcopy"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"

	"github.com/berth-scheduler/berth/internal/base/retry"
)

const (
	// tailBytes and headBytes are how much of the text before and after a gap is looked for in Docker's log.
	tailBytes, headBytes = 4 << 10, 256 << 10
	// logLag is how much later than the collector Docker's log may get a line, and copyLag how much earlier.
	logLag, copyLag = 10 * time.Second, time.Minute
	// fileClockTick is the most by which a file's time of modification is early.
	fileClockTick = 10 * time.Millisecond
	// silence is how long an attachment must have no output to show that the daemon has none for it.
	silence = time.Second
)

// gap is the output that a container wrote with nobody attached: across a restart of the daemon, the collector
// or the machine, or since an agent of the first release, which read Docker's log itself, was stopped.
//
// An attachment has no positions, so both ends of the gap are found in Docker's log by their text.
// Where the text repeats or is missing, the time decides.
type gap struct {
	*stream
	// tail is the end of the log files, and copiedAt when that was written, by the daemon's clock.
	tail     []byte
	copiedAt time.Time

	// text is Docker's log from copyLag before copiedAt, and marks says when each part of it was logged.
	text  []byte
	marks []mark

	// filled is how much of the text is in the log files. It is known from the first reading on.
	filled int
	// unfinished is the start of the next line, which is in the log files already.
	unfinished []byte
}

func (s *stream) findGap(found *container.InspectResponse, skew time.Duration) *gap {
	tail, modified := s.series.Tail(tailBytes)
	g := &gap{stream: s, tail: tail, copiedAt: modified.Add(skew + fileClockTick), filled: -1}
	if modified.Add(skew).Before(parseTime(found.Created)) {
		g.tail = nil // It is an earlier run's.
	}
	return g
}

// mark is the start of the messages that share a time, as the pieces of a long line do.
type mark struct {
	at     time.Time
	offset int
}

// fillToEnd is for a container that has ended.
func (g *gap) fillToEnd(ctx context.Context) error {
	if _, err := g.read(ctx); err != nil {
		return err
	}
	g.fill(len(g.text))
	return nil
}

// fillUpTo fills the gap before an attachment, and copies the start of that. Meanwhile the
// attachment is hardly read, which holds the container back and keeps Docker's log from rotating.
func (g *gap) fillUpTo(ctx context.Context, live net.Conn, attachedAt time.Time) error {
	head, err := g.fillWhileSilent(ctx, live)
	if err != nil {
		return err
	}
	// Docker logs only whole lines.
	sample := head
	lastBreak := bytes.LastIndexByte(head, '\n')
	if lastBreak >= 0 {
		sample = head[:lastBreak+1]
	}
	end := g.findStart(sample, attachedAt)
	for grew := true; end < 0 && grew && g.offsetAt(attachedAt.Add(logLag)) == len(g.text); {
		retry.Sleep(ctx, reattachPause)
		grew, err = g.read(ctx)
		if err != nil {
			return err
		}
		end = g.findStart(sample, attachedAt)
	}
	switch {
	case end >= 0:
	case lastBreak < 0: // The log has nothing of the attachment yet.
		end = len(g.text)
	default:
		end = g.offsetAt(attachedAt)
	}
	g.fill(end)
	_, err = g.Write(head)
	return err
}

// fillWhileSilent returns an attachment's first output. Until there is any, all of the log is before it.
func (g *gap) fillWhileSilent(ctx context.Context, live net.Conn) ([]byte, error) {
	for {
		grew, err := g.read(ctx)
		if err != nil {
			return nil, err
		}
		head, silent := readHead(live, time.Now().Add(silence))
		if !silent {
			return head, nil
		}
		g.fill(len(g.text))
		if !grew {
			head, _ = readHead(live, time.Time{})
			return head, nil
		}
	}
}

// readHead waits for output until deadline, and returns it with what follows at once.
func readHead(live net.Conn, deadline time.Time) (head []byte, silent bool) {
	// Setting a deadline fails only once the attachment has ended.
	defer func() { _ = live.SetReadDeadline(time.Time{}) }()
	_ = live.SetReadDeadline(deadline)
	first := make([]byte, 1)
	if _, err := live.Read(first); err != nil {
		return nil, errors.Is(err, os.ErrDeadlineExceeded)
	}
	_ = live.SetReadDeadline(time.Now().Add(reattachPause))
	rest, _ := io.ReadAll(io.LimitReader(live, headBytes))
	return append(first, rest...), false
}

// fill copies the text up to end.
func (g *gap) fill(end int) {
	if end > g.filled {
		_, _ = g.Write(bytes.TrimPrefix(g.text[g.filled:end], g.unfinished)) // It never fails.
		g.filled = end
		g.unfinished = nil
	}
}

// findEnd finds where the log files end in the text.
func (g *gap) findEnd() {
	cut := bytes.LastIndexByte(g.tail, '\n') + 1
	expected := g.offsetAt(g.copiedAt)
	for _, length := range []int{len(g.tail), cut} {
		g.filled = nearest(g.tail[:length], expected, 1, g.offsetAt(g.copiedAt.Add(logLag)), func(sample []byte, offset int) bool {
			if before := len(sample) - offset; before > 0 { // The text may start with one of the sample's lines.
				return sample[before-1] == '\n' && bytes.HasSuffix(sample, g.text[:offset])
			}
			return bytes.HasSuffix(g.text[:offset], sample)
		})
		if g.filled >= 0 {
			g.unfinished = g.tail[length:]
			return
		}
	}
	g.filled = expected
	g.unfinished = g.tail[cut:]
}

// findStart returns where an attachment that starts with head starts in the text, or -1.
func (g *gap) findStart(head []byte, attachedAt time.Time) int {
	return nearest(head, g.offsetAt(attachedAt), g.filled, len(g.text), func(sample []byte, offset int) bool {
		return bytes.HasPrefix(g.text[offset:], sample)
	})
}

// nearest returns the offset from first to last that is nearest to expected and at which sample fits, or -1.
func nearest(sample []byte, expected, first, last int, fits func(sample []byte, offset int) bool) int {
	if len(sample) == 0 {
		return -1
	}
	asJSON := []byte(string(bytes.Runes(sample))) // json-file replaces each byte that is not UTF-8.
	for distance := 0; expected-distance >= first || expected+distance <= last; distance++ {
		for _, offset := range []int{expected - distance, expected + distance} {
			if first <= offset && offset <= last && (fits(sample, offset) || fits(asJSON, offset)) {
				return offset
			}
		}
	}
	return -1
}

// offsetAt returns how much of the text was logged up to a time.
func (g *gap) offsetAt(at time.Time) int {
	if i := slices.IndexFunc(g.marks, func(m mark) bool { return m.at.After(at) }); i >= 0 {
		return g.marks[i].offset
	}
	return len(g.text)
}

// read adds what Docker has logged since the last reading. It fails only if the daemon does not answer.
func (g *gap) read(ctx context.Context) (grew bool, err error) {
	known := len(g.text)
	since := g.copiedAt.Add(-copyLag)
	if last := len(g.marks) - 1; last >= 0 { // A long line may have more pieces by now.
		since = g.marks[last].at
		g.text = g.text[:g.marks[last].offset]
		g.marks = g.marks[:last]
	}
	if err := g.readSince(ctx, since); unanswered(err) {
		return false, err
	} else if err != nil {
		g.log.Warn("cannot read Docker's log for output that was written with nobody attached", "error", err)
	}
	if g.filled < 0 {
		g.findEnd()
	}
	g.filled = min(g.filled, len(g.text))
	return len(g.text) > known, nil
}

func (g *gap) readSince(ctx context.Context, since time.Time) error {
	log, err := g.engine.api(ctx).ContainerLogs(ctx, g.containerID, client.ContainerLogsOptions{
		ShowStdout: g.name == "stdout", ShowStderr: g.name == "stderr", Timestamps: true, Since: since.Format(time.RFC3339Nano),
	})
	if err != nil {
		return err
	}
	defer log.Close()
	if !g.TTY {
		_, err = stdcopy.StdCopy(messageWriter{g}, messageWriter{g}, log)
		return err
	}
	// A terminal's log has no frames. The pieces of a long line run together, each after the same time.
	for lines := bufio.NewReader(log); err == nil; {
		var line []byte
		line, err = lines.ReadBytes('\n')
		if end := bytes.IndexByte(line, ' '); end >= 0 {
			g.add(line[:end], bytes.ReplaceAll(line, line[:end+1], nil))
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

func (g *gap) add(stamp, text []byte) {
	at := parseTime(string(stamp))
	if len(g.marks) == 0 || !g.marks[len(g.marks)-1].at.Equal(at) {
		g.marks = append(g.marks, mark{at, len(g.text)})
	}
	g.text = append(g.text, text...)
}

// messageWriter is given one whole message, with its time, at each write.
type messageWriter struct{ gap *gap }

func (w messageWriter) Write(message []byte) (int, error) {
	stamp, text, _ := bytes.Cut(message, []byte(" "))
	w.gap.add(stamp, text)
	return len(message), nil
}
