package treecopy

import (
	"bufio"
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth-scheduler/berth/client/internal/alloc/rootfile"
)

// quietLimit is how long a sender that is at work stays silent.
const quietLimit = time.Second

// Send streams the trees at the given paths in dir, from a position that a Receiver
// has given. It tells the receiver of an error, too. w should not buffer.
func Send(w io.Writer, dir string, trees []string, from Position) error {
	s := sender{out: bufio.NewWriterSize(w, chunkSize), flushedAt: time.Now(), chunk: make([]byte, chunkSize)}
	err := s.send(dir, trees, from)
	if err != nil {
		_ = writeRecord(s.out, recordFailure, []byte(err.Error())) // Flush returns the same error
	}
	return cmp.Or(err, s.out.Flush())
}

type sender struct {
	out       *bufio.Writer
	flushedAt time.Time
	root      *os.Root
	chunk     []byte
}

func (s *sender) send(dir string, trees []string, from Position) (err error) {
	s.root, err = os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer s.root.Close()
	whole, err := s.list(trees, func(*entry) error { return nil })
	if err != nil {
		return err
	}
	if from.Listing == whole.From.Listing {
		whole.From = from
	}
	if err := writeJSON(s.out, recordSummary, &whole); err != nil {
		return err
	}
	sent, err := s.list(trees, func(e *entry) error { return s.sendEntry(e, whole.From) })
	if err != nil {
		return err
	}
	if sent.From.Listing != whole.From.Listing {
		return errors.New("the files changed while they were copied")
	}
	return writeRecord(s.out, recordEnd)
}

// list walks the trees and returns their summary, for a stream from the beginning.
func (s *sender) list(trees []string, visit func(*entry) error) (summary, error) {
	digest := sha256.New()
	encoder := json.NewEncoder(digest)
	w := walker{root: s.root, visit: func(e *entry) error {
		if err := errors.Join(encoder.Encode(e), s.showLife()); err != nil {
			return err
		}
		return visit(e)
	}}
	err := w.walk(trees)
	listing := hex.EncodeToString(digest.Sum(nil))
	return summary{From: Position{Listing: listing}, Entries: w.entries, Bytes: w.bytes, Skipped: w.skipped}, err
}

func (s *sender) showLife() error {
	if time.Since(s.flushedAt) < quietLimit {
		return nil
	}
	s.flushedAt = time.Now()
	if err := writeRecord(s.out, recordWait); err != nil {
		return err
	}
	return s.out.Flush()
}

func (s *sender) sendEntry(e *entry, from Position) error {
	if e.Index < from.Entry {
		return nil
	}
	if err := writeJSON(s.out, recordEntry, e); err != nil {
		return fmt.Errorf("%q: %w", e.Path, err)
	}
	if e.Size == 0 {
		return nil
	}
	content, err := rootfile.Open(s.root, string(e.Path))
	if err != nil {
		return err
	}
	defer content.Close()
	var offset int64
	if e.Index == from.Entry {
		offset = from.Offset
	}
	for offset < e.Size {
		start, end, err := nextExtent(content, offset, e.Size)
		if err == nil {
			err = s.sendExtent(content, start, end)
		}
		if err != nil {
			return fmt.Errorf("%q: %w", e.Path, err)
		}
		offset = end
	}
	return nil
}

// nextExtent returns the first stretch of a file from offset that is no hole.
func nextExtent(content *os.File, offset, size int64) (start, end int64, err error) {
	start, err = content.Seek(offset, unix.SEEK_DATA)
	switch {
	case errors.Is(err, syscall.ENXIO):
		return size, size, nil
	case errors.Is(err, syscall.EINVAL): // the file system does not tell
		return offset, size, nil
	case err != nil:
		return 0, 0, err
	}
	end, err = content.Seek(start, unix.SEEK_HOLE)
	return start, min(end, size), err
}

func (s *sender) sendExtent(content *os.File, start, end int64) error {
	for start < end {
		chunk := s.chunk[:min(chunkSize, end-start)]
		if _, err := content.ReadAt(chunk, start); err != nil {
			return err
		}
		if err := writeRecord(s.out, recordContent, binary.BigEndian.AppendUint64(nil, uint64(start)), chunk); err != nil {
			return err
		}
		start += int64(len(chunk))
	}
	return nil
}
