package consensus

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	"go.etcd.io/bbolt"

	"github.com/berth-scheduler/berth/internal/base/durable"
)

// recoveryName is the file in which an operator lists the servers that are left.
// It is the way back from the loss of most servers, at the risk of the last writes.
const recoveryName = "peers.json"

// readSurvivors returns nil if no recovery is asked for.
func readSurvivors(dir string, self raft.ServerID) (*raft.Configuration, error) {
	path := filepath.Join(dir, recoveryName)
	survivors, err := raft.ReadConfigJSON(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err == nil && !slices.ContainsFunc(survivors.Servers, func(p raft.Server) bool { return p.ID == self }) {
		err = fmt.Errorf("it does not list this server, whose ID is %s", self)
	}
	if err != nil {
		return nil, fmt.Errorf("recover with %s: %w", path, err)
	}
	return &survivors, nil
}

// recover replaces Raft's configuration.
func (s *storage) recover(survivors raft.Configuration, machine Machine, settings *raft.Config, transport raft.Transport) error {
	path := filepath.Join(s.dir, recoveryName)
	settings.Logger.Warn("replacing the list of servers", "file", path)
	if err := s.dropOutdatedTail(); err != nil {
		return fmt.Errorf("recover with %s: %w", path, err)
	}
	// Each survivor does this by itself, so they take the time from what they share.
	last := raft.Log{AppendedAt: time.Now()}
	if index, err := s.logs.LastIndex(); err == nil {
		_ = s.logs.GetLog(index, &last) // the log may be empty
	}
	replayed := &fsm{machine: machine.ForRecovery(last.AppendedAt), halt: func(error) {}}
	if err := raft.RecoverCluster(settings, replayed, s.logs, s.logs, s.snapshots, transport, survivors); err != nil {
		return fmt.Errorf("recover with %s: %w", path, err)
	}
	s.logs.truncated.Store(false) // Raft has yet to read the log
	term, err := s.logs.GetUint64([]byte(termKey))
	if err == nil {
		// Another survivor may have entries of the next terms, which new ones must not pass for.
		// The clock is beyond those, even if they followed an earlier recovery.
		s.logs.setTerm(max(term, uint64(time.Now().UnixMilli())))
		err = s.snapshots.markProvisional()
	}
	if err != nil {
		return fmt.Errorf("recover with %s: %w", path, err)
	}
	return errors.Join(os.Remove(path), durable.SyncDir(s.dir))
}

// dropOutdatedTail removes a deposed leader's entries from behind a later leader's
// snapshot. That leader would have replaced them, and a recovery would apply them.
func (s *storage) dropOutdatedTail() error {
	snapshot, next := s.snapshots.newest(), raft.Log{}
	if s.logs.GetLog(snapshot.index+1, &next) == nil && next.Term < snapshot.term {
		return s.logs.DeleteRange(next.Index, math.MaxUint64)
	}
	return nil
}

// salvageLog replaces a damaged log with its sound entries after the snapshot. The old file stays beside it.
func salvageLog(path string, snapshot raft.SnapshotMeta, machine Machine, log hclog.Logger) error {
	var entries []*raft.Log
	last, term := &raft.Log{Index: snapshot.Index, Term: snapshot.Term}, uint64(0)
	// The term and the entries are read apart, each as far as the damage allows.
	_ = viewLog(path, func(tx *bbolt.Tx) error {
		term = storedTerm(tx)
		return nil
	})
	err := viewLog(path, func(tx *bbolt.Tx) error {
		return scanLog(tx, snapshot.Index+1, snapshot.Index, func(entry *raft.Log) error {
			if err := checkFormat(entry, machine); err != nil {
				return err
			}
			entries = append(entries, entry)
			last = entry
			return nil
		})
	})
	if isNewerFormat(err) {
		return err
	}
	if last.Index == 0 {
		return errors.New("it has no sound entry, and there is no snapshot")
	}

	fresh, kept := path+".new", fmt.Sprint(path, ".damaged-", time.Now().Unix())
	if err := os.RemoveAll(fresh); err != nil {
		return err
	}
	file, err := openLog(fresh)
	if err != nil {
		return err
	}
	if err := errors.Join(file.SetUint64([]byte(termKey), max(term, last.Term)), file.StoreLogs(entries), file.Close()); err != nil {
		return errors.Join(err, os.Remove(fresh))
	}
	if err := os.Link(path, kept); err != nil {
		return err
	}
	log.Warn("dropping the log from its damage on; later writes are lost", "last_kept_index", last.Index, "original", kept)
	return errors.Join(os.Rename(fresh, path), durable.SyncDir(filepath.Dir(path)))
}
