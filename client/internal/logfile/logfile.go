// Package logfile writes and finds a task's rotated logs, which are named
// alloc/logs/TASK.STREAM.N within the allocation's directory.
//
// Tasks can write to that directory, so every access goes through an os.Root
// and accepts only regular files.
package logfile

import (
	"fmt"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/berth-scheduler/berth/client/internal/rootfile"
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

// Writer appends to a series, and keeps it within its limits.
type Writer struct {
	series   Series
	maxFiles int
	maxBytes int64

	file  *os.File // nil after a failed rotation
	index int
	size  int64
}

// NewWriter continues the newest file of a series, or starts the first.
func NewWriter(series Series, maxFiles int, maxBytes int64) (*Writer, error) {
	if maxFiles < 1 || maxBytes < 1 {
		return nil, fmt.Errorf("logs need max_files and max_file_size of at least 1")
	}
	indexes, err := series.Indexes()
	if err != nil {
		return nil, err
	}
	w := &Writer{series: series, maxFiles: maxFiles, maxBytes: maxBytes}
	if len(indexes) > 0 {
		w.index = indexes[len(indexes)-1]
	}
	if err := w.open(); err != nil {
		return nil, err
	}
	return w, nil
}

// Write finishes a file before it creates the next, which readers rely on.
func (w *Writer) Write(data []byte) (int, error) {
	written := 0
	for written < len(data) {
		if w.file == nil || w.size >= w.maxBytes {
			if err := w.rotate(); err != nil {
				return written, err
			}
			continue
		}
		rest := data[written:]
		n, err := w.file.Write(rest[:min(int64(len(rest)), w.maxBytes-w.size)])
		written += n
		w.size += int64(n)
		if err != nil {
			return written, err
		}
	}
	return written, nil
}

// Close closes the current file.
func (w *Writer) Close() error {
	if w.file == nil {
		return nil
	}
	return w.file.Close()
}

func (w *Writer) rotate() error {
	w.Close()
	w.file = nil
	w.index++
	return w.open()
}

func (w *Writer) open() error {
	file, err := rootfile.Append(w.series.Root, w.series.Path(w.index), 0o644)
	if err != nil {
		return err
	}
	info, err := file.Stat()
	if err != nil {
		file.Close()
		return err
	}
	w.file, w.size = file, info.Size()
	w.prune()
	return nil
}

// prune is repeated at each rotation, so a failure here mends itself.
func (w *Writer) prune() {
	indexes, _ := w.series.Indexes()
	for _, index := range indexes[:max(len(indexes)-w.maxFiles, 0)] {
		_ = w.series.Root.Remove(w.series.Path(index))
	}
}
