package docker

import (
	"io/fs"
	"os"
	"time"

	"github.com/berth-scheduler/berth/client/internal/alloc/logfile"
	"github.com/berth-scheduler/berth/client/internal/driver"
)

var streamNames = [2]string{"stdout", "stderr"}

// output says where a container's output goes, and how much of it was there at the last checkpoint.
// What was copied since then can be told from the files' sizes, so no line has to wait for a save.
type output struct {
	AllocDir, Task string
	MaxFiles       int
	MaxFileBytes   int64
	TTY            bool
	Streams        [2]checkpoint
	Origins        [2]origin
}

// origin says how many bytes precede a file of a stream. Files differ in size, so it is moved on before any is deleted.
type origin struct {
	Index int   `json:",omitempty"`
	Bytes int64 `json:",omitempty"`
}

// checkpoint pairs a place in Docker's log of a stream with the end of the stream's files.
type checkpoint struct {
	cursor
	// Written counts as if no file had been deleted.
	Written int64
}

// cursor is a place in a stream. The pieces of a long line share a time.
type cursor struct {
	Time  time.Time `json:",omitzero"`
	Bytes int64     `json:",omitempty"` // of the messages with that time
}

func (c *cursor) advance(at time.Time, bytes int) {
	if !at.Equal(c.Time) {
		*c = cursor{Time: at}
	}
	c.Bytes += int64(bytes)
}

// newOutput starts after what earlier runs of the task wrote.
func newOutput(task *driver.Task, tty bool) (*output, error) {
	o := &output{AllocDir: task.AllocDir, Task: task.Name, MaxFiles: task.Logs.MaxFiles, MaxFileBytes: task.Logs.MaxFileBytes, TTY: tty}
	root, err := os.OpenRoot(o.AllocDir)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	for i := range o.Streams {
		// This creates the first file, so that the logs can be followed at once.
		writer, err := o.writer(root, i, nil)
		if err != nil {
			return nil, err
		}
		writer.Close()
		o.Streams[i].Written, o.Origins[i] = o.written(root, i)
	}
	return o, nil
}

func (o *output) series(root *os.Root, stream int) logfile.Series {
	return logfile.Series{Root: root, Task: o.Task, Stream: streamNames[stream]}
}

func (o *output) writer(root *os.Root, stream int, opened func()) (*logfile.Writer, error) {
	return logfile.NewWriter(o.series(root, stream), o.MaxFiles, o.MaxFileBytes, opened)
}

// written returns the bytes that a stream has had, and the origin of its last file. Both are zero if the files are gone.
func (o *output) written(root *os.Root, stream int) (total int64, last origin) {
	series := o.series(root, stream)
	indexes, _ := series.Indexes()
	next := o.Origins[stream]
	if len(indexes) > 0 && indexes[len(indexes)-1] < next.Index {
		next = origin{} // the series was deleted, and has begun again
	}
	for _, index := range indexes {
		if index < next.Index {
			continue
		}
		info, err := fs.Stat(root.FS(), series.Path(index))
		if err != nil {
			continue
		}
		// A file that is gone counts as full, which those of an older agent were.
		last = origin{Index: index, Bytes: next.Bytes + int64(index-next.Index)*o.MaxFileBytes}
		total = last.Bytes + info.Size()
		next = origin{Index: index + 1, Bytes: total}
	}
	return total, last
}

// replay picks, from a reading of Docker's log that overlaps what was copied, the bytes that are new.
type replay struct {
	streams [2]replayStream
	// overlaps is set once a message from before the cursors was seen. Without one,
	// Docker has dropped its log up to them and beyond, and everything is new.
	overlaps bool
}

type replayStream struct {
	// copied is how far the files reached, and extra how many bytes they have beyond that.
	copied cursor
	extra  int64
	// passed is set once the reading is beyond copied.
	passed bool
	read   cursor
}

func newReplay(copied [2]cursor, extra [2]int64) *replay {
	r := new(replay)
	for i := range r.streams {
		r.streams[i] = replayStream{copied: copied[i], extra: extra[i]}
	}
	r.overlaps = r.fromStart()
	return r
}

// again returns the replay for the next reading.
func (r *replay) again() *replay {
	var copied [2]cursor
	var extra [2]int64
	for i := range copied {
		copied[i], extra[i] = r.reached(i)
	}
	return newReplay(copied, extra)
}

func (r *replay) fromStart() bool {
	return r.streams[0].copied.Time.IsZero() && r.streams[1].copied.Time.IsZero()
}

// fresh returns the end of a message that is not in the files yet.
func (r *replay) fresh(stream int, at time.Time, text []byte) []byte {
	s := &r.streams[stream]
	// Unless the clock was set back, the daemon is repeating a file, as it may if a reader falls behind.
	if s.passed && at.Before(s.read.Time) && time.Now().After(s.read.Time) {
		s.copied, s.passed = s.read, false
	}
	s.read.advance(at, len(text))
	if !s.passed {
		if at.Before(s.copied.Time) || at.Equal(s.copied.Time) && s.read.Bytes <= s.copied.Bytes {
			r.overlaps = true
			return nil
		}
		s.passed = true
		if !r.overlaps {
			s.extra = 0
		}
	}
	skipped := min(s.extra, int64(len(text)))
	s.extra -= skipped
	return text[skipped:]
}

// reached returns what the next replay of a stream starts from.
func (r *replay) reached(stream int) (copied cursor, extra int64) {
	s := &r.streams[stream]
	if s.passed {
		return s.read, s.extra
	}
	return s.copied, s.extra
}
