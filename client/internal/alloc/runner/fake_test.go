package runner

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/client/internal/driver"
	"github.com/berth-scheduler/berth/client/internal/network"
	"github.com/berth-scheduler/berth/internal/base/uuid"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// machine is a driver whose tasks run until they are told to exit, and a network that can be lost.
// It fails the test if tasks that share their room ever run together.
type machine struct {
	stuckNetwork
	t     *testing.T
	alloc *structs.Allocation
	host  *Host
	*Runner
	stopAgent func()

	mu          sync.Mutex
	runs        map[string]*fakeRun
	history     []string
	startTime   map[string]time.Duration // by task
	networkLost bool
}

type fakeRun struct {
	task  string
	exit  *driver.Exit
	ended chan struct{}
}

// newMachine takes tasks as NAME, NAME:HOOK or NAME:HOOK:sidecar.
func newMachine(t *testing.T, jobType string, tasks ...string) *machine {
	group := &structs.TaskGroup{Name: "g"}
	for _, text := range tasks {
		parts := strings.Split(text, ":")
		task := &structs.Task{Name: parts[0], Driver: "fake", RestartPolicy: &structs.RestartPolicy{
			Attempts: new(5), Interval: time.Hour, Delay: new(time.Second), Mode: structs.RestartPolicyModeFail,
		}}
		if len(parts) > 1 {
			task.Lifecycle = &structs.TaskLifecycle{Hook: parts[1], Sidecar: len(parts) > 2}
		}
		group.Tasks = append(group.Tasks, task)
	}
	job := &structs.Job{ID: "j", Type: jobType, TaskGroups: []*structs.TaskGroup{group}}
	job.Canonicalize()
	m := &machine{t: t, runs: map[string]*fakeRun{}, startTime: map[string]time.Duration{}}
	m.alloc = &structs.Allocation{ID: uuid.New(), TaskGroup: "g", Job: job}
	m.host = &Host{
		StateDir: t.TempDir(), AllocDir: t.TempDir(), Network: m, Log: hclog.NewNullLogger(),
		Drivers: map[string]driver.Driver{"fake": fakeDriver{m: m}},
		Node:    func() *structs.Node { return &structs.Node{} }, Report: func(*structs.AllocReport) {},
	}
	var err error
	m.Runner, err = New(m.host, m.alloc)
	must.NoError(t, err)
	t.Cleanup(func() {
		m.stopAgent()
		must.NoError(t, m.Status().Dir.Remove())
	})
	return m
}

func (m *machine) spec(task string) *structs.Task { return m.alloc.Group().LookupTask(task) }

func (m *machine) startAgent() {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		_ = m.Run(ctx) // it fails only when cancelled
	}()
	m.stopAgent = func() {
		cancel()
		<-done
	}
}

// restartAgent lets something happen while no agent runs.
func (m *machine) restartAgent(meanwhile func()) {
	m.stopAgent()
	meanwhile()
	restored, _, err := Restore(m.host)
	must.NoError(m.t, err)
	m.Runner = restored[m.alloc.ID]
	m.Assign(m.alloc)
	m.startAgent()
}

// reboot leaves the mounts, as for an agent that has none.
func (m *machine) reboot() {
	for id := range m.runs {
		m.end(id, driver.Exit{Lost: true}, "")
	}
	path := records(m.host.StateDir).Path + "/" + m.alloc.ID + ".json"
	saved, err := os.ReadFile(path)
	must.NoError(m.t, err)
	must.NoError(m.t, os.WriteFile(path, []byte(strings.ReplaceAll(string(saved), m.BootID, "earlier")), 0o600))
}

func (m *machine) Intact(*network.Attachment) error {
	if m.networkLost {
		return errors.New("no such namespace")
	}
	return nil
}

func (m *machine) exit(task string, code int) {
	synctest.Wait()
	for id, run := range m.runs {
		if run.task == task && run.exit == nil {
			m.end(id, driver.Exit{Code: code}, "")
			return
		}
	}
	m.t.Fatalf("task %s is not running", task)
}

func (m *machine) end(id string, exit driver.Exit, prefix string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	run := m.runs[id]
	if run.exit != nil {
		return
	}
	exit.At = time.Now()
	run.exit = &exit
	close(run.ended)
	if prefix != "" {
		m.history = append(m.history, prefix+run.task)
	}
}

// expect lets time pass, and compares the starts (+TASK) and signals (-TASK) since the last call, in any order.
func (m *machine) expect(within time.Duration, want ...string) {
	m.t.Helper()
	time.Sleep(within)
	synctest.Wait()
	m.mu.Lock()
	defer m.mu.Unlock()
	slices.Sort(want)
	slices.Sort(m.history)
	must.Eq(m.t, strings.Join(want, " "), strings.Join(m.history, " "))
	m.history = nil
}

type fakeDriver struct {
	missingDriver
	m *machine
}

func (d fakeDriver) Start(ctx context.Context, id string, task *driver.Task) (time.Time, error) {
	m, run := d.m, &fakeRun{task: task.Name, ended: make(chan struct{})}
	m.mu.Lock()
	for _, other := range m.runs {
		if other.exit == nil && shareRoom(m.spec(other.task), m.spec(task.Name)) {
			m.t.Errorf("task %s starts beside %s", task.Name, other.task)
		}
	}
	m.runs[id] = run
	m.history = append(m.history, "+"+task.Name)
	delay := m.startTime[task.Name]
	m.mu.Unlock()
	select {
	case <-time.After(delay):
		return time.Now(), nil
	case <-run.ended:
	case <-ctx.Done():
	}
	return time.Time{}, ctx.Err()
}

func (d fakeDriver) Wait(ctx context.Context, id string) (driver.Exit, error) {
	d.m.mu.Lock()
	run := d.m.runs[id]
	d.m.mu.Unlock()
	select {
	case <-run.ended:
		return *run.exit, nil
	case <-ctx.Done():
		return driver.Exit{}, ctx.Err()
	}
}

func (d fakeDriver) Stop(_ context.Context, id, _ string, _ time.Duration) error {
	d.m.end(id, driver.Exit{Code: 130, Stopped: true}, "-")
	return nil
}
