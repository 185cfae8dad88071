//go:build linux

package client_test

import (
	"os"
	"runtime"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/testenv"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// It is isolated so that the process is its own.
func TestEndedAllocationsLeaveNothingOpen(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	n := newNode(t)
	n.config.GCMaxAllocs = 1
	n.start()
	churn := func(count int) {
		var allocs []*structs.Allocation
		for range count {
			task := identified(shell("main", "echo hello; "+idle), &structs.WorkloadIdentity{File: true})
			task.Templates = []*structs.Template{{DestPath: "local/a", EmbeddedTmpl: "a"}, {DestPath: "local/b", EmbeddedTmpl: `{{ file "local/a" }}`}}
			task.Services = []*structs.Service{{
				Name: "s", Checks: []*structs.ServiceCheck{{Type: "script", Command: "true", Interval: time.Second, Timeout: patience}},
			}}
			allocs = append(allocs, n.run(service, task))
		}
		for _, alloc := range allocs {
			n.running(alloc)
			n.get("fs/logs/" + alloc.ID + "?task=main&type=stdout")
			n.stopAlloc(alloc)
			n.forget(alloc)
		}
	}
	descriptors := func() int {
		open, err := os.ReadDir("/proc/self/fd")
		must.NoError(t, err)
		return len(open)
	}
	churn(1)
	goroutines, files := runtime.NumGoroutine(), descriptors()

	// The slack is for calls that are under way. One leak for each allocation exceeds it.
	const count, slack = 10, 3
	churn(count)
	eventually(t, "the goroutines end", func() bool { return runtime.NumGoroutine() <= goroutines+slack })
	eventually(t, "the files are closed", func() bool { return descriptors() <= files+slack })
	eventually(t, "one directory is left", func() bool {
		dirs, err := os.ReadDir(n.config.AllocDir)
		return err == nil && len(dirs) == 1
	})
}
