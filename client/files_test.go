//go:build linux

package client_test

import (
	"fmt"
	"math"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/testenv"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func templated(task *structs.Task, template structs.Template) *structs.Task {
	template.DestPath, template.Splay = "secrets/out", new(time.Duration(0))
	task.Templates = []*structs.Template{&template}
	return task
}

// feed replaces the file that readsInput reads.
func (n *node) feed(alloc *structs.Allocation, content string) {
	path := n.path(alloc, "main/local/in")
	eventually(n.t, "the task has a directory", func() bool { return os.WriteFile(path+".new", []byte(content), 0o644) == nil })
	must.NoError(n.t, os.Rename(path+".new", path))
}

const readsInput = `{{ file "local/in" | parseInt }}`

func (n *node) awaitEvent(alloc *structs.Allocation, kind string) (text string) {
	n.t.Helper()
	n.await(alloc, "there is an event of type "+kind, func(r structs.AllocReport) bool {
		text = message(r.TaskStates["main"], kind)
		return text != ""
	})
	return text
}

func TestChangeWhileTheAgentIsAwayRestartsTheTask(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	kill := n.spawn()
	alloc := newAlloc(service, templated(shell("main", "echo $A >> ../alloc/seen; "+idle), structs.Template{EmbeddedTmpl: "A=" + readsInput, Envvars: true}))
	alloc.Group().Tasks[0].Env = map[string]string{"A": "loses"}
	n.assign(alloc)
	n.feed(alloc, "1")
	n.running(alloc)
	n.words(alloc, "alloc/seen", 1)
	kill()
	n.feed(alloc, "2")
	n.start()
	must.Eq(t, []string{"1", "2"}, n.words(alloc, "alloc/seen", 2))
}

func TestBrokenTemplateFailsOnlyATaskThatHasNotStarted(t *testing.T) {
	n := startNode(t)
	alloc := n.run(service, templated(shell("main", idle), structs.Template{EmbeddedTmpl: readsInput}))
	never := n.run(service, templated(shell("main", idle), structs.Template{EmbeddedTmpl: `{{ mustEnv "UNSET" }}`}))
	must.StrContains(t, message(n.released(never).TaskStates["main"], "Setup Failure"), "UNSET is empty")

	n.feed(alloc, "1")
	n.running(alloc)
	n.feed(alloc, "x")
	report := n.await(alloc, "the failure is reported", func(r structs.AllocReport) bool {
		events := r.TaskStates["main"].Events
		return events[len(events)-1].Type == "Template"
	})
	must.StrContains(t, message(report.TaskStates["main"], "Template"), "keeps its last content")
	must.Eq(t, structs.AllocClientRunning, report.ClientStatus)
	must.Eq(t, []string{"1"}, n.words(alloc, "main/secrets/out", 1))
}

func TestFailingChangeScriptFailsTheTask(t *testing.T) {
	n := startNode(t)
	alloc := n.run(service, templated(shell("main", idle), structs.Template{
		EmbeddedTmpl: readsInput, ChangeMode: "script",
		ChangeScript: &structs.ChangeScript{Command: "/bin/false", FailOnError: true, Timeout: new(patience)},
	}))
	n.feed(alloc, "1")
	n.running(alloc)
	n.feed(alloc, "2")
	report := n.released(alloc)
	must.Eq(t, structs.AllocClientFailed, report.ClientStatus)
	must.StrContains(t, message(report.TaskStates["main"], "Template"), "exited with code 1")
}

func TestRenderTemplatesOnRestart(t *testing.T) {
	n := startNode(t)
	for again, want := range map[bool][]string{false: {"fresh", "used"}, true: {"fresh", "fresh"}} {
		task := templated(shell("main", "cat secrets/out >> ../alloc/seen; echo used > secrets/out; exit 1"), structs.Template{EmbeddedTmpl: "fresh\n"})
		task.RestartPolicy = restarts(1)
		task.RestartPolicy.RenderTemplates = &again
		alloc := n.run(service, task)
		n.released(alloc)
		must.Eq(t, want, n.words(alloc, "alloc/seen", 2))
	}
}

func TestLostSecretsAreRenderedAgain(t *testing.T) {
	testenv.Root(t)
	t.Parallel()
	n := newNode(t)
	kill := n.spawn()
	alloc := n.run(service, templated(shell("main", "cat secrets/out >> ../alloc/seen; "+idle), structs.Template{EmbeddedTmpl: "key\n", Once: true}))
	n.running(alloc)
	n.words(alloc, "alloc/seen", 1)
	kill()
	must.NoError(t, syscall.Unmount(n.path(alloc, "main/secrets"), syscall.MNT_DETACH))
	n.start()
	must.Eq(t, []string{"key", "key"}, n.words(alloc, "alloc/seen", 2))
}

func TestStopEndsEveryWait(t *testing.T) {
	n := startNode(t)
	site := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }))
	defer site.Close()
	downloading := shell("main", idle)
	downloading.Artifacts = []*structs.TaskArtifact{{GetterSource: site.URL + "/slow"}}
	for kind, task := range map[string]*structs.Task{
		"Downloading Artifacts": downloading, "Template": templated(shell("main", idle), structs.Template{EmbeddedTmpl: readsInput}),
	} {
		alloc := n.run(service, task)
		n.awaitEvent(alloc, kind)
		must.Eq(t, structs.AllocClientComplete, n.stopAlloc(alloc).ClientStatus)
		must.DirNotExists(t, n.path(alloc, "main/secrets"))
	}
}

func TestLongestSplayIsWaitedOut(t *testing.T) {
	n := startNode(t)
	task := templated(shell("main", idle), structs.Template{EmbeddedTmpl: readsInput})
	task.Templates[0].Splay = new(time.Duration(math.MaxInt64))
	alloc := n.run(service, task)
	n.feed(alloc, "1")
	n.running(alloc)
	n.feed(alloc, "2")
	eventually(t, "the file has changed", func() bool {
		content, _ := os.ReadFile(n.path(alloc, "main/secrets/out"))
		return string(content) == "2"
	})
	// This event follows the runner's look at the change.
	n.feed(alloc, "not a number")
	n.await(alloc, "the template fails", func(r structs.AllocReport) bool {
		return slices.ContainsFunc(r.TaskStates["main"].Events, func(e *structs.TaskEvent) bool { return strings.Contains(e.DisplayMessage, "Template failed") })
	})
}

func TestEnvironmentThatKeepsDoublingFailsItsTask(t *testing.T) {
	n := startNode(t)
	task := shell("main", idle)
	task.Env = map[string]string{"V0": strings.Repeat("x", 1<<10)}
	for i := range 16 {
		task.Env[fmt.Sprint("V", i+1)] = fmt.Sprintf("${V%d}${V%[1]d}", i)
	}
	must.StrContains(t, message(n.released(n.run(service, task)).TaskStates["main"], "Driver Failure"), "more than 16 MiB")
}

func TestDispatchPayload(t *testing.T) {
	n := startNode(t)
	task := shell("main", `echo $(cat local/in/data) "[${NOMAD_META_note-unset}]" > ../alloc/seen`)
	task.DispatchPayload = &structs.DispatchPayloadConfig{File: "in/data"}
	alloc := newAlloc(batch, task)
	alloc.Job.Payload = []byte("work")
	alloc.Job.ParameterizedJob = &structs.ParameterizedJobConfig{MetaOptional: []string{"note"}}
	n.assign(alloc)
	must.Eq(t, []string{"work", "[]"}, n.words(alloc, "alloc/seen", 2))
}

func TestStickyDataSkipsAnAllocationThatNeverHadIt(t *testing.T) {
	n := startNode(t)
	follow := func(previous, script string) *structs.Allocation {
		alloc := newAlloc(service, shell("main", script))
		alloc.Group().EphemeralDisk.Sticky = true
		alloc.PreviousAllocation = previous
		alloc.Group().Tasks[0].KillTimeout = new(patience)
		n.assign(alloc)
		return alloc
	}
	first := follow("", "trap '' INT; echo kept > local/a; "+awaitSignal)
	n.words(first, "main/local/a", 1)
	first.DesiredStatus = structs.AllocDesiredStop
	n.assign(first)
	n.awaitEvent(first, "Killing")
	second := follow(first.ID, idle)
	must.StrContains(t, n.awaitEvent(second, "Task Setup"), "Taking over")
	n.stopAlloc(second)
	third := follow(second.ID, idle)
	n.proceed(first)
	must.Eq(t, []string{"kept"}, n.words(third, "main/local/a", 1))

	// An allocation that still runs keeps its data.
	n.running(third)
	must.StrContains(t, message(n.running(follow(third.ID, idle)).TaskStates["main"], "Task Setup"), "still running")
	must.FileExists(t, n.path(third, "main/local/a"))
}
