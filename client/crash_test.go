//go:build linux

package client_test

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func TestTasksOutliveAKilledAgent(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	kill := n.spawn()
	lasting := n.run(service, shell("main", notePID+idle))
	ending := n.run(batch, shell("main", notePID+"echo before; "+awaitSignal+"echo after; exit 42"))
	n.running(lasting)
	n.running(ending)
	kill()

	n.proceed(ending)
	pid := n.words(ending, "alloc/pids", 1)[0]
	eventually(t, "the task exits", func() bool { return !alive(pid) })
	n.start()
	must.Eq(t, "Exit Code: 42", message(n.released(ending).TaskStates["main"], "Terminated"))
	must.Eq(t, []string{"before", "after"}, n.words(ending, "alloc/logs/main.stdout.0", 0))

	must.True(t, alive(n.words(lasting, "alloc/pids", 1)[0]))
	report := n.stopAlloc(lasting)
	must.Eq(t, "Received, Task Setup, Started, Killing, Terminated, Killed", eventTypes(report.TaskStates["main"]))
	must.Len(t, 1, n.words(lasting, "alloc/pids", 0))
}

// Agents die at random moments while allocations start, end and stop.
func TestNoTaskStartsTwiceHoweverTheAgentDies(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	var batches, services []*structs.Allocation
	for round := range 12 {
		batches = append(batches, n.run(batch, hooked(shell("init", notePID), "prestart", false), shell("main", notePID)))
		services = append(services, n.run(service, shell("main", notePID+idle)))
		if round >= 3 {
			services[round-3].DesiredStatus = structs.AllocDesiredStop
			n.assign(services[round-3])
		}
		n.edit(func() { n.registrations = nil })
		kill := n.spawn()
		n.until("the agent registers", func() bool { return len(n.registrations) > 0 })
		time.Sleep(rand.N(40 * time.Millisecond))
		kill()
	}
	n.start()
	for _, alloc := range batches {
		must.Eq(t, structs.AllocClientComplete, n.released(alloc).ClientStatus)
		must.Len(t, 2, n.words(alloc, "alloc/pids", 0))
	}
	for _, alloc := range services {
		must.Eq(t, structs.AllocClientComplete, n.stopAlloc(alloc).ClientStatus)
		pids := n.words(alloc, "alloc/pids", 0)
		must.LessEq(t, 1, len(pids))
		must.False(t, len(pids) == 1 && alive(pids[0]))
	}
	left, err := filepath.Glob(filepath.Join(n.config.StateDir, "supervisor", "runs", "*"))
	must.NoError(t, err)
	must.SliceEmpty(t, left)
}

func TestOrphansOfADeadSupervisorAreReplaced(t *testing.T) {
	n := startNode(t)
	task := shell("main", `sleep 600 & echo $! >> ../alloc/pids; `+notePID+idle)
	task.RestartPolicy = restarts(1)
	alloc := n.run(service, task)
	n.running(alloc)
	orphans := n.words(alloc, "alloc/pids", 2)
	n.killSupervisor()

	report := n.await(alloc, "it runs again", runningAgain)
	must.StrContains(t, message(report.TaskStates["main"], "Terminated"), "was lost")
	for _, pid := range orphans {
		must.False(t, alive(pid))
	}
}

func runningAgain(r structs.AllocReport) bool {
	return r.TaskStates["main"].Restarts == 1 && r.ClientStatus == structs.AllocClientRunning
}

func (n *node) killSupervisor() {
	pid := n.supervisor()
	must.Positive(n.t, pid)
	must.NoError(n.t, syscall.Kill(pid, syscall.SIGKILL))
	eventually(n.t, "the supervisor is dead", func() bool { return !alive(strconv.Itoa(pid)) })
}

// After a reboot, a saved process ID is someone else's, and the servers may have
// moved the work.
func TestReboot(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	kill := n.spawn()
	task := shell("main", notePID+idle)
	task.RestartPolicy = restarts(1)
	alloc := n.run(service, task)
	n.running(alloc)
	stranger := n.words(alloc, "alloc/pids", 1)[0]
	t.Cleanup(func() {
		pid, _ := strconv.Atoi(stranger)
		must.NoError(t, syscall.Kill(pid, syscall.SIGKILL))
	})
	kill()
	n.killSupervisor()
	n.changeBootID()

	n.edit(func() { n.leaderless = true })
	n.start()
	eventually(t, "the agent finds the task lost", func() bool {
		saved, _ := os.ReadFile(filepath.Join(n.config.StateDir, "allocations", alloc.ID+".json"))
		return strings.Contains(string(saved), "Restarting")
	})
	n.edit(func() { n.refusals = 0 })
	n.until("the restart is overdue", func() bool { return n.refusals >= 2 })
	must.Len(t, 1, n.words(alloc, "alloc/pids", 0))

	n.edit(func() { n.leaderless = false })
	n.await(alloc, "it runs again", runningAgain)
	must.True(t, alive(stranger))
}

func (n *node) changeBootID() {
	bootID, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	must.NoError(n.t, err)
	paths, err := filepath.Glob(filepath.Join(n.config.StateDir, "supervisor", "runs", "*.json"))
	must.NoError(n.t, err)
	records, err := filepath.Glob(filepath.Join(n.config.StateDir, "allocations", "*.json"))
	must.NoError(n.t, err)
	for _, path := range append(paths, records...) {
		saved, err := os.ReadFile(path)
		must.NoError(n.t, err)
		earlier := strings.ReplaceAll(string(saved), strings.TrimSpace(string(bootID)), "earlier")
		must.NoError(n.t, os.WriteFile(path, []byte(earlier), 0o600))
	}
}
