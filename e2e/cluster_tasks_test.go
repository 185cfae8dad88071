package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"
)

// tasks asks the kernel, not the servers, which allocations have processes under this agent.
func (a *agent) tasks() (allocIDs []string) {
	environments, _ := filepath.Glob("/proc/[0-9]*/environ") // the pattern is valid
	for _, path := range environments {
		environment, _ := os.ReadFile(path) // processes come and go
		if _, rest, found := strings.Cut("\x00"+string(environment), "\x00NOMAD_ALLOC_DIR="+a.path("data", "alloc")+"/"); found {
			allocID, _, _ := strings.Cut(rest, "/")
			allocIDs = append(allocIDs, allocID)
		}
	}
	slices.Sort(allocIDs)
	return slices.Compact(allocIDs)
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
