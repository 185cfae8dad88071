package mirror

import (
	"encoding/binary"
	"hash/crc32"
	"io"
	"os"

	"github.com/berth-scheduler/berth/internal/resource/directory"
)

// The mirror's file is a journal: a complete change, and then the later ones, each after its length and checksum.
// It is never synced. What a crash of the host cuts off comes from the servers again before any task starts.
const (
	headerSize = 8
	// journalSlack is how far a journal may grow beyond twice its complete change, before it is written afresh.
	journalSlack = 256 << 10
)

// journal writes the file. Its zero file stands for one that must be written afresh.
type journal struct {
	path        string
	file        *os.File
	size, limit int
}

// record saves a change that has been applied to all.
func (j *journal) record(change *directory.Change, all *directory.Directory) error {
	if j.file == nil || change.Complete || j.size > j.limit {
		return j.rewrite(all)
	}
	return j.append(change)
}

func (j *journal) append(change *directory.Change) error {
	frame, err := change.MarshalMsg(make([]byte, headerSize))
	if err == nil {
		binary.BigEndian.PutUint32(frame, uint32(len(frame)-headerSize))
		binary.BigEndian.PutUint32(frame[4:], crc32.ChecksumIEEE(frame[headerSize:]))
		_, err = j.file.Write(frame)
	}
	if err != nil {
		j.close()
	}
	j.size += len(frame)
	return err
}

// rewrite leaves the old file in place if it fails: an old directory is of more use than none.
func (j *journal) rewrite(all *directory.Directory) (err error) {
	j.close()
	next := j.path + ".new"
	j.file, err = os.OpenFile(next, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	j.size = 0
	err = j.append(all.Whole())
	if err == nil {
		err = os.Rename(next, j.path)
	}
	if err != nil {
		j.close()
		os.Remove(next)
	}
	j.limit = 2*j.size + journalSlack
	return err
}

func (j *journal) close() {
	if j.file != nil {
		j.file.Close()
		j.file = nil
	}
}

// Tail reads a mirror's file while another process writes it. It is for one goroutine at a time.
type Tail struct {
	Path string

	// file stays open, so that no later one can have its inode.
	file   *os.File
	opened os.FileInfo
	offset int64
}

// Read calls apply with the changes that are new. Without any it costs one system call. It stops at what is
// damaged or not yet whole.
func (t *Tail) Read(apply func(*directory.Change)) error {
	info, err := os.Stat(t.Path)
	if err != nil {
		return err
	}
	if t.file == nil || !os.SameFile(info, t.opened) {
		if err := t.reopen(); err != nil {
			return err
		}
		info = t.opened
	}
	if info.Size() <= t.offset {
		return nil
	}
	unread, err := io.ReadAll(io.NewSectionReader(t.file, t.offset, info.Size()-t.offset))
	for {
		change, size := decode(unread)
		if change == nil || t.offset == 0 && !change.Complete {
			return err
		}
		unread = unread[size:]
		t.offset += int64(size)
		apply(change)
	}
}

func (t *Tail) reopen() (err error) {
	t.Close()
	t.file, err = os.Open(t.Path)
	if err != nil {
		return err
	}
	t.opened, err = t.file.Stat()
	if err != nil {
		t.Close()
	}
	return err
}

// Close has the next Read begin again.
func (t *Tail) Close() {
	if t.file != nil {
		t.file.Close()
	}
	t.file, t.offset = nil, 0
}

func decode(frames []byte) (_ *directory.Change, size int) {
	if len(frames) < headerSize {
		return nil, 0
	}
	size = headerSize + int(binary.BigEndian.Uint32(frames))
	if size > len(frames) || crc32.ChecksumIEEE(frames[headerSize:size]) != binary.BigEndian.Uint32(frames[4:]) {
		return nil, 0
	}
	change := new(directory.Change)
	if _, err := change.UnmarshalMsg(frames[headerSize:size]); err != nil {
		return nil, 0
	}
	return change, size
}
