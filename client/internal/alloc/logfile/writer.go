package logfile

import (
	"bytes"
	"errors"
	"os"

	"github.com/berth-scheduler/berth/client/internal/alloc/rootfile"
)

// lineReserve is the room that a file must have left for a line whose end is not known yet.
const lineReserve = 64 << 10

// Writer appends to a series, and keeps it within its limits.
//
// It changes files between lines, and cuts only a line that is longer than a whole file. It holds nothing
// back, so a line that outgrows the room reserved for it takes its file beyond the limit, to less than twice that.
type Writer struct {
	series   Series
	maxFiles int
	maxBytes int64

	file      *os.File // nil after a failed rotation
	index     int
	size      int64
	lineStart int64 // where the last, unfinished line begins; size if there is none
}

// NewWriter continues the newest file of a series, or starts the first.
func NewWriter(series Series, maxFiles int, maxBytes int64) (*Writer, error) {
	if maxFiles < 1 || maxBytes < 1 {
		return nil, errors.New("logs need max_files and max_file_size of at least 1")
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
		part := w.fitting(data[written:])
		if w.file == nil || len(part) == 0 {
			if err := w.rotate(); err != nil {
				return written, err
			}
			continue
		}
		n, err := w.file.Write(part)
		if end := bytes.LastIndexByte(part[:n], '\n'); end >= 0 {
			w.lineStart = w.size + int64(end) + 1
		}
		written += n
		w.size += int64(n)
		if err != nil {
			return written, err
		}
	}
	return written, nil
}

// fitting returns the start of data that goes into the current file. It is empty if the file is finished.
func (w *Writer) fitting(data []byte) []byte {
	room, reserve := w.maxBytes-w.size, min(lineReserve, w.maxBytes/16)
	if int64(len(data))+reserve <= room {
		return data
	}
	if end := bytes.LastIndexByte(prefix(data, room), '\n'); end >= 0 {
		return data[:end+1]
	}
	if w.size > 0 && w.lineStart == w.size {
		return nil
	}
	if end := bytes.IndexByte(data, '\n'); end >= 0 {
		data = data[:end+1]
	}
	return prefix(data, w.lineStart+w.maxBytes-w.size)
}

func prefix(data []byte, length int64) []byte { return data[:max(min(int64(len(data)), length), 0)] }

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
	w.lineStart = w.findLineStart()
	w.prune()
	return nil
}

// findLineStart lets a line that an earlier Writer began end in the same file.
// No line begins beyond the limit, so it looks only before that.
func (w *Writer) findLineStart() int64 {
	if w.size == 0 {
		return 0
	}
	file, err := rootfile.Open(w.series.Root, w.series.Path(w.index))
	if err != nil {
		return w.size
	}
	defer file.Close()
	buffer := make([]byte, lineReserve)
	if _, err := file.ReadAt(buffer[:1], w.size-1); err != nil || buffer[0] == '\n' {
		return w.size
	}
	for end := min(w.size, w.maxBytes); end > 0; end -= lineReserve {
		start := max(end-lineReserve, 0)
		n, _ := file.ReadAt(buffer[:end-start], start) // what cannot be read has no line's end
		if i := bytes.LastIndexByte(buffer[:n], '\n'); i >= 0 {
			return start + int64(i) + 1
		}
	}
	return 0
}

// prune is repeated at each rotation, so a failure here does not last.
func (w *Writer) prune() {
	indexes, _ := w.series.Indexes()
	for _, index := range indexes[:max(len(indexes)-w.maxFiles, 0)] {
		_ = w.series.Root.Remove(w.series.Path(index))
	}
}
