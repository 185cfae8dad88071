package consensus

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

	"github.com/berth-scheduler/berth/internal/base/retry"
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
	removeUpTo  uint64      // entries that have yet to be removed: see followSnapshot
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

// write makes a change, but never ahead of one that was put off.
func (l *logStore) write(change func() error) (err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.broken != nil {
		return l.broken
	}
	err = l.writeDeferred()
	if err == nil {
		err = change()
	}
	switch {
	case err == nil:
		_ = l.fullDisk() // notices when that is over
	case !lacksSpace(err):
		l.broken = fmt.Errorf("cannot write Raft's log in %s: %w", l.dir, err)
		l.halt(l.broken)
	case !l.full.Swap(true):
		l.log.Error("the disk is full; until there is room, this server leaves the lead to others",
			"needed_mib", neededRoom>>20, "error", err)
	}
	return err
}

func (l *logStore) writeDeferred() error {
	if l.unsavedTerm != 0 {
		if err := l.logFile.SetUint64([]byte(termKey), l.unsavedTerm); err != nil {
			return err
		}
		l.unsavedTerm = 0
	}
	if l.removeUpTo != 0 {
		if err := l.logFile.DeleteRange(0, l.removeUpTo); err != nil {
			return err
		}
		l.removeUpTo = 0
	}
	return nil
}

// lacksSpace goes by the text, because bbolt does not wrap every cause.
func lacksSpace(err error) bool {
	return strings.Contains(err.Error(), syscall.ENOSPC.Error()) || strings.Contains(err.Error(), syscall.EDQUOT.Error())
}

// flush makes the changes that were put off.
func (l *logStore) flush() error { return l.write(func() error { return nil }) }

func (l *logStore) has(wanted position) bool {
	var entry raft.Log
	return l.GetLog(wanted.index, &entry) == nil && entry.Term == wanted.term
}

// followSnapshot removes the entries up to a snapshot's end, unless the log leads to that end.
// Raft keeps them, though they may be a deposed leader's, and would pass them on as committed.
func (l *logStore) followSnapshot(end position) {
	if first, err := l.FirstIndex(); err == nil && (first == 0 || first > end.index) || l.has(end) {
		return
	}
	l.mu.Lock()
	l.removeUpTo = max(l.removeUpTo, end.index)
	l.mu.Unlock()
	_ = l.flush() // the next write tries again, and it takes one to be elected
}

func (l *logStore) Set(key, value []byte) error {
	return l.write(func() error { return l.logFile.Set(key, value) })
}

func (l *logStore) SetUint64(key []byte, value uint64) error {
	if string(key) == termKey {
		l.setTerm(value)
		return nil
	}
	return l.write(func() error {
		// Raft saves a vote's term before its candidate. After a crash or a failure in
		// between, the last candidate would get the vote, whatever its log lacks.
		if string(key) == voteTermKey {
			if err := l.logFile.Set([]byte(votedForKey), nil); err != nil {
				return err
			}
		}
		return l.logFile.SetUint64(key, value)
	})
}

// setTerm puts off a term that it cannot save, because Raft would panic. That
// is safe: a server that has stored no vote or entry in a term has promised nothing in it.
func (l *logStore) setTerm(term uint64) {
	l.mu.Lock()
	l.unsavedTerm = term
	l.mu.Unlock()
	_ = l.flush() // the next write tries again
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
	replacing := l.truncated.Swap(false)
	for {
		err := l.write(func() error { return l.logFile.StoreLogs(entries) })
		if err == nil || !replacing || !lacksSpace(err) || !retry.Sleep(l.retrying, writeRetryPause) {
			return err
		}
	}
}
