package server

import (
	"context"
	"fmt"
	"io"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
)

const (
	// neededRoom is the free space at which a disk stops counting as full. It is above the largest entry.
	neededRoom      = 16 << 20
	writeRetryPause = 250 * time.Millisecond
)

type logFile interface {
	raft.LogStore
	raft.StableStore
	io.Closer
}

// logStore lets Raft outlast a full disk. Any other failure to write halts the
// server, since it leaves unknown what the file holds.
type logStore struct {
	logFile
	dir  string
	log  hclog.Logger
	halt func(error)
	full atomic.Bool

	retrying     context.Context
	stopRetrying func()

	mu          sync.Mutex // held while writing
	broken      error
	unsavedTerm uint64
	truncated   atomic.Bool // entries were just removed from the end
}

func newLogStore(file logFile, dir string, log hclog.Logger, halt func(error)) *logStore {
	l := &logStore{logFile: file, dir: dir, log: log, halt: halt}
	l.retrying, l.stopRetrying = context.WithCancel(context.Background())
	return l
}

// fullDisk returns an error from when a write finds no space until there is neededRoom.
func (l *logStore) fullDisk() error {
	if !l.full.Load() {
		return nil
	}
	var disk syscall.Statfs_t
	if err := syscall.Statfs(l.dir, &disk); err != nil || disk.Bavail*uint64(disk.Bsize) < neededRoom {
		return fmt.Errorf("the disk of %s is full: free at least %d MiB there", l.dir, neededRoom>>20)
	}
	if l.full.CompareAndSwap(true, false) {
		l.log.Info("the disk has room again")
	}
	return nil
}

// write makes a change, but never ahead of the term in which Raft asks for it.
func (l *logStore) write(change func() error) (err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.broken != nil {
		return l.broken
	}
	if l.unsavedTerm != 0 {
		err = l.logFile.SetUint64([]byte(termKey), l.unsavedTerm)
	}
	if err == nil {
		l.unsavedTerm, err = 0, change()
	}
	switch {
	case err == nil:
		_ = l.fullDisk() // notices when that is over
	case !lacksSpace(err):
		l.broken = fmt.Errorf("cannot write Raft's log in %s: %w", l.dir, err)
		l.halt(l.broken)
	case !l.full.Swap(true):
		l.log.Error("the disk is full; until there is room, this server leaves the lead to others", "needed_mib", neededRoom>>20, "error", err)
	}
	return err
}

// lacksSpace goes by the text, because bbolt does not wrap every cause.
func lacksSpace(err error) bool {
	return strings.Contains(err.Error(), syscall.ENOSPC.Error()) || strings.Contains(err.Error(), syscall.EDQUOT.Error())
}

func (l *logStore) saveTerm() error { return l.write(func() error { return nil }) }

func (l *logStore) Set(key, value []byte) error {
	return l.write(func() error { return l.logFile.Set(key, value) })
}

// SetUint64 puts off a term that it cannot save, because Raft would panic. That
// is safe: a server that has stored no vote or entry in a term has promised nothing in it.
func (l *logStore) SetUint64(key []byte, value uint64) error {
	if string(key) != termKey {
		return l.write(func() error { return l.logFile.SetUint64(key, value) })
	}
	l.mu.Lock()
	l.unsavedTerm = value
	l.mu.Unlock()
	_ = l.saveTerm() // the next write tries again
	return nil
}

func (l *logStore) DeleteRange(first, last uint64) error {
	return l.write(func() error {
		end, err := l.LastIndex()
		if err == nil {
			err = l.logFile.DeleteRange(first, last)
		}
		if err == nil && last >= end {
			l.truncated.Store(true)
		}
		return err
	})
}

func (l *logStore) StoreLog(entry *raft.Log) error { return l.StoreLogs([]*raft.Log{entry}) }

// StoreLogs waits for space if the entries replace some that were removed. After
// a failure there, Raft would look for the removed ones forever.
func (l *logStore) StoreLogs(entries []*raft.Log) error {
	for replacing := l.truncated.Swap(false); ; {
		err := l.write(func() error { return l.logFile.StoreLogs(entries) })
		if err == nil || !replacing || !lacksSpace(err) || !pause(l.retrying, writeRetryPause) {
			return err
		}
	}
}
