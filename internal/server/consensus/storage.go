package consensus

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
)

// storage is Raft's log and snapshots.
type storage struct {
	dir       string
	file      *boltLog
	logs      *logStore
	snapshots *snapshotStore
}

// position names an entry of the log, or the last one that a snapshot covers.
type position struct{ index, term uint64 }

// compare orders positions as Raft orders snapshots.
func (p position) compare(other position) int {
	return cmp.Or(cmp.Compare(p.term, other.term), cmp.Compare(p.index, other.index))
}

// excludes reports whether no log can have both: along a log, terms never fall.
func (p position) excludes(other position) bool {
	byIndex, byTerm := cmp.Compare(p.index, other.index), cmp.Compare(p.term, other.term)
	return byTerm != 0 && byTerm != byIndex
}

// openStorage reads everything first, so that damage is found before the server
// votes or passes an entry on. With salvage, it keeps what precedes damage to the log.
func openStorage(config Config, salvage bool) (*storage, error) {
	dir, log := config.Dir.files.Path, config.Logger
	snapshots, err := openSnapshots(dir, log)
	if err != nil {
		return nil, err
	}
	newest, err := snapshots.checkNewest()
	if err != nil {
		return nil, err
	}
	path := filepath.Join(dir, logName)
	damage := checkLog(path, newest.Index, config.Machine)
	switch {
	case isNewerFormat(damage), errors.Is(damage, errLogUnavailable):
		return nil, fmt.Errorf("%s: %w", path, damage)
	case damage != nil && !salvage:
		return nil, fmt.Errorf("%s is damaged (%w): %s. If there are neither, %s can save what precedes the damage: see docs/troubleshooting.md",
			path, damage, replaceRemedy, recoveryName)
	case damage != nil:
		if err := salvageLog(path, newest, config.Machine, log.With("damage", damage)); err != nil {
			return nil, fmt.Errorf("%s is damaged (%w), and cannot be salvaged: %w", path, damage, err)
		}
	}
	store, err := openLog(path)
	if err != nil {
		return nil, err
	}
	file := &boltLog{path: path, store: store}
	logs := newLogStore(file, dir, log, config.Halt)
	snapshots.logs = logs
	snapshots.adopt(position{newest.Index, newest.Term})
	return &storage{dir, file, logs, snapshots}, nil
}
