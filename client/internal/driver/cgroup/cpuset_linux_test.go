package cgroup

import (
	"fmt"
	"os"
	"os/exec"
	"testing"

	"github.com/shoenig/test/must"
	"golang.org/x/sys/unix"

	"github.com/berth-scheduler/berth/client/internal/driver"
	"github.com/berth-scheduler/berth/internal/testenv"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// sleeperIn starts a process in a new group, and returns a function that tells the cores that the kernel lets it use.
func sleeperIn(t *testing.T, g Group, cores structs.CoreSet) func() structs.CoreSet {
	must.NoError(t, Host().Make(g, driver.Resources{CPU: 100, MemoryMB: 64, Cores: cores}))
	sleeper := exec.Command("sleep", "600")
	must.NoError(t, sleeper.Start())
	t.Cleanup(func() {
		must.NoError(t, sleeper.Process.Kill())
		must.Error(t, sleeper.Wait())
		Host().Remove(g)
		must.NoError(t, Host().Pin(g, structs.CoreSet{0}))
		must.False(t, Host().has(Host().cpusetDir(g)))
	})
	must.NoError(t, Host().Add(g, sleeper.Process.Pid))
	return func() (allowed structs.CoreSet) {
		var mask unix.CPUSet
		must.NoError(t, unix.SchedGetaffinity(sleeper.Process.Pid, &mask))
		for core := 0; len(allowed) < mask.Count(); core++ {
			if mask.IsSet(core) {
				allowed = append(allowed, uint16(core))
			}
		}
		return allowed
	}
}

func TestGroupsArePinnedAtTheStartOrAsTheyRun(t *testing.T) {
	testenv.Root(t)
	tree, parent := Host(), fmt.Sprint("berth-test-", os.Getpid())
	t.Cleanup(func() { tree.Remove(OfRun(parent, "")) })
	foreseen, _ := tree.WouldPin(parent)
	must.False(t, tree.has(tree.cpusetDir(OfRun(parent, ""))))
	all, err := tree.Pinnable(parent)
	if err != nil || len(all) < 2 {
		testenv.Missing(t, fmt.Sprintf("two cores in a cpuset (%v)", err))
	}
	must.Eq(t, all, foreseen)
	shared := sleeperIn(t, OfRun(parent, "shared"), nil)
	for _, cores := range []structs.CoreSet{all, all[1:], all[:1], all} {
		must.NoError(t, tree.Pin(OfRun(parent, "shared"), cores))
		must.Eq(t, cores, shared())
	}
	must.Eq(t, all[1:2], sleeperIn(t, OfRun(parent, "own"), all[1:2])())
}
