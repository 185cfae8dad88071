package treecopy

import (
	"bufio"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/berth-scheduler/berth/internal/base/durable"
)

const (
	// checkpointPeriod bounds the work that a crash of the receiver wastes.
	checkpointPeriod = 2 * time.Second

	checkpointName = "checkpoint"
	filesName      = "files"
)

var errOutOfOrder = errors.New("the sender's records are out of order")

// Progress is how much of the trees has arrived.
type Progress struct {
	Bytes, TotalBytes int64
	Skipped           int64 // how many sockets and devices are left out
}

// checkpoint is saved only once all that it covers is on disk.
type checkpoint struct {
	Position
	Progress
	Complete bool
}

// Receiver builds a copy in a directory of its own, which nothing else may write to.
type Receiver struct {
	dir   string
	trees []string
	store durable.Dir[checkpoint]
	// saved is on disk. reached is further on, while Receive runs.
	saved, reached checkpoint
}

// NewReceiver takes up the copy in dir, or begins one. It accepts nothing outside the given trees.
func NewReceiver(dir string, trees []string) (*Receiver, error) {
	r := &Receiver{dir: dir, trees: trees, store: durable.Dir[checkpoint]{Path: dir, Format: 1}}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	saved, err := r.store.Load(checkpointName)
	if errors.Is(err, fs.ErrNotExist) {
		return r, nil
	} else if err != nil {
		return nil, err
	}
	r.saved = *saved
	return r, nil
}

// Files is the directory in which the trees are built.
func (r *Receiver) Files() string { return filepath.Join(r.dir, filesName) }

// Position is where the next stream must begin.
func (r *Receiver) Position() Position { return r.saved.Position }

// Progress is how much is on disk.
func (r *Receiver) Progress() Progress { return r.saved.Progress }

// Complete reports whether all of the copy is on disk.
func (r *Receiver) Complete() bool { return r.saved.Complete }

// Receive reads what Send writes, and returns nil once the copy is complete and synced.
// It calls saved whenever Progress has changed.
func (r *Receiver) Receive(stream io.Reader, saved func()) error {
	records := &recordReader{from: bufio.NewReader(stream)}
	whole, err := readSummary(records)
	if err != nil {
		return err
	}
	if err := r.begin(whole); err != nil {
		return err
	}
	saved()
	tree, err := openBuilder(r.Files(), r.trees)
	if err != nil {
		return err
	}
	defer tree.close()
	commit := func() error {
		err := r.commit(tree)
		if err == nil {
			saved()
		}
		return err
	}
	for due := time.Now().Add(checkpointPeriod); !r.reached.Complete; {
		err := r.applyNext(records, tree, whole)
		if errors.Is(err, ErrInterrupted) || errors.Is(err, ErrDamaged) {
			if unsaved := commit(); unsaved != nil {
				return unsaved
			}
		}
		if err == nil && time.Now().After(due) {
			err = commit()
			due = time.Now().Add(checkpointPeriod)
		}
		if err != nil {
			return err
		}
	}
	return commit()
}

// nextRecord passes over signs of life, and returns the sender's failure as an error.
func nextRecord(records *recordReader) (recordKind, []byte, error) {
	for {
		kind, payload, err := records.next()
		switch {
		case err == nil && kind == recordFailure:
			return 0, nil, fmt.Errorf("the sender cannot read the files: %s", payload)
		case err != nil || kind != recordWait:
			return kind, payload, err
		}
	}
}

func readSummary(records *recordReader) (whole summary, err error) {
	kind, payload, err := nextRecord(records)
	if err != nil {
		return whole, err
	}
	if kind != recordSummary {
		return whole, errOutOfOrder
	}
	err = json.Unmarshal(payload, &whole)
	return whole, err
}

// begin drops what has arrived so far, unless the stream goes on from there.
func (r *Receiver) begin(whole summary) error {
	if whole.From != r.saved.Position {
		if whole.From.Entry != 0 || whole.From.Offset != 0 {
			return errOutOfOrder
		}
		fresh := checkpoint{Progress: Progress{TotalBytes: whole.Bytes, Skipped: whole.Skipped}}
		// Until the old files are gone, no position may be valid.
		if err := r.store.Save(checkpointName, &fresh); err != nil {
			return err
		}
		r.saved = fresh
		if err := os.RemoveAll(r.Files()); err != nil {
			return err
		}
		r.saved.Position = whole.From
	}
	r.reached = r.saved
	return os.MkdirAll(r.Files(), 0o700)
}

func (r *Receiver) commit(tree *builder) error {
	if err := syncFileSystem(tree.top); err != nil {
		return err
	}
	if err := r.store.Save(checkpointName, &r.reached); err != nil {
		return err
	}
	r.saved = r.reached
	return nil
}

func (r *Receiver) applyNext(records *recordReader, tree *builder, whole summary) error {
	kind, payload, err := nextRecord(records)
	if err != nil {
		return err
	}
	if kind == recordContent {
		return r.applyContent(tree, payload)
	}
	if last := tree.current; last != nil { // only now is it known that no more of it follows
		if err := tree.finishFile(); err != nil {
			return err
		}
		r.pass(last)
	}
	switch {
	case kind == recordEntry:
		return r.applyEntry(tree, payload)
	case kind == recordEnd && r.reached.Entry == whole.Entries && r.reached.Bytes == whole.Bytes:
		r.reached.Complete = true
		return nil
	}
	return errOutOfOrder
}

func (r *Receiver) applyEntry(tree *builder, payload []byte) error {
	e := new(entry)
	if err := json.Unmarshal(payload, e); err != nil {
		return err
	}
	if e.Index != r.reached.Entry {
		return errOutOfOrder
	}
	if err := tree.add(e, r.reached.Offset); err != nil {
		return err
	}
	if e.Kind != file {
		r.pass(e)
	}
	return nil
}

func (r *Receiver) applyContent(tree *builder, payload []byte) error {
	if tree.current == nil || len(payload) < offsetSize {
		return errOutOfOrder
	}
	offset, content := int64(binary.BigEndian.Uint64(payload)), payload[offsetSize:]
	if offset < r.reached.Offset || offset > tree.current.Size-int64(len(content)) {
		return errOutOfOrder
	}
	if _, err := tree.file.WriteAt(content, offset); err != nil {
		return err
	}
	r.reached.Offset = offset + int64(len(content))
	r.reached.Bytes = tree.current.Before + r.reached.Offset
	return nil
}

// pass moves on from an entry that is complete.
func (r *Receiver) pass(e *entry) {
	r.reached.Entry, r.reached.Offset = e.Index+1, 0
	r.reached.Bytes = e.Before + e.Size
}
