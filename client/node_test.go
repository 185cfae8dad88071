//go:build linux

package client_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/client"
	"github.com/berth-scheduler/berth/fingerprint"
	"github.com/berth-scheduler/berth/internal/base/uuid"
	"github.com/berth-scheduler/berth/internal/spec/driver/execspec"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// agentVariable holds a config, and makes the test binary an agent to be killed.
const agentVariable = "BERTH_TEST_AGENT"

func TestMain(m *testing.M) {
	encoded := os.Getenv(agentVariable)
	if encoded == "" {
		os.Exit(m.Run())
	}
	var config client.Config
	err := json.Unmarshal([]byte(encoded), &config)
	config.Logger = hclog.New(&hclog.LoggerOptions{Level: hclog.Warn})
	var c *client.Client
	if err == nil {
		c, err = client.New(config)
	}
	if err == nil {
		err = c.Run(context.Background())
	}
	fmt.Fprintln(os.Stderr, err)
	os.Exit(1)
}

// node is a machine's directories and its server. Agents come and go on it.
type node struct {
	*peer
	config client.Config
}

func newNode(t *testing.T) *node {
	dir := t.TempDir()
	must.NoError(t, os.Chmod(filepath.Dir(dir), 0o711))
	n := &node{peer: newPeer(t)}
	n.config = client.Config{
		// This is too long for a socket's address.
		StateDir: filepath.Join(dir, strings.Repeat("state", 25)), AllocDir: filepath.Join(dir, "alloc"),
		Servers: []string{n.Addr().String()}, StopTasksOnExit: true,
		RawExec: execspec.RawPlugin{Enabled: true},
		Node:    fingerprint.Config{NetworkInterface: "lo", CNIConfigDir: filepath.Join(dir, "cni"), Meta: map[string]string{"rack": "r1"}},
	}
	t.Cleanup(func() {
		eventually(t, "the supervisor exits", func() bool { return n.supervisor() == 0 })
		log, _ := os.ReadFile(filepath.Join(n.config.StateDir, "supervisor", "log"))
		must.Eq(t, "", string(log))
	})
	return n
}

func startNode(t *testing.T) *node {
	t.Parallel()
	n := newNode(t)
	n.start()
	return n
}

// start runs an agent in this process.
func (n *node) start() (c *client.Client, stop func()) {
	config := n.config
	config.Logger = hclog.New(&hclog.LoggerOptions{Output: n.t.Output()})
	c, err := client.New(config)
	must.NoError(n.t, err)
	stop = background(func(ctx context.Context) {
		if err := c.Run(ctx); err != nil {
			n.t.Error(err)
		}
	})
	n.t.Cleanup(stop)
	return c, stop
}

// spawn runs an agent in a process of its own.
func (n *node) spawn() (kill func()) {
	encoded, err := json.Marshal(struct {
		client.Config
		TLS, IntroToken *struct{} // hide functions, which JSON cannot hold
	}{Config: n.config})
	must.NoError(n.t, err)
	cmd := exec.Command("/proc/self/exe")
	cmd.Env, cmd.Stderr = append(os.Environ(), agentVariable+"="+string(encoded)), n.t.Output()
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	must.NoError(n.t, cmd.Start())
	kill = sync.OnceFunc(func() {
		// The whole group goes, as it does for a terminal's signals.
		must.NoError(n.t, syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL))
		must.EqError(n.t, cmd.Wait(), "signal: killed")
	})
	n.t.Cleanup(kill)
	return kill
}

// supervisor returns the ID of this node's supervisor process, or 0.
func (n *node) supervisor() int {
	want := "berth-supervisor\x00" + filepath.Join(n.config.StateDir, "supervisor") + "\x00"
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if line, _ := os.ReadFile("/proc/" + entry.Name() + "/cmdline"); string(line) == want {
			pid, _ := strconv.Atoi(entry.Name())
			return pid
		}
	}
	return 0
}

func (n *node) path(alloc *structs.Allocation, name string) string {
	return filepath.Join(n.config.AllocDir, alloc.ID, name)
}

// words waits until a file holds at least count words.
func (n *node) words(alloc *structs.Allocation, name string, count int) (words []string) {
	n.t.Helper()
	eventually(n.t, fmt.Sprintf("%s has %d words", name, count), func() bool {
		content, _ := os.ReadFile(n.path(alloc, name))
		words = strings.Fields(string(content))
		return len(words) >= count
	})
	return words
}

// proceed lets the tasks that run awaitSignal go on.
func (n *node) proceed(alloc *structs.Allocation) {
	must.NoError(n.t, os.WriteFile(n.path(alloc, "alloc/proceed"), nil, 0o644))
}

func (n *node) get(path string) (int, string) {
	n.t.Helper()
	response, err := n.request(path)
	must.NoError(n.t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	must.NoError(n.t, err)
	return response.StatusCode, string(body)
}

// Pieces of the tasks' scripts.
const (
	awaitSignal = `until [ -e ../alloc/proceed ]; do sleep 0.02; done; `
	notePID     = `echo $$ >> ../alloc/pids; `
	idle        = `exec sleep 600`
)

func shell(name, script string) *structs.Task {
	return &structs.Task{
		Name: name, Driver: "raw_exec", Config: map[string]any{"command": "sh", "args": []any{"-c", script}},
		RestartPolicy: restarts(0),
	}
}

func restarts(attempts int) *structs.RestartPolicy {
	return &structs.RestartPolicy{Attempts: &attempts, Interval: time.Hour, Delay: new(time.Millisecond), Mode: structs.RestartPolicyModeFail}
}

func hooked(task *structs.Task, hook string, sidecar bool) *structs.Task {
	task.Lifecycle = &structs.TaskLifecycle{Hook: hook, Sidecar: sidecar}
	return task
}

func newAlloc(jobType string, tasks ...*structs.Task) *structs.Allocation {
	id := uuid.New()
	job := &structs.Job{ID: "job-" + id[:8], Type: jobType, JobModifyIndex: 1, TaskGroups: []*structs.TaskGroup{{Name: "group", Tasks: tasks}}}
	job.Canonicalize()
	return &structs.Allocation{
		ID: id, Namespace: job.Namespace, JobID: job.ID, TaskGroup: "group", Job: job, JobModifyIndex: 1,
		DesiredStatus: structs.AllocDesiredRun, ClientStatus: structs.AllocClientPending, Resources: &structs.AllocatedResources{},
	}
}

func (n *node) run(jobType string, tasks ...*structs.Task) *structs.Allocation {
	alloc := newAlloc(jobType, tasks...)
	n.assign(alloc)
	return alloc
}

func eventTypes(state *structs.TaskState) string {
	var types []string
	for _, event := range state.Events {
		types = append(types, event.Type)
	}
	return strings.Join(types, ", ")
}

func message(state *structs.TaskState, eventType string) (latest string) {
	for _, event := range state.Events {
		if event.Type == eventType {
			latest = event.DisplayMessage
		}
	}
	return latest
}

func alive(pid string) bool {
	stat, err := os.ReadFile("/proc/" + pid + "/stat")
	return err == nil && !strings.Contains(string(stat), ") Z ")
}
