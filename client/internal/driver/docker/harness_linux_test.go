package docker

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/shoenig/test/must"
	"github.com/shoenig/test/wait"

	"github.com/berth-scheduler/berth/client/internal/alloc/allocdir"
	"github.com/berth-scheduler/berth/client/internal/alloc/logfile"
	"github.com/berth-scheduler/berth/client/internal/driver"
	"github.com/berth-scheduler/berth/internal/base/uuid"
	"github.com/berth-scheduler/berth/internal/spec/driver/dockerconf"
	"github.com/berth-scheduler/berth/internal/testenv"
	"github.com/berth-scheduler/berth/internal/testenv/dockertest"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// startDaemon returns nil in the process that only passes on the outcome.
func startDaemon(t *testing.T) *dockertest.Daemon {
	t.Parallel()
	testenv.Program(t, "dockerd")
	if !testenv.Isolate(t) {
		return nil
	}
	return dockertest.Start(t)
}

// node is a driver with a directory of its own.
type node struct {
	*Driver
	t *testing.T
}

func newNode(t *testing.T, daemon *dockertest.Daemon, change func(*dockerconf.Plugin)) *node {
	config := Config{Plugin: dockerconf.DefaultPlugin(), Host: driver.Host{
		Dir: t.TempDir(), AllocDir: t.TempDir(), NodeID: t.Name(), Log: hclog.Default(),
		Node: func() *structs.Node { return &structs.Node{Name: "one"} },
	}}
	config.Endpoint = daemon.Host
	if change != nil {
		change(&config.Plugin)
	}
	n := &node{&Driver{config: config}, t}
	n.reopen()
	return n
}

// reopen replaces the driver as a new agent would.
func (n *node) reopen() {
	var err error
	n.Driver, err = Open(n.config)
	must.NoError(n.t, err)
}

// job is one run of a task. The run has the allocation's ID.
type job struct {
	*driver.Task
	n *node

	mu     sync.Mutex
	events []string
}

func (n *node) job(script string, config map[string]any) *job {
	dir := allocdir.Dir(n.t.TempDir())
	must.NoError(n.t, dir.Build([]string{"main"}))
	j := &job{n: n}
	j.Task = &driver.Task{
		Name: "main", AllocID: uuid.New(), AllocDir: string(dir), TaskDir: dir.Task("main"), Env: map[string]string{"GREETING": "hello"},
		Config:    map[string]any{"image": dockertest.Image, "command": "sh", "args": []any{"-c", script}, "network_mode": "none"},
		Resources: driver.Resources{CPU: 100, NodeCPU: 1000, MemoryMB: 32}, Logs: driver.Logs{MaxFiles: 100, MaxFileBytes: mebibyte},
		Progress: func(message string) {
			j.mu.Lock()
			defer j.mu.Unlock()
			j.events = append(j.events, message)
		},
	}
	for key, value := range config {
		j.Config[key] = value
	}
	return j
}

func (j *job) tryStart() error {
	_, err := j.n.Start(j.n.t.Context(), j.AllocID, j.Task)
	return err
}

func (j *job) start() *job {
	j.n.t.Helper()
	must.NoError(j.n.t, j.tryStart())
	return j
}

func (j *job) wait() driver.Exit {
	j.n.t.Helper()
	exit, err := j.n.Wait(j.n.t.Context(), j.AllocID)
	must.NoError(j.n.t, err)
	return exit
}

// attend waits in the background, as a runner does, until leave is called.
func (j *job) attend() (leave func()) {
	ctx, cancel := context.WithCancel(j.n.t.Context())
	var waiting sync.WaitGroup
	d := j.n.Driver
	waiting.Go(func() { _, _ = d.Wait(ctx, j.AllocID) })
	leave = func() {
		cancel()
		waiting.Wait()
	}
	j.n.t.Cleanup(leave)
	return leave
}

// output runs the job to a good end, and forgets it.
func (j *job) output() string {
	j.n.t.Helper()
	must.Zero(j.n.t, j.start().wait().Code, must.Sprint(j.log("stderr")))
	must.NoError(j.n.t, j.n.Forget(j.n.t.Context(), j.AllocID))
	return j.log("stdout")
}

func (j *job) log(stream string) string {
	root, err := os.OpenRoot(j.AllocDir)
	must.NoError(j.n.t, err)
	defer root.Close()
	series := logfile.Series{Root: root, Task: j.Name, Stream: stream}
	indexes, err := series.Indexes()
	must.NoError(j.n.t, err)
	var text []byte
	for _, index := range indexes {
		part, err := root.ReadFile(series.Path(index))
		must.NoError(j.n.t, err)
		text = append(text, part...)
	}
	return string(text)
}

func (j *job) awaitLog(want string) {
	j.n.t.Helper()
	eventually(j.n.t, "the line "+want, func() bool { return strings.Contains(j.log("stdout"), want) })
}

func (j *job) awaitEvent(want string) {
	j.n.t.Helper()
	eventually(j.n.t, "the event "+want, func() bool {
		j.mu.Lock()
		defer j.mu.Unlock()
		return slices.ContainsFunc(j.events, func(event string) bool { return strings.Contains(event, want) })
	})
}

func (j *job) local(name string) string { return filepath.Join(j.TaskDir, "local", name) }

func (j *job) touch(name string) { must.NoError(j.n.t, os.WriteFile(j.local(name), nil, 0o644)) }

// until is a script that waits for touch.
func until(name string) string {
	return fmt.Sprintf("until [ -e /local/%s ]; do usleep 50000; done; ", name)
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	must.Wait(t, wait.InitialSuccess(wait.BoolFunc(holds), wait.Timeout(2*time.Minute), wait.Gap(50*time.Millisecond)), must.Sprint("waiting for ", what))
}
