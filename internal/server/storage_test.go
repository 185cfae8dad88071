package server

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	"github.com/shoenig/test/must"
	"go.etcd.io/bbolt"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/server/state"
	"github.com/berth-scheduler/berth/internal/testenv"
)

// stoppedServer has the job "saved" in a snapshot, and then "kept" and "last-job" in its log alone.
func stoppedServer(t *testing.T) *Server {
	s := start(t, Config{})
	run(t, s, "saved", 0)
	must.NoError(t, s.consensus.raft.Snapshot().Error())
	run(t, s, "kept", 0)
	run(t, s, "last-job", 0)
	eventually(t, func() bool { return s.dataDir.clusterID() != "" })
	must.NoError(t, s.Close())
	return s
}

func rewrite(t *testing.T, path string, change func([]byte) []byte) []byte {
	content, err := os.ReadFile(path)
	must.NoError(t, err)
	content = change(content)
	must.NoError(t, os.WriteFile(path, content, 0o600))
	return content
}

func replacing(old, with string) func([]byte) []byte {
	return func(content []byte) []byte { return bytes.ReplaceAll(content, []byte(old), []byte(with)) }
}

func TestADamagedLogIsRefusedAndLeftAlone(t *testing.T) {
	s, page := stoppedServer(t), os.Getpagesize()
	path := filepath.Join(s.config.DataDir, logName)
	sound, err := os.ReadFile(path)
	must.NoError(t, err)
	for name, damage := range map[string]func([]byte) []byte{
		"a changed entry":          replacing("last-job", "lost-job"),
		"a changed, covered entry": replacing("saved", "sawed"),
		"commands turned no-ops":   replacing("\xa4Type\x00", "\xa4Type\x01"),
		"a lost term":              replacing(termKey, "CurrentTern"),
		"one commit's record":      func(log []byte) []byte { clear(log[:512]); return log },
		"the other's":              func(log []byte) []byte { log[page+70] ^= 1; return log },
		"cut short":                func(log []byte) []byte { return log[:2*page] },
		"emptied":                  func([]byte) []byte { return []byte{} },
		"overwritten":              func(log []byte) []byte { return bytes.Repeat([]byte{7}, len(log)) },
	} {
		t.Run(name, func(t *testing.T) {
			damaged := rewrite(t, path, func([]byte) []byte { return damage(bytes.Clone(sound)) })
			_, err = New(s.config)
			must.ErrorContains(t, err, "is damaged")
			after, err := os.ReadFile(path)
			must.NoError(t, err)
			must.True(t, bytes.Equal(damaged, after))
		})
	}
}

func TestALostSectorIsFoundOrHarmless(t *testing.T) {
	const sector = 512
	path := filepath.Join(stoppedServer(t).config.DataDir, logName)
	var used int
	content := func() (all []string) {
		must.NoError(t, viewLog(path, func(tx *bbolt.Tx) error {
			used = int(tx.Size())
			all = []string{fmt.Sprint(storedTerm(tx))}
			return scanLog(tx, 0, 0, func(entry *raft.Log) error {
				all = append(all, fmt.Sprint(entry.Index, entry.Term, entry.Type, string(entry.Data)))
				return nil
			})
		}))
		return all
	}
	want, sound, found := content(), rewrite(t, path, slices.Clone), 0
	for offset := 0; offset < used; offset += sector {
		rewrite(t, path, func([]byte) []byte { return slices.Concat(sound[:offset], make([]byte, sector), sound[offset+sector:]) })
		if checkLog(path, 0) != nil {
			found++
		} else {
			must.Eq(t, want, content(), must.Sprint("with zeros at ", offset))
		}
	}
	must.Positive(t, found)
}

func TestAPeersFileSalvagesADamagedLog(t *testing.T) {
	s := stoppedServer(t)
	path := filepath.Join(s.config.DataDir, logName)
	damaged := rewrite(t, path, replacing("last-job", "lost-job"))
	listSurvivors(t, s)
	s, _ = leaderOf(t, restart(t, s))
	for id, survives := range map[string]bool{"saved": true, "kept": true, "last-job": false, "lost-job": false} {
		must.Eq(t, survives, s.State().Snapshot().Job(keyOf(id)) != nil, must.Sprint(id))
	}
	originals, err := filepath.Glob(path + ".damaged-*")
	must.NoError(t, err)
	must.True(t, bytes.Equal(damaged, rewrite(t, originals[0], slices.Clone)))

	run(t, s, "later", 0)
	s, _ = leaderOf(t, restart(t, s))
	must.NotNil(t, s.State().Snapshot().Job(keyOf("later")))
}

func TestADamagedSnapshotIsRefused(t *testing.T) {
	for _, name := range []string{"state.bin", "meta.json"} {
		s := stoppedServer(t)
		paths, err := filepath.Glob(filepath.Join(s.config.DataDir, snapshotsName, "*", name))
		must.NoError(t, err)
		rewrite(t, paths[0], func(content []byte) []byte { return content[:len(content)/2] })
		_, err = New(s.config)
		must.ErrorContains(t, err, filepath.Dir(paths[0])+" is damaged")
	}
}

func TestDamageSinceTheStartIsNotPassedOn(t *testing.T) {
	leader, followers := leaderOf(t, startThree(t, Config{})...)
	result, err := leader.RegisterJob(t.Context(), state.RegisterJob{Job: testJob("web", 0)})
	must.NoError(t, err)
	var entry raft.Log
	must.NoError(t, leader.consensus.storage.logs.GetLog(result.Index, &entry))
	entry.Data[len(entry.Data)/2] ^= 1
	must.NoError(t, leader.consensus.storage.logs.StoreLog(&entry))

	newcomer := start(t, Config{RetryJoin: []string{followers[0].RPCAddr().String()}})
	eventually(t, func() bool { return leader.Err() != nil })
	must.ErrorContains(t, leader.Err(), "is damaged")
	must.NoError(t, leader.Close())
	eventually(t, func() bool { return newcomer.State().Snapshot().Job(keyOf("web")) != nil })
}

func TestUnfinishedSnapshotsLeaveNothing(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	const size = 2 << 20
	dir := "/run/disk"
	must.NoError(t, os.MkdirAll(dir, 0o700))
	must.NoError(t, exec.Command("mount", "-t", "tmpfs", "-o", fmt.Sprint("size=", size), "disk", dir).Run())
	s := start(t, Config{DataDir: dir})
	settledIndex(t, s)
	crashed := filepath.Join(dir, snapshotsName, "2-9-1"+unfinishedSuffix)
	must.NoError(t, os.MkdirAll(crashed, 0o700))
	s = restart(t, s)
	must.DirNotExists(t, crashed)
	settledIndex(t, s)
	archive := archiveOf(t, s)

	for _, end := range []func(raft.SnapshotSink) error{raft.SnapshotSink.Cancel, raft.SnapshotSink.Close} {
		sink, err := s.consensus.storage.snapshots.Create(1, 9, 2, raft.Configuration{}, 1, s.consensus.transport)
		must.NoError(t, err)
		_, err = io.Copy(sink, rand.Reader)
		must.ErrorIs(t, err, syscall.ENOSPC)

		err = s.RestoreSnapshot(t.Context(), bytes.NewReader(archive))
		must.ErrorIs(t, err, syscall.ENOSPC)
		must.Eq(t, errkind.Unavailable, errkind.KindOf(err)) // the archive is not to blame

		must.ErrorIs(t, end(sink), syscall.ENOSPC)
		must.NoError(t, os.WriteFile(dir+"/room", make([]byte, size/2), 0o600))
		must.NoError(t, os.Remove(dir+"/room"))
	}
}

// failingFile fails to store while it has an error number. Deletions need no space.
type failingFile struct {
	*raft.InmemStore
	errno atomic.Uintptr
}

func (f *failingFile) attempt(write func() error) error {
	if errno := f.errno.Load(); errno != 0 {
		return fmt.Errorf("file sync error: %s", syscall.Errno(errno).Error())
	}
	return write()
}

func (f *failingFile) SetUint64(key []byte, value uint64) error {
	return f.attempt(func() error { return f.InmemStore.SetUint64(key, value) })
}

func (f *failingFile) StoreLogs(entries []*raft.Log) error {
	return f.attempt(func() error { return f.InmemStore.StoreLogs(entries) })
}

func (*failingFile) Close() error { return nil }

func newFailingLog(t *testing.T, halt func(error)) (*logStore, *failingFile) {
	file := &failingFile{InmemStore: raft.NewInmemStore()}
	return newLogStore(file, t.TempDir(), hclog.NewNullLogger(), halt), file
}

func TestNothingIsWrittenAheadOfItsTerm(t *testing.T) {
	logs, file := newFailingLog(t, func(err error) { t.Error(err) })
	file.errno.Store(uintptr(syscall.ENOSPC))
	must.NoError(t, logs.SetUint64([]byte(termKey), 7))
	must.Error(t, logs.Set([]byte("vote"), []byte("a"))) // though the file would take it

	file.errno.Store(0)
	must.NoError(t, logs.Set([]byte("vote"), []byte("a")))
	term, err := file.GetUint64([]byte(termKey))
	must.NoError(t, err)
	must.Eq(t, 7, term)
}

func TestEntriesThatReplaceOthersWaitForSpace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		logs, file := newFailingLog(t, func(err error) { t.Error(err) })
		must.NoError(t, logs.StoreLogs([]*raft.Log{{Index: 1}, {Index: 2}, {Index: 3}}))
		file.errno.Store(uintptr(syscall.ENOSPC))
		must.NoError(t, logs.DeleteRange(1, 1))
		must.Error(t, logs.StoreLog(&raft.Log{Index: 4}))

		must.NoError(t, logs.DeleteRange(3, 3))
		time.AfterFunc(time.Minute, func() { file.errno.Store(0) })
		must.NoError(t, logs.StoreLog(&raft.Log{Index: 3, Term: 2}))

		file.errno.Store(uintptr(syscall.ENOSPC))
		must.NoError(t, logs.DeleteRange(3, 3))
		time.AfterFunc(time.Minute, logs.stopRetrying)
		must.Error(t, logs.StoreLog(&raft.Log{Index: 3, Term: 3}))
	})
}

// undeletableFile has no space for deletions while it is full.
type undeletableFile struct {
	*failingFile
	full bool
}

func (f *undeletableFile) DeleteRange(first, last uint64) error {
	if f.full {
		return syscall.ENOSPC
	}
	return f.failingFile.DeleteRange(first, last)
}

func TestNothingIsWrittenWhileEntriesThatASnapshotReplacedRemain(t *testing.T) {
	file := &undeletableFile{&failingFile{InmemStore: raft.NewInmemStore()}, true}
	logs := newLogStore(file, t.TempDir(), hclog.NewNullLogger(), func(err error) { t.Error(err) })
	must.NoError(t, logs.StoreLog(&raft.Log{Index: 1, Term: 2}))
	logs.followSnapshot(position{index: 1, term: 3})
	must.ErrorIs(t, logs.Set([]byte(votedForKey), []byte("itself")), syscall.ENOSPC)

	file.full = false
	must.NoError(t, logs.Set([]byte(votedForKey), []byte("itself")))
	must.False(t, logs.has(position{index: 1, term: 2}))
}

func TestAFailingDiskHaltsTheServer(t *testing.T) {
	var halted error
	logs, file := newFailingLog(t, func(err error) { halted = err })
	file.errno.Store(uintptr(syscall.EIO))
	must.Error(t, logs.StoreLog(&raft.Log{Index: 1}))
	must.ErrorContains(t, halted, syscall.EIO.Error())
	file.errno.Store(0)
	must.ErrorIs(t, logs.StoreLog(&raft.Log{Index: 1}), halted)
}
