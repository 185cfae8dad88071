// Package logfile writes and finds a task's rotated logs, which are named
// alloc/logs/TASK.STREAM.N within the allocation's directory.
//
// Tasks can write to that directory, so every access goes through an os.Root
// and accepts only regular files.
package logfile

import (
	"bytes"
	"io"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/berth-scheduler/berth/client/internal/alloc/rootfile"
)

// Dir is where logs are, relative to the allocation's directory.
const Dir = "alloc/logs"

// Series is the files of one output stream of one task.
type Series struct {
	Root   *os.Root // the allocation's directory
	Task   string
	Stream string // stdout or stderr
}

func (s Series) prefix() string { return s.Task + "." + s.Stream + "." }

// Path names one of the files, relative to Root.
func (s Series) Path(index int) string { return path.Join(Dir, s.prefix()+strconv.Itoa(index)) }

// Indexes lists the files that exist, oldest first.
func (s Series) Indexes() ([]int, error) {
	dir, err := s.Root.OpenFile(Dir, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	entries, err := dir.ReadDir(-1)
	if err != nil {
		return nil, err
	}
	var indexes []int
	for _, entry := range entries {
		digits, ok := strings.CutPrefix(entry.Name(), s.prefix())
		index, err := strconv.Atoi(digits)
		if ok && err == nil && index >= 0 && strconv.Itoa(index) == digits && entry.Type().IsRegular() {
			indexes = append(indexes, index)
		}
	}
	slices.Sort(indexes)
	return indexes, nil
}

// Tail returns the end of the newest file, from a line's start if one is within limit bytes, and when it was last written.
// Both are zero if it cannot be read.
func (s Series) Tail(limit int64) (text []byte, modified time.Time) {
	indexes, _ := s.Indexes()
	if len(indexes) == 0 {
		return nil, time.Time{}
	}
	file, err := rootfile.Open(s.Root, s.Path(indexes[len(indexes)-1]))
	if err != nil {
		return nil, time.Time{}
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, time.Time{}
	}
	text, _ = io.ReadAll(io.NewSectionReader(file, max(info.Size()-limit, 0), limit))
	if _, rest, _ := bytes.Cut(text, []byte("\n")); info.Size() > limit && len(rest) > 0 {
		text = rest
	}
	return text, info.ModTime()
}
