//go:build linux

package client_test

import (
	"errors"
	"net/http"
	"os"
	"os/user"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/testenv"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func identified(task *structs.Task, blocks ...*structs.WorkloadIdentity) *structs.Task {
	task.Identities = blocks
	return task
}

func TestTaskWaitsForItsToken(t *testing.T) {
	n := startNode(t)
	n.edit(func() { n.keyless = errors.New("no key") })
	n.running(n.run(service, identified(shell("main", idle), &structs.WorkloadIdentity{})))
	n.edit(func() { must.Zero(t, n.refusals) })

	alloc := n.run(service, identified(shell("main", `echo $NOMAD_TOKEN $(cat secrets/nomad_token) > ../alloc/seen; `+idle),
		&structs.WorkloadIdentity{Env: true, File: true}))
	n.until("it has asked twice", func() bool { return n.refusals >= 2 })
	n.await(alloc, "it says why it waits", func(r structs.AllocReport) bool {
		return message(r.TaskStates["main"], "Task Setup") == "Waiting for the workload identity: no key"
	})
	must.FileNotExists(t, n.path(alloc, "alloc/seen"))
	n.edit(func() { n.keyless = nil })
	must.Eq(t, []string{"eyJh.eyJdefault.1", "eyJh.eyJdefault.1"}, n.words(alloc, "alloc/seen", 2))
}

func TestRefusedTokenFailsTheTask(t *testing.T) {
	n := startNode(t)
	n.edit(func() { n.keyless = errkind.New(errkind.Forbidden, "it has ended") })
	report := n.released(n.run(service, identified(shell("main", idle), &structs.WorkloadIdentity{Env: true})))
	must.StrContains(t, message(report.TaskStates["main"], "Setup Failure"), "it has ended")
}

func TestTokenFileIsForTheTasksUserAlone(t *testing.T) {
	testenv.Root(t)
	n := startNode(t)
	task := identified(shell("main", `ln -s a.jwt local/soft; ln local/a.jwt local/hard; echo $(cat local/a.jwt) > ../alloc/seen; `+idle),
		&structs.WorkloadIdentity{Name: "a", File: true, Filepath: "local/a.jwt"})
	task.User = "nobody"
	alloc := n.run(service, task)
	n.words(alloc, "alloc/seen", 1)
	info, err := os.Stat(n.path(alloc, "main/local/a.jwt"))
	must.NoError(t, err)
	nobody, err := user.Lookup("nobody")
	must.NoError(t, err)
	must.Eq(t, 0o600, info.Mode())
	must.Eq(t, nobody.Uid, strconv.Itoa(int(info.Sys().(*syscall.Stat_t).Uid)))
	for _, name := range []string{"a.jwt", "soft", "hard"} {
		code, _ := n.get("fs/cat/" + alloc.ID + "?path=main/local/" + name)
		must.Eq(t, http.StatusForbidden, code)
	}
	n.stopAlloc(alloc)
	must.FileNotExists(t, n.path(alloc, "main/local/a.jwt"))
	must.FileNotExists(t, n.path(alloc, "main/secrets"))
	record, err := os.ReadFile(n.config.StateDir + "/allocations/" + alloc.ID + ".json")
	must.NoError(t, err)
	must.StrNotContains(t, string(record), "eyJh.")
}

func TestTokenStaysOutOfEvents(t *testing.T) {
	n := startNode(t)
	task := identified(shell("main", ""), &structs.WorkloadIdentity{Env: true})
	task.Config["command"] = "${NOMAD_TOKEN}"
	failure := message(n.released(n.run(batch, task)).TaskStates["main"], "Driver Failure")
	must.StrContains(t, failure, "<token>")
	must.StrNotContains(t, failure, "eyJ")
}

func TestChangeModes(t *testing.T) {
	n := startNode(t)
	brief := func(mode, signal string) *structs.WorkloadIdentity {
		return &structs.WorkloadIdentity{Name: "a", Env: true, File: true, TTL: 2 * time.Second, ChangeMode: mode, ChangeSignal: signal}
	}
	restarted := n.run(service, identified(shell("main", `echo $NOMAD_TOKEN_a >> ../alloc/seen; `+idle), brief("restart", "")))
	signalled := n.run(service, identified(shell("main",
		`note() { echo $(cat secrets/nomad_a.jwt) >> ../alloc/seen; }; trap note WINCH; note; `+notePID+awaitSignal), brief("signal", "SIGWINCH")))
	for _, alloc := range []*structs.Allocation{restarted, signalled} {
		seen := n.words(alloc, "alloc/seen", 3)
		must.NotEq(t, seen[0], seen[2])
	}
	must.Len(t, 1, n.words(signalled, "alloc/pids", 1))
}

func TestOutageAndAgentRestartLeaveTheTaskAlone(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	kill := n.spawn()
	alloc := n.run(service, identified(shell("main", notePID+idle),
		&structs.WorkloadIdentity{File: true, TTL: time.Hour, ChangeMode: "restart"},
		&structs.WorkloadIdentity{Name: "brief", File: true, TTL: 2 * time.Second}))
	pid := n.words(alloc, "alloc/pids", 1)[0]
	n.running(alloc)
	lasting := n.words(alloc, "main/secrets/nomad_token", 1)
	n.edit(func() { n.keyless = errors.New("no key") })
	n.until("renewal keeps failing", func() bool { return n.refusals >= 3 })
	kill()
	stale := n.words(alloc, "main/secrets/nomad_brief.jwt", 1)[0]
	n.edit(func() { n.keyless = nil })
	n.start()
	eventually(t, "the token is renewed", func() bool { return n.words(alloc, "main/secrets/nomad_brief.jwt", 1)[0] != stale })
	must.Eq(t, lasting, n.words(alloc, "main/secrets/nomad_token", 1))
	must.True(t, alive(pid))
}
