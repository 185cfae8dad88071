package consensus

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	"github.com/shoenig/test/must"
	"go.etcd.io/bbolt"

	"github.com/berth-scheduler/berth/internal/testenv"
)

// stoppedServer has the entry "saved" in a snapshot, and then "kept" and "last-job" in its log alone.
func stoppedServer(t *testing.T) *testServer {
	s, _ := form(start(t, Config{}))
	s.write("saved" + strings.Repeat(".", 5000))
	must.NoError(t, s.Snapshot(t.Context()))
	s.write("kept")
	s.write("last-job")
	must.NoError(t, s.config.Dir.RecordCluster("cluster"))
	s.stop()
	return s
}

func (s *testServer) failToStart() error {
	_, err := OpenDir(s.dir())
	if err == nil {
		_, err = tryStart(s.t, s.config, false)
	}
	return err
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
	path := filepath.Join(s.dir(), logName)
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
			must.ErrorContains(t, s.failToStart(), "is damaged")
			after, err := os.ReadFile(path)
			must.NoError(t, err)
			must.True(t, bytes.Equal(damaged, after))
		})
	}
}

func TestALostSectorIsFoundOrHarmless(t *testing.T) {
	const sector = 512
	path := filepath.Join(stoppedServer(t).dir(), logName)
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
		if checkLog(path, 0, &notebook{}) != nil {
			found++
		} else {
			must.Eq(t, want, content(), must.Sprint("with zeros at ", offset))
		}
	}
	must.Positive(t, found)
}

func TestAPeersFileSalvagesADamagedLog(t *testing.T) {
	s := stoppedServer(t)
	path, written := filepath.Join(s.dir(), logName), s.notebook.texts()
	damaged := rewrite(t, path, replacing("last-job", "lost-job"))
	s.listSurvivors(s.member())
	s, _ = leaderOf(s.restart())
	must.Eq(t, written[:2], s.notebook.texts())
	originals, err := filepath.Glob(path + ".damaged-*")
	must.NoError(t, err)
	must.True(t, bytes.Equal(damaged, rewrite(t, originals[0], slices.Clone)))

	s.write("later")
	s, _ = leaderOf(s.restart())
	must.True(t, s.notebook.has("later"))
}

func TestAnEntryOfANewerVersionIsNeitherSkippedNorSalvaged(t *testing.T) {
	s, _ := form(start(t, Config{}))
	s.write("before")
	for _, text := range []string{tooNew, "after"} {
		_, err := s.Propose(t.Context(), []byte(text))()
		must.ErrorIs(t, err, errors.ErrUnsupported)
	}
	must.ErrorIs(t, context.Cause(s.halted), errors.ErrUnsupported)
	must.Eq(t, []string{"before"}, s.notebook.texts())
	must.Error(t, s.Snapshot(t.Context()))

	s.stop()
	s.listSurvivors(s.member())
	must.ErrorIs(t, s.failToStart(), errors.ErrUnsupported)
}

func TestDamageSinceTheStartIsNotPassedOn(t *testing.T) {
	leader, followers := startThree(t, Config{})
	var entry raft.Log
	must.NoError(t, leader.storage.logs.GetLog(leader.write("sound"), &entry))
	entry.Data = bytes.Clone(entry.Data) // the log shares it with whoever is sending it
	entry.Data[0] ^= 1
	must.NoError(t, leader.storage.logs.StoreLog(&entry))

	newcomer := start(t, Config{})
	must.NoError(t, leader.PutMember(t.Context(), Member{ID: newcomer.ID(), Address: newcomer.member().Address}))
	eventually(t, func() bool { return leader.halted.Err() != nil })
	must.ErrorContains(t, context.Cause(leader.halted), "is damaged")
	leader.stop()
	leaderOf(followers...)
	eventually(t, func() bool { return newcomer.notebook.has("sound") })
}

func TestADamagedSnapshotIsRefused(t *testing.T) {
	for _, name := range []string{"state.bin", "meta.json"} {
		s := stoppedServer(t)
		paths, err := filepath.Glob(filepath.Join(s.dir(), snapshotsName, "*", name))
		must.NoError(t, err)
		rewrite(t, paths[0], func(content []byte) []byte { return content[:len(content)/2] })
		err = s.failToStart()
		must.ErrorContains(t, err, filepath.Dir(paths[0])+" is damaged")
	}
}

func TestUnfinishedSnapshotsLeaveNothing(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	const size = 2 << 20
	dir := "/run/disk"
	must.NoError(t, os.MkdirAll(dir, 0o700))
	must.NoError(t, exec.Command("mount", "-t", "tmpfs", "-o", fmt.Sprint("size=", size), "disk", dir).Run())
	s := start(t, Config{Dir: openDir(t, dir)})
	crashed := filepath.Join(dir, snapshotsName, "2-9-1"+unfinishedSuffix)
	must.NoError(t, os.MkdirAll(crashed, 0o700))
	s = s.restart()
	must.DirNotExists(t, crashed)

	for _, end := range []func(raft.SnapshotSink) error{raft.SnapshotSink.Cancel, raft.SnapshotSink.Close} {
		sink, err := s.storage.snapshots.Create(1, 9, 2, raft.Configuration{}, 1, s.transport)
		must.NoError(t, err)
		_, err = io.Copy(sink, rand.Reader)
		must.ErrorIs(t, err, syscall.ENOSPC)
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

func TestNoSnapshotIsWrittenAheadOfItsTerm(t *testing.T) {
	snapshots, err := openSnapshots(t.TempDir(), hclog.NewNullLogger())
	must.NoError(t, err)
	logs, file := newFailingLog(t, func(err error) { t.Error(err) })
	snapshots.logs = logs
	file.errno.Store(uintptr(syscall.ENOSPC))
	logs.setTerm(7)
	_, err = snapshots.Create(raft.SnapshotVersionMax, 9, 7, raft.Configuration{}, 1, nil)
	must.ErrorContains(t, err, syscall.ENOSPC.Error())
}

// unsyncedSink fails after the snapshot has got its final name.
type unsyncedSink struct{ raft.SnapshotSink }

func (s unsyncedSink) Close() error { return errors.Join(s.SnapshotSink.Close(), syscall.EIO) }

func TestASnapshotThatFailsOnceItIsInPlaceHaltsTheServer(t *testing.T) {
	s := start(t, Config{})
	sink, err := s.storage.snapshots.FileSnapshotStore.Create(raft.SnapshotVersionMax, 9, 2, raft.Configuration{}, 1, s.transport)
	must.NoError(t, err)
	must.Error(t, s.storage.snapshots.finish(unsyncedSink{sink}, position{9, 2}))
	must.ErrorIs(t, context.Cause(s.halted), syscall.EIO)
}

func TestScrubbingLeavesNothingOfEarlierEntries(t *testing.T) {
	s, _ := form(start(t, Config{}))
	s.write("hunter2")
	must.NoError(t, s.Scrub(t.Context(), s.write("later")))
	log, err := os.ReadFile(filepath.Join(s.dir(), logName))
	must.NoError(t, err)
	must.False(t, bytes.Contains(log, []byte("hunter2")))
}

// fillDisk makes a server's writes fail for lack of space.
func fillDisk(s *testServer) {
	logs := s.storage.logs
	logs.mu.Lock()
	defer logs.mu.Unlock()
	logs.broken = syscall.ENOSPC
}

func TestAWriteIsRefusedWhileMostFollowersCannotStoreIt(t *testing.T) {
	leader, followers := startThree(t, Config{Multiplier: 4})
	fillDisk(followers[0])
	leader.write("two can store it")
	must.NoError(t, leader.CheckWritable(leader.Term()))

	fillDisk(followers[1])
	leader.Propose(t.Context(), []byte("it waits"))
	eventually(t, func() bool { return leader.CheckWritable(leader.Term()) != nil })
	must.ErrorContains(t, leader.CheckWritable(leader.Term()), followers[1].member().Address)
}

func TestAServerWithAFullDiskAsksForNoVote(t *testing.T) {
	logs, file := newFailingLog(t, func(err error) { t.Error(err) })
	logs.dir = filepath.Join(logs.dir, "no room")
	file.errno.Store(uintptr(syscall.ENOSPC))
	must.Error(t, logs.StoreLog(&raft.Log{Index: 1}))
	answer := &raft.RequestPreVoteResponse{Granted: true}
	must.NoError(t, (&transport{logs: logs}).RequestPreVote("other", "", &raft.RequestPreVoteRequest{}, answer))
	must.False(t, answer.Granted)
}

func TestASnapshotBeingWrittenIsNoCauseForAWarning(t *testing.T) {
	var logged bytes.Buffer
	snapshots, err := openSnapshots(t.TempDir(), hclog.New(&hclog.LoggerOptions{Output: &logged, Level: hclog.Warn}))
	must.NoError(t, err)
	sink, err := snapshots.FileSnapshotStore.Create(raft.SnapshotVersionMax, 1, 1, raft.Configuration{}, 1, nil)
	must.NoError(t, err)
	_, err = snapshots.List()
	must.NoError(t, err)
	must.NoError(t, sink.Cancel())
	must.Eq(t, "", logged.String())

	must.NoError(t, os.Mkdir(filepath.Join(snapshots.dir, "1-1-1"), 0o700))
	_, err = snapshots.List()
	must.NoError(t, err)
	must.StrContains(t, logged.String(), "failed to read metadata")
}
