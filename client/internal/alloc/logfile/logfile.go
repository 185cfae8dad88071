// Package logfile writes and finds a task's rotated logs, which are named
// alloc/logs/TASK.STREAM.N within the allocation's directory.
//
// Tasks can write to that directory, so every access goes through an os.Root
// and accepts only regular files.
package logfile

import (
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"syscall"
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
