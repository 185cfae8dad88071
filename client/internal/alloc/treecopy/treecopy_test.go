//go:build linux

package treecopy

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"
)

var trees = []string{"alloc/data", "t/local"}

const bigFile = 5*chunkSize + 17

// sample returns a directory with one of everything.
func sample(t *testing.T) string {
	dir := t.TempDir()
	at := func(name string) string { return filepath.Join(dir, name) }
	write := func(name string, content []byte, mode fs.FileMode) {
		must.NoError(t, os.MkdirAll(filepath.Dir(at(name)), 0o755))
		must.NoError(t, os.WriteFile(at(name), content, 0o600))
		if os.Geteuid() == 0 {
			must.NoError(t, os.Chown(at(name), 1234, 5678))
			mode |= fs.ModeSetgid
		}
		must.NoError(t, os.Chmod(at(name), mode))
	}
	big := make([]byte, bigFile)
	_, _ = rand.Read(big)
	write("alloc/data/big", big, 0o640)
	write("alloc/data/deep/er/empty", nil, 0o400)
	write("alloc/data/odd \xff\n name", []byte("x"), 0o755)
	write("t/local/sparse", []byte("head"), 0o644)
	write("t/secrets/key", []byte("secret"), 0o600)
	must.NoError(t, os.Truncate(at("t/local/sparse"), 8<<20))
	must.NoError(t, os.Link(at("alloc/data/big"), at("t/local/same")))
	must.NoError(t, os.Symlink("../secrets/key", at("t/local/key")))
	must.NoError(t, os.Symlink("/nowhere", at("t/local/dangling")))
	must.NoError(t, syscall.Mkfifo(at("t/local/pipe"), 0o620))
	must.NoError(t, os.Chmod(at("alloc/data/deep"), 0o750|fs.ModeSticky))
	must.NoError(t, os.Chtimes(at("alloc/data/deep"), time.Time{}, time.Unix(1e9, 123)))
	return dir
}

// describe returns all that a copy must keep, by path.
func describe(t *testing.T, dir string) map[string]string {
	all := map[string]string{}
	for _, tree := range trees {
		must.NoError(t, filepath.Walk(filepath.Join(dir, tree), func(name string, info fs.FileInfo, err error) error {
			must.NoError(t, err)
			stat := info.Sys().(*syscall.Stat_t)
			target, _ := os.Readlink(name)
			var content []byte
			if info.Mode().IsRegular() {
				content, err = os.ReadFile(name)
			}
			all[name[len(dir):]] = fmt.Sprint(info.Mode(), stat.Uid, stat.Gid, stat.Nlink, info.ModTime(), target, sha256.Sum256(content))
			return err
		}))
	}
	return all
}

// attempt passes a stream through tamper to a new receiver, as after a restart.
func attempt(t *testing.T, from, to string, tamper func([]byte) []byte) (r *Receiver, sent int, err error) {
	r, err = NewReceiver(to, trees)
	must.NoError(t, err)
	var stream bytes.Buffer
	must.NoError(t, Send(&stream, from, trees, ParsePosition(r.Position().String())))
	return r, stream.Len(), r.Receive(bytes.NewReader(tamper(stream.Bytes())), func() {})
}

func intact(stream []byte) []byte { return stream }

func firstHalf(stream []byte) []byte { return stream[:len(stream)/2] }

func TestCopyIsTheSame(t *testing.T) {
	from := sample(t)
	want := describe(t, from)
	must.NoError(t, syscall.Mknod(filepath.Join(from, "t/local/socket"), syscall.S_IFSOCK, 0))
	want["/t/local"] = describe(t, from)["/t/local"]

	r, sent, err := attempt(t, from, t.TempDir(), intact)
	must.NoError(t, err)
	must.True(t, r.Complete())
	must.Eq(t, want, describe(t, r.Files()))
	must.Eq(t, Progress{Bytes: bigFile + 1 + 8<<20, TotalBytes: bigFile + 1 + 8<<20, Skipped: 1}, r.Progress())
	must.Less(t, 2*bigFile, sent, must.Sprint("holes, or a second name's content, were sent"))
	must.DirNotExists(t, filepath.Join(r.Files(), "t/secrets"))
}

func TestCopyGoesOnWhereItStopped(t *testing.T) {
	from, to := sample(t), t.TempDir()
	_, whole, err := attempt(t, from, to, firstHalf)
	must.ErrorIs(t, err, ErrInterrupted)
	_, rest, err := attempt(t, from, to, func(stream []byte) []byte {
		stream[len(stream)/2] ^= 1
		return stream
	})
	must.ErrorIs(t, err, ErrDamaged)
	must.Less(t, whole-chunkSize, rest)

	// A crash leaves files that the checkpoint does not cover.
	checkpointFile := filepath.Join(to, checkpointName+".json")
	earlier, err := os.ReadFile(checkpointFile)
	must.NoError(t, err)
	r, _, err := attempt(t, from, to, func(stream []byte) []byte { return stream[:len(stream)-1] })
	must.ErrorIs(t, err, ErrInterrupted)
	must.False(t, r.Complete())
	must.NoError(t, os.WriteFile(checkpointFile, earlier, 0o600))

	r, _, err = attempt(t, from, to, intact)
	must.NoError(t, err)
	must.Eq(t, describe(t, from), describe(t, r.Files()))
}

func TestCopyOfOtherFilesStartsOver(t *testing.T) {
	from, to := sample(t), t.TempDir()
	_, _, err := attempt(t, from, to, firstHalf)
	must.ErrorIs(t, err, ErrInterrupted)
	must.NoError(t, os.Rename(filepath.Join(from, "alloc/data/big"), filepath.Join(from, "alloc/data/moved")))
	r, _, err := attempt(t, from, to, intact)
	must.NoError(t, err)
	must.Eq(t, describe(t, from), describe(t, r.Files()))
}

func TestTreeThatIsALinkIsLeftOut(t *testing.T) {
	from := sample(t)
	must.NoError(t, os.RemoveAll(filepath.Join(from, "t/local")))
	must.NoError(t, os.Symlink("secrets", filepath.Join(from, "t/local")))
	r, _, err := attempt(t, from, t.TempDir(), intact)
	must.NoError(t, err)
	must.DirNotExists(t, filepath.Join(r.Files(), "t"))
}

func TestSendersFailureIsFinal(t *testing.T) {
	var stream bytes.Buffer
	must.Error(t, Send(&stream, filepath.Join(t.TempDir(), "missing"), trees, Position{}))
	r, err := NewReceiver(t.TempDir(), trees)
	must.NoError(t, err)
	must.ErrorContains(t, r.Receive(&stream, func() {}), "the sender cannot read the files")
}

func TestReceiverKeepsToItsTrees(t *testing.T) {
	outside := t.TempDir()
	named := func(kind entryKind, path, target string) entry {
		return entry{Kind: kind, Path: []byte(path), Target: []byte(target), Mode: 0o777}
	}
	out := named(symlink, "alloc/data/out", outside)
	for name, entries := range map[string][]entry{
		"a path that climbs":       {named(file, "alloc/data/../../../x", "")},
		"an absolute path":         {named(file, outside+"/x", "")},
		"another directory":        {named(enterDir, "t/secrets", "")},
		"a tree that is a link":    {named(symlink, "t/local", outside)},
		"a file behind a link":     {out, named(file, "alloc/data/out/x", "")},
		"a pipe behind a link":     {out, named(pipe, "alloc/data/out/x", "")},
		"a mode behind a link":     {out, named(leaveDir, "alloc/data/out", "")},
		"a link to the checkpoint": {named(hardLink, "alloc/data/x", "../checkpoint.json")},
	} {
		var stream bytes.Buffer
		entries = append([]entry{named(enterDir, "alloc/data", "")}, entries...)
		must.NoError(t, writeJSON(&stream, recordSummary, &summary{From: Position{Listing: "x"}, Entries: int64(len(entries))}))
		for i, e := range entries {
			e.Index = int64(i)
			must.NoError(t, writeJSON(&stream, recordEntry, &e))
		}
		must.NoError(t, writeRecord(&stream, recordEnd))
		r, err := NewReceiver(t.TempDir(), trees)
		must.NoError(t, err)
		must.Error(t, r.Receive(&stream, func() {}), must.Sprint(name))
	}
	left, err := os.ReadDir(outside)
	must.NoError(t, err)
	must.SliceEmpty(t, left)
}

func TestOverlongRecordIsRefused(t *testing.T) {
	records := recordReader{from: bytes.NewReader(binary.BigEndian.AppendUint32([]byte{byte(recordEntry)}, 1<<31))}
	_, _, err := records.next()
	must.ErrorIs(t, err, ErrDamaged)
}

func BenchmarkCopy(b *testing.B) {
	const size = 256 << 20
	from := b.TempDir()
	must.NoError(b, os.MkdirAll(filepath.Join(from, trees[0]), 0o755))
	must.NoError(b, os.WriteFile(filepath.Join(from, trees[0], "file"), make([]byte, size), 0o600))
	b.SetBytes(size)
	for b.Loop() {
		r, err := NewReceiver(b.TempDir(), trees)
		must.NoError(b, err)
		in, out := io.Pipe()
		go func() { out.CloseWithError(Send(out, from, trees, Position{})) }()
		must.NoError(b, r.Receive(in, func() {}))
	}
}
