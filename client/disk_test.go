//go:build linux

package client_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/testenv"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const (
	smallDisk      = "/run/small"
	smallDiskBytes = 4 << 20
)

// startOnSmallDisk needs an isolated test.
func startOnSmallDisk(t *testing.T) (n *node, stop func()) {
	must.NoError(t, os.Mkdir(smallDisk, 0o755))
	must.NoError(t, syscall.Mount("tmpfs", smallDisk, "tmpfs", 0, "size=4m"))
	n = newNode(t)
	n.config.StateDir, n.config.AllocDir = smallDisk+"/state", smallDisk+"/alloc"
	// The supervisor is right to complain here.
	t.Cleanup(func() { os.Remove(filepath.Join(n.config.StateDir, "supervisor", "log")) })
	_, stop = n.start()
	return n, stop
}

func (n *node) awaitRemoval(alloc *structs.Allocation) {
	n.t.Helper()
	eventually(n.t, "its directory is removed", func() bool {
		_, err := os.Stat(n.path(alloc, ""))
		return errors.Is(err, fs.ErrNotExist)
	})
}

func TestNodeRecoversFromATaskThatFillsItsDisk(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	n, _ := startOnSmallDisk(t)
	hog := n.run(batch, shell("main", awaitSignal+`cat /dev/zero > local/junk 2>/dev/null; exit 3`))
	n.running(hog)
	n.proceed(hog)
	must.Eq(t, "Exit Code: 3", message(n.released(hog).TaskStates["main"], "Terminated"))
	n.awaitRemoval(hog)

	must.Eq(t, structs.AllocClientComplete, n.released(n.run(batch, shell("main", "true"))).ClientStatus)
	eventually(t, "no run is remembered", func() bool {
		runs, err := os.ReadDir(filepath.Join(n.config.StateDir, "supervisor", "runs"))
		return err == nil && len(runs) == 0
	})
}

func TestNodeWithAFullDiskCanBeDrained(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	n, _ := startOnSmallDisk(t)
	sticky, plain := newAlloc(service, shell("main", idle)), n.run(service, shell("main", idle))
	sticky.Group().EphemeralDisk.Sticky = true
	n.claim(sticky, structs.DataAwaited)
	n.assign(sticky)
	n.running(sticky)
	n.running(plain)
	must.ErrorIs(t, os.WriteFile(filepath.Join(smallDisk, "junk"), make([]byte, smallDiskBytes), 0o600), syscall.ENOSPC)

	late := n.run(service, shell("main", idle))
	n.await(late, "it says why it waits", func(r structs.AllocReport) bool {
		return strings.Contains(message(r.TaskStates["main"], "Task Setup"), "no space left on device")
	})
	for _, alloc := range []*structs.Allocation{late, sticky, plain} {
		must.Eq(t, structs.AllocClientComplete, n.stopAlloc(alloc).ClientStatus)
	}
	n.awaitRemoval(plain)
	must.DirExists(t, n.path(sticky, "alloc/data"))

	must.NoError(t, os.Remove(filepath.Join(smallDisk, "junk")))
	n.awaitSavedRelease(sticky)
}

func (n *node) awaitSavedRelease(alloc *structs.Allocation) {
	n.t.Helper()
	eventually(n.t, "the release is saved", func() bool {
		record, _ := os.ReadFile(filepath.Join(n.config.StateDir, "allocations", alloc.ID+".json"))
		return strings.Contains(string(record), "ReleasedAt")
	})
}

func TestUnsavedReleaseIsNotUndoneByTheNextAgent(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	n, stop := startOnSmallDisk(t)
	task := shell("main", notePID+awaitSignal+`cat /dev/zero > local/junk 2>/dev/null; exit 0`)
	task.RestartPolicy = restarts(3)
	alloc := newAlloc(batch, task)
	n.claim(alloc, structs.DataAwaited) // so that its directory stays
	n.assign(alloc)
	n.running(alloc)
	n.proceed(alloc)
	n.released(alloc)
	stop()

	must.NoError(t, os.Remove(n.path(alloc, "main/local/junk")))
	n.start()
	n.awaitSavedRelease(alloc)
	must.Len(t, 1, n.words(alloc, "alloc/pids", 1))
}
