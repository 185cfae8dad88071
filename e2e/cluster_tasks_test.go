package e2e

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/hashicorp/nomad/api"
)

// taskProcesses asks the kernel, not the servers, for the allocation of each process under this agent.
func (a *agent) taskProcesses() map[int]string {
	processes := map[int]string{}
	environments, _ := filepath.Glob("/proc/[0-9]*/environ") // the pattern is valid
	for _, path := range environments {
		environment, _ := os.ReadFile(path) // processes come and go
		if _, rest, found := strings.Cut("\x00"+string(environment), "\x00NOMAD_ALLOC_DIR="+a.path("data", "alloc")+"/"); found {
			pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(path))) // it matched the pattern
			processes[pid], _, _ = strings.Cut(rest, "/")
		}
	}
	return processes
}

// tasks returns the allocations that have processes under this agent.
func (a *agent) tasks() []string {
	return slices.Compact(slices.Sorted(maps.Values(a.taskProcesses())))
}

// killTasks ends what a failed test would leave running.
func (a *agent) killTasks() {
	for pid := range a.taskProcesses() {
		_ = syscall.Kill(pid, syscall.SIGKILL) // it may have ended by itself
	}
}

// awaitTasks waits until exactly these allocations have processes in the cluster.
func (c *cluster) awaitTasks(allocs ...*api.Allocation) {
	c.t.Helper()
	var want []string
	for _, alloc := range allocs {
		want = append(want, alloc.ID)
	}
	slices.Sort(want)
	eventuallyShows(c.t, fmt.Sprint(want), func() string {
		var found []string
		for _, client := range c.clients {
			found = append(found, client.tasks()...)
		}
		slices.Sort(found)
		return fmt.Sprint(found)
	})
}

func (a *agent) awaitNoTasks() {
	a.t.Helper()
	eventually(a.t, func() error {
		if left := a.tasks(); len(left) > 0 {
			return fmt.Errorf("these allocations still have processes: %v", left)
		}
		return nil
	})
}
