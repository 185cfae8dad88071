// Package drivertest runs tasks for the tests of the drivers that use the supervisor.
package drivertest

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/client/internal/alloc/allocdir"
	"github.com/berth-scheduler/berth/client/internal/driver"
	"github.com/berth-scheduler/berth/client/internal/driver/supervisor"
	"github.com/berth-scheduler/berth/internal/base/uuid"
)

// patience bounds every wait. It is far above what any step needs.
const patience = time.Minute

// Driver is what is tested.
type Driver interface {
	driver.Driver
	driver.Executor
}

// Supervisor returns a client of a supervisor for one test.
func Supervisor(t *testing.T, dir string) *supervisor.Client {
	client, err := supervisor.NewClient(dir, hclog.NewNullLogger())
	must.NoError(t, err)
	t.Cleanup(client.Close)
	return client
}

// Task returns a task, with its directories, that runs a shell script.
func Task(t *testing.T, script string) *driver.Task {
	dir := allocdir.Dir(t.TempDir())
	must.NoError(t, os.Chmod(filepath.Dir(string(dir)), 0o711))
	must.NoError(t, dir.Build([]string{"t"}))
	return &driver.Task{
		Name: "t", AllocDir: string(dir), TaskDir: dir.Task("t"),
		Config: map[string]any{"command": "sh", "args": []any{"-c", script}},
		Env:    map[string]string{"GREETING": "hello"}, HostEnv: map[string]string{"PATH": "/usr/bin:/bin", "AGENT_SECRET": "hunter2"},
		Resources: driver.Resources{CPU: 300, MemoryMB: 64},
		Logs:      driver.Logs{MaxFiles: 1, MaxFileBytes: 1 << 20},
		Progress:  func(message string) { t.Log(message) },
	}
}

// Run is a task that has started.
type Run struct {
	t      *testing.T
	driver Driver
	task   *driver.Task
	ID     string
}

// Start starts a task, which lasts at most as long as the test.
func Start(t *testing.T, d Driver, task *driver.Task) *Run {
	t.Helper()
	r := &Run{t: t, driver: d, task: task, ID: uuid.New()}
	t.Cleanup(func() {
		must.NoError(t, d.Stop(r.context(), r.ID, "SIGKILL", 0))
		r.Wait()
	})
	_, err := d.Start(r.context(), r.ID, task)
	must.NoError(t, err)
	return r
}

// Refusal returns why a task cannot start.
func Refusal(t *testing.T, d Driver, task *driver.Task) string {
	t.Helper()
	_, err := d.Start(t.Context(), uuid.New(), task)
	must.True(t, driver.IsPermanent(err), must.Sprint(err))
	return err.Error()
}

func (r *Run) context() context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	r.t.Cleanup(cancel)
	return ctx
}

// Wait returns how the run ended.
func (r *Run) Wait() driver.Exit {
	r.t.Helper()
	exit, err := r.driver.Wait(r.context(), r.ID)
	must.NoError(r.t, err)
	return exit
}

// Log returns what the task has written so far.
func (r *Run) Log(stream string) string {
	text, _ := os.ReadFile(filepath.Join(r.task.AllocDir, "alloc/logs/t."+stream+".0"))
	return string(text)
}

// Output waits for the task to succeed, and returns its stdout.
func (r *Run) Output() string {
	r.t.Helper()
	must.Zero(r.t, r.Wait().Code, must.Sprint(r.Log("stdout"), r.Log("stderr")))
	return r.Log("stdout")
}

// Shell runs a script beside the task, and returns the stdout of its success.
func (r *Run) Shell(script string) string {
	r.t.Helper()
	var stdout, stderr strings.Builder
	code, err := r.driver.Exec(r.context(), r.ID, &driver.Command{Args: []string{"sh", "-c", script}, Stdout: &stdout, Stderr: &stderr})
	must.NoError(r.t, err)
	must.Zero(r.t, code, must.Sprint(stdout.String(), stderr.String()))
	return stdout.String()
}

// Eventually waits until holds says so.
func Eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(20 * time.Millisecond) {
		must.True(t, time.Now().Before(deadline), must.Sprint("still waiting until ", what))
	}
}
