//go:build linux

package client_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/testenv"
	"github.com/berth-scheduler/berth/internal/transport/rpc"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// stickyAfter returns an allocation that adds a word to its data, and fails. previous may be nil.
func stickyAfter(previous *structs.Allocation, word string) *structs.Allocation {
	alloc := newAlloc(service, shell("main", "echo "+word+" | tee -a local/own ../alloc/data/rows; exit 1"))
	alloc.Group().EphemeralDisk.Sticky = true
	if previous != nil {
		alloc.PreviousAllocation = previous.ID
	}
	return alloc
}

func (n *node) runToEnd(alloc *structs.Allocation) structs.AllocReport {
	n.t.Helper()
	n.assign(alloc)
	return n.released(alloc)
}

func TestWhatTheServersListOutlastsTheLimitAndARestart(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	n.config.GCMaxAllocs = 1
	_, stop := n.start()
	crashed, forgotten := stickyAfter(nil, "one"), newAlloc(batch, shell("main", "true"))
	n.runToEnd(crashed)
	n.runToEnd(forgotten)
	stop()

	n.forget(forgotten)
	n.start()
	n.awaitRemoval(forgotten)
	_, log := n.get("fs/logs/" + crashed.ID + "?task=main&type=stdout&plain=true")
	must.Eq(t, "one\n", log)
	must.Eq(t, structs.AllocClientFailed, n.runToEnd(crashed).ClientStatus) // it is reported, not run again

	// The node was never told of the allocation between the two.
	successor := stickyAfter(stickyAfter(crashed, "withheld"), "two")
	n.edit(func() { n.sources[successor.ID] = rpc.DiskSource{AllocID: crashed.ID} })
	must.Eq(t, &structs.DiskTransfer{Stage: structs.DiskTaken, FromAlloc: crashed.ID}, n.runToEnd(successor).Disk)
	must.Eq(t, []string{"one", "two"}, n.words(successor, "alloc/data/rows", 2))
}

func TestStartWithoutDataSaysWhy(t *testing.T) {
	n := startNode(t)
	alloc := stickyAfter(stickyAfter(nil, "elsewhere"), "one")
	n.edit(func() { n.sources[alloc.ID] = rpc.DiskSource{Wait: "node far is down"} })
	n.assign(alloc)
	waiting := n.await(alloc, "it waits", func(r structs.AllocReport) bool { return r.Disk.Copying() })
	must.StrContains(t, message(waiting.TaskStates["main"], "Task Setup"), "node far is down")
	must.FileNotExists(t, n.path(alloc, "alloc/data/rows"))

	n.edit(func() { n.sources[alloc.ID] = rpc.DiskSource{Absent: "its node was purged"} })
	report := n.released(alloc)
	must.Eq(t, structs.DiskAbsent, report.Disk.Stage)
	must.Eq(t, "Starting without the data of allocation "+alloc.PreviousAllocation[:8]+": its node was purged",
		message(report.TaskStates["main"], "Task Setup"))
}

func TestJobThatWasPurgedLeavesNoDataToItsNamesake(t *testing.T) {
	n := startNode(t)
	purged := stickyAfter(nil, "old")
	n.runToEnd(purged)
	fresh := stickyAfter(purged, "new")
	fresh.Job.CreateIndex = purged.Job.CreateIndex + 1
	must.Eq(t, "its job was purged", n.runToEnd(fresh).Disk.Reason)
	must.Eq(t, []string{"new"}, n.words(fresh, "alloc/data/rows", 1))
}

func TestMoveThatACrashCutShortIsCompletedByAStop(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	n.config.StopTasksOnExit = false
	_, stop := n.start()
	original := stickyAfter(nil, "one")
	n.runToEnd(original)
	stopped := stickyAfter(stickyAfter(nil, "elsewhere"), "never")
	n.edit(func() { n.sources[stopped.ID] = rpc.DiskSource{Wait: "not yet"} })
	n.assign(stopped)
	n.await(stopped, "it waits", func(r structs.AllocReport) bool { return r.Disk.Copying() })
	stop()

	recordFile := filepath.Join(n.config.StateDir, "allocations", stopped.ID+".json")
	record, err := os.ReadFile(recordFile)
	must.NoError(t, err)
	moving := strings.Replace(string(record), `"Ready":`, `"Inheriting":"`+n.path(original, "")+`","Ready":`, 1)
	must.NoError(t, os.WriteFile(recordFile, []byte(moving), 0o600))
	must.NoError(t, os.Rename(n.path(original, "alloc/data/rows"), n.path(stopped, "alloc/data/rows")))
	must.NoError(t, os.Remove(n.path(original, "alloc/data")))
	stopped.DesiredStatus = structs.AllocDesiredStop
	n.assign(stopped)
	n.start()
	must.Eq(t, structs.DiskTaken, n.released(stopped).Disk.Stage)

	successor := stickyAfter(stopped, "two")
	n.runToEnd(successor)
	must.Eq(t, []string{"one", "two"}, n.words(successor, "alloc/data/rows", 2))
	must.Eq(t, []string{"one", "two"}, n.words(successor, "main/local/own", 2))
}

func TestDataOutlivesALostRecord(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	_, stop := n.start()
	ended, assigned, forgotten := stickyAfter(nil, "one"), stickyAfter(nil, "again"), stickyAfter(nil, "unwanted")
	for _, alloc := range []*structs.Allocation{ended, assigned, forgotten} {
		alloc.TaskStates = n.runToEnd(alloc).TaskStates
	}
	stop()
	must.NoError(t, os.RemoveAll(filepath.Join(n.config.StateDir, "allocations")))
	n.claim(ended, structs.DataSpare)
	n.forget(forgotten)
	assigned.PreviousAllocation = forgotten.ID // which has passed its data on long ago
	n.assign(assigned)
	n.start()

	n.awaitRemoval(forgotten)
	must.Eq(t, []string{"again", "again"}, n.words(assigned, "alloc/data/rows", 2))
	successor := stickyAfter(ended, "two")
	n.edit(func() { n.sources[successor.ID] = rpc.DiskSource{AllocID: ended.ID} })
	must.Eq(t, structs.DiskTaken, n.runToEnd(successor).Disk.Stage)
	must.Eq(t, []string{"one", "two"}, n.words(successor, "main/local/own", 2))
}

func TestShortDiskLosesTheLeastValuableFirst(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	n, _ := startOnSmallDisk(t)
	ending := func(code string) *structs.Allocation {
		alloc := newAlloc(batch, shell("main", "head -c 500000 /dev/zero > local/file; exit "+code))
		n.runToEnd(alloc)
		return alloc
	}
	// The oldest is the most valuable.
	stoppedService := stickyAfter(nil, "kept")
	n.runToEnd(stoppedService)
	n.claim(stoppedService, structs.DataSpare)
	awaited := ending("0")
	spare := ending("0")
	failed := ending("1")
	succeeded := ending("0")
	forgotten := ending("1")
	n.claim(awaited, structs.DataAwaited)
	n.claim(spare, structs.DataSpare)
	n.forget(forgotten)

	junk, err := os.Create(filepath.Join(smallDisk, "junk"))
	must.NoError(t, err)
	defer junk.Close()
	fill := func() {
		_, err := junk.Write(make([]byte, smallDiskBytes))
		must.Error(t, err)
	}
	order := []*structs.Allocation{forgotten, succeeded, failed, spare, awaited}
	for i, next := range order[:len(order)-1] {
		fill()
		n.awaitRemoval(next)
		must.FileExists(t, n.path(order[i+1], "main/local/file"))
	}
	var reviews int
	n.edit(func() { reviews = n.reviews })
	fill()
	n.until("it has looked twice more", func() bool { return n.reviews >= reviews+2 })
	must.FileExists(t, n.path(awaited, "main/local/file"))
	must.FileExists(t, n.path(stoppedService, "alloc/data/rows"))
}
