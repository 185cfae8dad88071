//go:build linux

package client_test

import (
	"os"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/testenv"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const (
	batch   = structs.JobTypeBatch
	service = structs.JobTypeService
)

func TestBatchTaskCompletes(t *testing.T) {
	t.Setenv("BERTH_TOKEN", "secret")
	n := newNode(t)
	n.start()
	task := shell("main", `echo ${meta.rack} $GREETING $NOMAD_TASK_NAME token=$BERTH_TOKEN; touch $NOMAD_SECRETS_DIR/key; pwd -P >&2`)
	task.Env = map[string]string{"GREETING": "on-${attr.kernel.name}"}
	alloc := n.run(batch, task)

	report := n.released(alloc)
	must.Eq(t, structs.AllocClientComplete, report.ClientStatus)
	must.Eq(t, "Received, Task Setup, Started, Terminated", eventTypes(report.TaskStates["main"]))
	must.Eq(t, []string{"r1", "on-linux", "main", "token="}, n.words(alloc, "alloc/logs/main.stdout.0", 0))
	must.StrHasSuffix(t, alloc.ID+"/main", n.words(alloc, "alloc/logs/main.stderr.0", 1)[0])
	for _, dir := range []string{"alloc/data", "alloc/tmp", "main/local", "main/tmp"} {
		must.DirExists(t, n.path(alloc, dir))
	}
	must.DirNotExists(t, n.path(alloc, "main/secrets"))
}

func TestServiceRestartsUntilItsPolicyIsSpent(t *testing.T) {
	n := startNode(t)
	task := shell("main", notePID)
	task.RestartPolicy = restarts(2)
	alloc := n.run(service, task, shell("sibling", idle))

	report := n.released(alloc)
	must.Eq(t, structs.AllocClientFailed, report.ClientStatus)
	must.Len(t, 3, n.words(alloc, "alloc/pids", 0))
	must.Eq(t, 2, report.TaskStates["main"].Restarts)
	must.Eq(t, `Exceeded allowed attempts 2 in interval 1h0m0s and mode is "fail"`, message(report.TaskStates["main"], "Not Restarting"))
	must.Eq(t, `Task's sibling "main" failed`, message(report.TaskStates["sibling"], "Sibling Task Failed"))
	must.False(t, report.TaskStates["sibling"].Failed)
}

func TestTasksThatCannotStart(t *testing.T) {
	n := startNode(t)
	for cause, spoil := range map[string]func(*structs.Task){
		`binary "/nope" could not be found`: func(task *structs.Task) { task.Config["command"] = "/nope" },
		`setting "image"`:                   func(task *structs.Task) { task.Config["image"] = "redis" },
		`not an absolute path`:              func(task *structs.Task) { task.Config["work_dir"] = "local" },
		`user "no-such-user" does not`:      func(task *structs.Task) { task.User = "no-such-user" },
		`"SIGNOPE" is not a signal`:         func(task *structs.Task) { task.KillSignal = "SIGNOPE" },
		`no driver "qemu"`:                  func(task *structs.Task) { task.Driver = "qemu" },
		`invalid argument`:                  func(task *structs.Task) { task.Config["args"] = []any{"\x00"} },
	} {
		task := shell("main", idle)
		task.RestartPolicy = restarts(2)
		spoil(task)
		report := n.released(n.run(service, task))
		must.Eq(t, structs.AllocClientFailed, report.ClientStatus)
		must.Eq(t, "Received, Task Setup, Driver Failure, Not Restarting", eventTypes(report.TaskStates["main"]))
		must.StrContains(t, message(report.TaskStates["main"], "Driver Failure"), cause)
	}
}

func TestStopLeavesNoDescendant(t *testing.T) {
	n := startNode(t)
	daemon := `(env -i ` + testenv.Program(t, "setsid") + ` /bin/sh -c '` + notePID + idle + `' >/dev/null 2>&1 &); `
	task := shell("main", `trap '' INT; `+daemon+`sleep 600 & echo $! >> ../alloc/pids; `+notePID+idle)
	task.KillTimeout = new(50 * time.Millisecond)
	alloc, bystander := n.run(service, task), n.run(service, shell("main", notePID+idle))
	pids := n.words(alloc, "alloc/pids", 3)
	n.running(alloc)

	report := n.stopAlloc(alloc)
	must.Eq(t, structs.AllocClientComplete, report.ClientStatus)
	must.Eq(t, "Received, Task Setup, Started, Killing, Terminated, Killed", eventTypes(report.TaskStates["main"]))
	must.Eq(t, "Exit Code: 137, Signal: 9", message(report.TaskStates["main"], "Terminated"))
	for _, pid := range pids {
		must.False(t, alive(pid))
	}
	must.True(t, alive(n.words(bystander, "alloc/pids", 1)[0]))
}

func TestUpdateInPlace(t *testing.T) {
	n := startNode(t)
	const script = `trap 'exit 7' USR1; ` + notePID + awaitSignal
	alloc := n.run(service, shell("main", script))
	n.words(alloc, "alloc/pids", 1)

	task := shell("main", script)
	task.KillSignal = "SIGUSR1"
	newer := *alloc
	newer.Job, newer.JobModifyIndex = newAlloc(service, task).Job, 2
	newer.Job.ID, newer.Job.JobModifyIndex = alloc.JobID, 2
	n.assign(&newer)
	n.running(alloc)

	// The stop comes with the older version, which must not win.
	must.Eq(t, "Exit Code: 7", message(n.stopAlloc(alloc).TaskStates["main"], "Terminated"))
	must.Len(t, 1, n.words(alloc, "alloc/pids", 0))
}

func TestLifecycleOrder(t *testing.T) {
	n := startNode(t)
	note := func(word string) string { return "echo " + word + " >> ../alloc/order; " }
	alloc := n.run(batch,
		hooked(shell("last", note("poststop")), "poststop", false),
		hooked(shell("after", "touch ../alloc/proceed"), "poststart", false),
		shell("main", awaitSignal+note("main")),
		hooked(shell("init", "until [ -e ../alloc/armed ]; do sleep 0.02; done; "+note("prestart")), "prestart", false),
		hooked(shell("side", "trap '"+note("sidecar")+"exit' INT; touch ../alloc/armed; while :; do sleep 0.02; done"), "prestart", true),
	)
	report := n.released(alloc)
	must.Eq(t, structs.AllocClientComplete, report.ClientStatus)
	must.Eq(t, []string{"prestart", "main", "sidecar", "poststop"}, n.words(alloc, "alloc/order", 0))
	states := report.TaskStates
	must.True(t, states["init"].FinishedAt.Before(states["main"].StartedAt))
	must.True(t, states["main"].StartedAt.Before(states["after"].StartedAt))
	must.StrHasSuffix(t, "Main Tasks Dead, Killing, Terminated, Killed", eventTypes(states["side"]))
}

func TestFailedPrestartKeepsMainFromStarting(t *testing.T) {
	n := startNode(t)
	report := n.released(n.run(service, hooked(shell("init", "exit 1"), "prestart", false), shell("main", idle)))
	must.Eq(t, structs.AllocClientFailed, report.ClientStatus)
	must.Eq(t, "Received, Task Setup, Sibling Task Failed", eventTypes(report.TaskStates["main"]))
}

func TestLeaderTakesTheOthersWithIt(t *testing.T) {
	n := startNode(t)
	leader := shell("leader", awaitSignal)
	leader.Leader = true
	report := n.released(n.run(batch, leader, shell("follower", "touch ../alloc/proceed; "+idle)))
	must.Eq(t, structs.AllocClientComplete, report.ClientStatus)
	must.Eq(t, "Leader Task in Group dead", message(report.TaskStates["follower"], "Leader Task Dead"))
}

func TestShutdownDelay(t *testing.T) {
	n := startNode(t)
	task := shell("main", notePID+idle)
	task.ShutdownDelay = time.Hour
	alloc := newAlloc(service, task, hooked(shell("last", "true"), "poststop", false))
	alloc.Group().ShutdownDelay = 20 * time.Millisecond
	n.assign(alloc)
	n.running(alloc)

	alloc.DesiredStatus = structs.AllocDesiredStop
	n.assign(alloc)
	n.await(alloc, "the task's delay begins", func(r structs.AllocReport) bool {
		return message(r.TaskStates["main"], "Waiting for shutdown delay") == "Waiting for shutdown_delay of 1h0m0s before killing the task."
	})
	must.True(t, alive(n.words(alloc, "alloc/pids", 1)[0]))

	alloc.SkipShutdownDelay = true
	report := n.stopAlloc(alloc)
	must.Eq(t, "Exit Code: 130, Signal: 2", message(report.TaskStates["main"], "Terminated"))
	must.Eq(t, "Exit Code: 0", message(report.TaskStates["last"], "Terminated"))
}

func TestUserAndWorkDir(t *testing.T) {
	testenv.Root(t)
	n := startNode(t)
	task := shell("main", `touch $NOMAD_TASK_DIR/file && echo $(id -un) $USER $(pwd) > /dev/stdout`)
	task.User, task.Config["work_dir"] = "nobody", "/"
	alloc := n.run(batch, task)
	n.released(alloc)
	must.Eq(t, []string{"nobody", "nobody", "/"}, n.words(alloc, "alloc/logs/main.stdout.0", 0))
}

func TestStopTasksOnExit(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	_, stop := n.start()
	task := shell("main", notePID+idle)
	task.ShutdownDelay = time.Hour
	alloc := n.run(service, task, hooked(shell("last", idle), "poststop", false))
	pid := n.words(alloc, "alloc/pids", 1)[0]
	stop()
	must.False(t, alive(pid))
	must.DirNotExists(t, n.path(alloc, "main/secrets"))
}

func TestOldDirectoriesAreRemoved(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	n.config.GCMaxAllocs = 1
	n.start()
	live := n.run(service, shell("main", idle))
	n.running(live)
	old := n.run(batch, shell("main", "mkdir -p a/b; chmod 500 a"))
	n.released(old)
	n.forget(old)
	recent := n.run(batch, shell("main", "true"))
	n.released(recent)
	eventually(t, "the old allocation is gone", func() bool {
		_, body := n.get("allocation/" + old.ID + "/checks")
		return body != "{}\n"
	})
	must.DirExists(t, n.path(live, ""))
	must.DirExists(t, n.path(recent, ""))

	n.assign(old)
	n.released(old)
	_, err := os.Stat(n.path(old, ""))
	must.ErrorIs(t, err, os.ErrNotExist)
}
