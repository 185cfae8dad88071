package server

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
)

const (
	keptSnapshots = 2
	// Raft writes snapshots/TERM-INDEX-TIME.tmp/state.bin, and then drops the suffix.
	snapshotsName    = "snapshots"
	unfinishedSuffix = ".tmp"
)

// snapshotStore removes unfinished snapshots. Raft's own leaves them after a
// crash or on a full disk, where they would keep it full.
type snapshotStore struct {
	*raft.FileSnapshotStore
	dir         string
	beforeWrite func() error
}

func openSnapshots(dataDir string, log hclog.Logger) (*snapshotStore, error) {
	files, err := raft.NewFileSnapshotStoreWithLogger(dataDir, keptSnapshots, log)
	if err != nil {
		return nil, err
	}
	s := &snapshotStore{FileSnapshotStore: files, dir: filepath.Join(dataDir, snapshotsName)}
	return s, s.removeUnfinished("*")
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
		var term, index uint64
		if _, err := fmt.Sscanf(entry.Name(), "%d-%d-", &term, &index); err == nil && index > newest.Index {
			return newest, damaged(entry.Name(), errors.New("its meta.json is unreadable"))
		}
	}
	return newest, nil
}

func (s *snapshotStore) Create(version raft.SnapshotVersion, index, term uint64,
	configuration raft.Configuration, configurationIndex uint64, transport raft.Transport,
) (raft.SnapshotSink, error) {
	if err := s.beforeWrite(); err != nil {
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
	return &snapshotSink{sink, dir, content}, nil
}

type snapshotSink struct {
	raft.SnapshotSink
	dir     string // once it is finished
	content *os.File
}

func (s *snapshotSink) Close() error  { return s.end(s.SnapshotSink.Close()) }
func (s *snapshotSink) Cancel() error { return s.end(s.SnapshotSink.Cancel()) }

func (s *snapshotSink) end(err error) error {
	defer s.content.Close()
	if _, missing := os.Stat(s.dir); err != nil && errors.Is(missing, fs.ErrNotExist) {
		// Raft has left the file open, so removing it would free no space.
		return errors.Join(err, s.content.Truncate(0), os.RemoveAll(s.dir+unfinishedSuffix))
	}
	return err
}
