// Package treecopy copies directory trees that no longer change over a stream, with
// owners, modes, times, extended attributes, links and holes. A copy that is cut short goes on where it stopped.
//
// Tasks made the trees, so neither side follows a link out of its directory, and the
// receiver trusts no name. The stream is a series of records, each with its SHA-256:
//
//	wait* summary (entry content*)* end
//
// A failure record can take the place of any.
package treecopy

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"time"
)

type recordKind byte

const (
	recordWait    recordKind = 1 // the sender is still listing the trees
	recordSummary recordKind = 2
	recordEntry   recordKind = 3
	recordContent recordKind = 4 // an offset in the last entry's file, then bytes
	recordEnd     recordKind = 5
	recordFailure recordKind = 6 // why the sender cannot go on
)

const (
	chunkSize  = 256 << 10
	headerSize = 5 // the kind, and the length of the payload
	offsetSize = 8
	maxPayload = 1 << 20
)

// ErrInterrupted marks a failure of the stream, after which another attempt can go on.
var ErrInterrupted = errors.New("the copy was interrupted")

// ErrDamaged marks a record that differs from what was sent. Another attempt can go on, too.
var ErrDamaged = errors.New("a checksum does not match")

// Position is a place in the stream of some trees.
type Position struct {
	// Listing is a digest of all entries. A position in other trees counts for nothing.
	Listing string
	Entry   int64 // those before it are complete
	Offset  int64 // in that entry's file
}

// String returns what ParsePosition reads.
func (p Position) String() string { return fmt.Sprintf("%d-%d-%s", p.Entry, p.Offset, p.Listing) }

// ParsePosition takes text that it cannot read for the beginning.
func ParsePosition(text string) Position {
	var p Position
	_, err := fmt.Sscanf(text, "%d-%d-%s", &p.Entry, &p.Offset, &p.Listing)
	if err != nil || p.Entry < 0 || p.Offset < 0 {
		return Position{}
	}
	return p
}

// summary describes the whole trees, and says where this stream begins.
type summary struct {
	From    Position
	Entries int64
	Bytes   int64
	Skipped int64 // sockets and devices
}

type entryKind string

const (
	// A directory comes twice, since filling it changes its time and its mode may forbid that.
	enterDir entryKind = "enter"
	leaveDir entryKind = "leave"
	file     entryKind = "file"
	symlink  entryKind = "symlink"
	hardLink entryKind = "link"
	pipe     entryKind = "pipe"
)

// entry has its names as bytes because JSON would alter those that are not UTF-8.
type entry struct {
	Index    int64
	Before   int64 // the size of all earlier files
	Kind     entryKind
	Path     []byte
	Target   []byte `json:",omitempty"` // of a link
	Size     int64  `json:",omitempty"`
	Mode     fs.FileMode
	UID, GID int
	// Seconds and Nanos are the time of modification.
	Seconds, Nanos int64
	Xattrs         []xattr `json:",omitempty"` // in order of name
}

// xattr is an extended attribute.
type xattr struct{ Name, Value []byte }

func (e *entry) modTime() time.Time { return time.Unix(e.Seconds, e.Nanos) }

func writeRecord(w io.Writer, kind recordKind, parts ...[]byte) error {
	length := 0
	for _, part := range parts {
		length += len(part)
	}
	if length > maxPayload { // the receiver would take it for damage
		return fmt.Errorf("its name and attributes take %d bytes, and at most %d can be copied", length, maxPayload)
	}
	header := binary.BigEndian.AppendUint32([]byte{byte(kind)}, uint32(length))
	sum := sha256.New()
	out := io.MultiWriter(w, sum)
	for _, part := range slices.Insert(parts, 0, header) {
		if _, err := out.Write(part); err != nil {
			return err
		}
	}
	_, err := w.Write(sum.Sum(nil))
	return err
}

func writeJSON[T any](w io.Writer, kind recordKind, value *T) error {
	payload, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return writeRecord(w, kind, payload)
}

type recordReader struct {
	from   io.Reader
	buffer []byte
}

// next returns a verified record, whose payload lasts until the next call.
func (r *recordReader) next() (recordKind, []byte, error) {
	r.buffer = slices.Grow(r.buffer[:0], headerSize)[:headerSize]
	if _, err := io.ReadFull(r.from, r.buffer); err != nil {
		return 0, nil, fmt.Errorf("%w: %w", ErrInterrupted, err)
	}
	length := binary.BigEndian.Uint32(r.buffer[1:])
	if length > maxPayload {
		return 0, nil, ErrDamaged
	}
	end := headerSize + int(length)
	r.buffer = slices.Grow(r.buffer, int(length)+sha256.Size)[:end+sha256.Size]
	if _, err := io.ReadFull(r.from, r.buffer[headerSize:]); err != nil {
		return 0, nil, fmt.Errorf("%w: %w", ErrInterrupted, err)
	}
	if sum := sha256.Sum256(r.buffer[:end]); !bytes.Equal(sum[:], r.buffer[end:]) {
		return 0, nil, ErrDamaged
	}
	return recordKind(r.buffer[0]), r.buffer[headerSize:end], nil
}
