package server

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"go.etcd.io/bbolt"

	"github.com/berth-scheduler/berth/internal/server/state"
)

const (
	keptSnapshots = 2
	// recoveryName is the file in which an operator lists the servers that are left.
	recoveryName = "peers.json"
)

// storage is Raft's log and snapshots.
type storage struct {
	logs      *raftboltdb.BoltStore
	snapshots *raft.FileSnapshotStore
}

func openStorage(dir string, log hclog.Logger) (*storage, error) {
	snapshots, err := raft.NewFileSnapshotStoreWithLogger(dir, keptSnapshots, log)
	if err != nil {
		return nil, err
	}
	path := filepath.Join(dir, logName)
	if err := checkLog(path, snapshots); errors.Is(err, state.ErrNewerFormat) {
		return nil, fmt.Errorf("%s: %w", path, err)
	} else if err != nil {
		return nil, fmt.Errorf("%s is damaged (%w): %s", path, err, replaceRemedy)
	}
	logs, err := raftboltdb.New(raftboltdb.Options{
		Path: path,
		// The free list is rebuilt on opening; the log itself is always synced.
		BoltOptions: &bbolt.Options{Timeout: time.Second, NoFreelistSync: true, FreelistType: bbolt.FreelistMapType},
	})
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", path, err)
	}
	return &storage{logs, snapshots}, nil
}

// checkLog reads the whole log without writing to it, so that damage is found
// before the server votes or passes an entry on.
func checkLog(path string, snapshots raft.SnapshotStore) (err error) {
	if info, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) || err == nil && info.Size() == 0 {
		return nil
	}
	// bbolt trusts its pages, and panics or faults on bad ones.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%v", cause)
		}
	}()
	logs, err := raftboltdb.New(raftboltdb.Options{Path: path, BoltOptions: &bbolt.Options{Timeout: time.Second, ReadOnly: true}})
	if err != nil {
		return err
	}
	defer logs.Close()
	first, errFirst := logs.FirstIndex()
	last, errLast := logs.LastIndex()
	saved, errSaved := snapshots.List()
	if err := errors.Join(errFirst, errLast, errSaved); err != nil {
		return err
	}
	var covered uint64 // a restore leaves a gap in the log, below its snapshot
	if len(saved) > 0 {
		covered = saved[0].Index
	}
	if first > covered+1 {
		return fmt.Errorf("it starts at entry %d, and no snapshot covers those before", first)
	}
	for index := covered + 1; index <= last; index++ {
		var entry raft.Log
		if err = logs.GetLog(index, &entry); err == nil && entry.Type == raft.LogCommand {
			if _, err = unseal(entry.Data); err == nil {
				err = state.CheckKind(entry.Data)
			}
		}
		if err != nil {
			return fmt.Errorf("entry %d: %w", index, err)
		}
	}
	return nil
}

// bbolt has no checksums for data, so each entry ends with its own.
var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func seal(entry []byte) []byte {
	return binary.BigEndian.AppendUint32(entry, crc32.Checksum(entry, castagnoli))
}

func unseal(sealed []byte) ([]byte, error) {
	end := len(sealed) - crc32.Size
	if end < 0 || crc32.Checksum(sealed[:end], castagnoli) != binary.BigEndian.Uint32(sealed[end:]) {
		return nil, errors.New("its checksum does not match")
	}
	return sealed[:end], nil
}

// recover replaces Raft's configuration with the one in recoveryName, if there
// is that file. It is the way back from the loss of most servers.
func (s *storage) recover(dir string, settings *raft.Config, transport raft.Transport) error {
	path := filepath.Join(dir, recoveryName)
	configuration, err := raft.ReadConfigJSON(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err == nil && !slices.ContainsFunc(configuration.Servers, func(p raft.Server) bool { return p.ID == settings.LocalID }) {
		err = fmt.Errorf("it does not list this server, whose ID is %s", settings.LocalID)
	}
	if err == nil {
		settings.Logger.Warn("replacing the list of servers", "file", path)
		err = raft.RecoverCluster(settings, &fsm{store: state.New(), halt: func(error) {}}, s.logs, s.logs, s.snapshots, transport, configuration)
	}
	if err != nil {
		return fmt.Errorf("recover with %s: %w", path, err)
	}
	return os.Remove(path)
}
