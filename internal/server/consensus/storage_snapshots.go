package consensus

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/berth-scheduler/berth/internal/base/durable"
)

const (
	keptSnapshots = 2
	// Raft writes snapshots/TERM-INDEX-TIME.tmp/state.bin, and then drops the suffix.
	snapshotsName    = "snapshots"
	unfinishedSuffix = ".tmp"
	// provisionalKey holds an index, beside Raft's term.
	provisionalKey = "ProvisionalSnapshot"
)

var errOvertaken = errors.New("a later snapshot has overtaken it")

// snapshotStore removes unfinished snapshots. Raft's own leaves them after a
// crash or on a full disk, where they would keep it full. It also keeps the log
// and the other snapshots from contradicting a new one.
type snapshotStore struct {
	*raft.FileSnapshotStore
	dir  string
	logs *logStore

	finishing sync.Mutex // a snapshot of the server's own may end beside the leader's
	adopted   atomic.Pointer[position]
}

func openSnapshots(dataDir string, log hclog.Logger) (*snapshotStore, error) {
	files, err := raft.NewFileSnapshotStoreWithLogger(dataDir, keptSnapshots, snapshotLog{log})
	if err != nil {
		return nil, err
	}
	s := &snapshotStore{FileSnapshotStore: files, dir: filepath.Join(dataDir, snapshotsName)}
	return s, s.removeUnfinished("*")
}

// snapshotLog drops the warning that Raft's store gives whenever it lists the snapshots
// while one is being written or removed. What a crash leaves is removed on opening.
type snapshotLog struct{ hclog.Logger }

func (l snapshotLog) Warn(message string, args ...any) {
	if message != "found temporary snapshot" {
		l.Logger.Warn(message, args...)
	}
}

// newest returns the end of the snapshot that the server goes by, or zeros.
func (s *snapshotStore) newest() position { return *s.adopted.Load() }

func (s *snapshotStore) adopt(end position) {
	s.logs.followSnapshot(end)
	s.adopted.Store(&end)
}

// markProvisional lets the newest snapshot give way to any leader's, until an entry follows it.
// Each survivor of a recovery makes its own, and none knows who will be elected.
func (s *snapshotStore) markProvisional() error {
	return s.logs.SetUint64([]byte(provisionalKey), s.newest().index)
}

func (s *snapshotStore) provisional() bool {
	marked, errMarked := s.logs.GetUint64([]byte(provisionalKey))
	last, errLast := s.logs.LastIndex()
	return errMarked == nil && errLast == nil && marked != 0 && marked == s.newest().index && last == 0
}

// finish makes a written snapshot the newest, unless another has overtaken it. Raft would
// then take its log for shorter than it is, and vote or send entries accordingly.
func (s *snapshotStore) finish(sink raft.SnapshotSink, end position) error {
	s.finishing.Lock()
	defer s.finishing.Unlock()
	if newest := s.newest(); (end.index < newest.index || newest.excludes(end)) && !s.provisional() {
		return errors.Join(errOvertaken, sink.Cancel())
	}
	// Raft would prefer those that give way. The first of them stays until this one is safe.
	if err := s.removeAbove(end, 1); err != nil {
		return errors.Join(err, sink.Cancel())
	}
	err := sink.Close()
	if err == nil {
		err = s.removeAbove(end, 0)
	}
	if err == nil {
		s.adopt(end)
	} else if _, missing := os.Stat(filepath.Join(s.dir, sink.ID())); missing == nil {
		// Raft takes it for failed, and would yet load it at the next start.
		s.logs.halt(fmt.Errorf("cannot finish a snapshot in %s: %w", s.dir, err))
	}
	return err
}

func (s *snapshotStore) removeAbove(end position, spared int) error {
	saved, err := s.List()
	for i, other := range saved {
		if i >= spared && (position{other.Index, other.Term}).compare(end) > 0 {
			err = errors.Join(err, s.remove(other.ID))
		}
	}
	return err
}

// removeBefore removes the snapshots that end before an index, which the newest does not.
func (s *snapshotStore) removeBefore(index uint64) error {
	s.finishing.Lock()
	defer s.finishing.Unlock()
	saved, err := s.List()
	for _, other := range saved {
		if other.Index < index {
			err = errors.Join(err, s.remove(other.ID))
		}
	}
	return err
}

func (s *snapshotStore) remove(id string) error {
	path := filepath.Join(s.dir, id) // half removed, it would look damaged
	return errors.Join(os.Rename(path, path+unfinishedSuffix), durable.SyncDir(s.dir), s.removeUnfinished(id))
}

func (s *snapshotStore) removeUnfinished(pattern string) error {
	names, err := fs.Glob(os.DirFS(s.dir), pattern+unfinishedSuffix)
	for _, name := range names {
		err = errors.Join(err, os.RemoveAll(filepath.Join(s.dir, name)))
	}
	return err
}

// checkNewest reads the newest snapshot, and returns zeros if there is none.
// Raft would pass over a damaged one, and panic or forget what it had acknowledged.
func (s *snapshotStore) checkNewest() (newest raft.SnapshotMeta, err error) {
	saved, errList := s.List()
	present, errRead := os.ReadDir(s.dir)
	if err := errors.Join(errList, errRead); err != nil {
		return newest, err
	}
	damaged := func(id string, cause error) error {
		return fmt.Errorf("%s is damaged (%w): %s", filepath.Join(s.dir, id), cause, replaceRemedy)
	}
	if len(saved) > 0 {
		newest = *saved[0]
		_, content, err := s.Open(newest.ID) // which compares its checksum
		if err != nil {
			return newest, damaged(newest.ID, err)
		}
		content.Close()
	}
	for _, entry := range present {
		var named position
		_, err := fmt.Sscanf(entry.Name(), "%d-%d-", &named.term, &named.index)
		if err == nil && named.compare(position{newest.Index, newest.Term}) > 0 {
			return newest, damaged(entry.Name(), errors.New("its meta.json is unreadable"))
		}
	}
	return newest, nil
}

func (s *snapshotStore) Create(version raft.SnapshotVersion, index, term uint64,
	configuration raft.Configuration, configurationIndex uint64, transport raft.Transport,
) (raft.SnapshotSink, error) {
	if err := s.logs.flush(); err != nil {
		return nil, err
	}
	sink, err := s.FileSnapshotStore.Create(version, index, term, configuration, configurationIndex, transport)
	if err != nil {
		return nil, errors.Join(err, s.removeUnfinished(fmt.Sprintf("%d-%d-*", term, index)))
	}
	dir := filepath.Join(s.dir, sink.ID())
	content, err := os.OpenFile(filepath.Join(dir+unfinishedSuffix, "state.bin"), os.O_WRONLY, 0)
	if err != nil {
		return nil, errors.Join(err, sink.Cancel())
	}
	return &snapshotSink{SnapshotSink: sink, store: s, covers: position{index, term}, dir: dir, content: content}, nil
}

type snapshotSink struct {
	raft.SnapshotSink
	store   *snapshotStore
	covers  position
	dir     string // once it is finished
	content *os.File
}

func (s *snapshotSink) Close() error  { return s.end(s.store.finish(s.SnapshotSink, s.covers)) }
func (s *snapshotSink) Cancel() error { return s.end(s.SnapshotSink.Cancel()) }

func (s *snapshotSink) end(err error) error {
	defer s.content.Close()
	if _, missing := os.Stat(s.dir); err != nil && errors.Is(missing, fs.ErrNotExist) {
		// Raft has left the file open, so removing it would free no space.
		return errors.Join(err, s.content.Truncate(0), os.RemoveAll(s.dir+unfinishedSuffix))
	}
	return err
}
