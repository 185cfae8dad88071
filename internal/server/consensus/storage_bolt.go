package consensus

import (
	"errors"
	"os"
	"path/filepath"
	"sync"

	"github.com/hashicorp/raft"
	"go.etcd.io/bbolt"

	"github.com/berth-scheduler/berth/internal/base/durable"
)

// copyBatch bounds the bytes that a rewrite holds in memory.
const copyBatch = 16 << 20

// boltLog is the file of Raft's log, which can be replaced while Raft runs.
type boltLog struct {
	path string

	mu     sync.RWMutex
	store  *boltFile
	closed bool

	recent recentEntries
}

// rewrite replaces the file with a copy, since bbolt leaves what is deleted in its
// free pages. After a failure to copy, the old file is in use again. After a fatal one, none may be.
func (b *boltLog) rewrite() (failed, fatal error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return os.ErrClosed, nil
	}
	if err := b.store.Close(); err != nil {
		return nil, err
	}
	fresh := b.path + ".new"
	failed = copyLog(b.path, fresh)
	if failed != nil {
		failed = errors.Join(failed, os.RemoveAll(fresh))
	} else if err := errors.Join(os.Rename(fresh, b.path), durable.SyncDir(filepath.Dir(b.path))); err != nil {
		return nil, err
	}
	store, err := openLog(b.path)
	if err == nil {
		b.store = store
	}
	return failed, err
}

func copyLog(from, to string) error {
	if err := os.RemoveAll(to); err != nil {
		return err
	}
	return viewLog(from, func(source *bbolt.Tx) error {
		target, err := bbolt.Open(to, 0o600, logOptions())
		if err != nil {
			return err
		}
		return errors.Join(bbolt.Compact(target, source.DB(), copyBatch), target.Close())
	})
}

func (b *boltLog) Close() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.closed = true
	b.recent.clear()
	return b.store.Close()
}

func (b *boltLog) FirstIndex() (uint64, error) {
	b.mu.RLock()
	defer b.mu.RUnlock()
	return b.store.FirstIndex()
}

func (b *boltLog) LastIndex() (uint64, error) {
	b.mu.RLock()
	defer b.mu.RUnlock()
	return b.store.LastIndex()
}

func (b *boltLog) GetLog(index uint64, entry *raft.Log) error {
	if b.recent.get(index, entry) {
		return nil
	}
	b.mu.RLock()
	defer b.mu.RUnlock()
	return b.store.GetLog(index, entry)
}

func (b *boltLog) StoreLog(entry *raft.Log) error { return b.StoreLogs([]*raft.Log{entry}) }

func (b *boltLog) StoreLogs(entries []*raft.Log) error {
	b.mu.RLock()
	defer b.mu.RUnlock()
	if err := b.store.StoreLogs(entries); err != nil {
		b.recent.clear()
		return err
	}
	b.recent.add(entries)
	return nil
}

func (b *boltLog) DeleteRange(first, last uint64) error {
	b.mu.RLock()
	defer b.mu.RUnlock()
	b.recent.clear()
	return b.store.DeleteRange(first, last)
}

func (b *boltLog) Get(key []byte) ([]byte, error) {
	b.mu.RLock()
	defer b.mu.RUnlock()
	return b.store.Get(key)
}

func (b *boltLog) Set(key, value []byte) error {
	b.mu.RLock()
	defer b.mu.RUnlock()
	return b.store.Set(key, value)
}

func (b *boltLog) GetUint64(key []byte) (uint64, error) {
	b.mu.RLock()
	defer b.mu.RUnlock()
	return b.store.GetUint64(key)
}

func (b *boltLog) SetUint64(key []byte, value uint64) error {
	b.mu.RLock()
	defer b.mu.RUnlock()
	return b.store.SetUint64(key, value)
}
