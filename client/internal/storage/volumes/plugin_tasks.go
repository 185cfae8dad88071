package volumes

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"time"

	"github.com/berth-scheduler/berth/client/internal/alloc/runner"
	"github.com/berth-scheduler/berth/client/internal/driver"
	"github.com/berth-scheduler/berth/client/internal/storage/csiplugin"
	"github.com/berth-scheduler/berth/internal/resource/csi"
	"github.com/berth-scheduler/berth/internal/spec/driver/drivers"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const socketName = "csi.sock"

// pluginRun is one start of a plugin task, which has until its timer fires to become healthy.
type pluginRun struct {
	id    string
	timer *time.Timer
}

func pluginKey(allocID, task string) string { return allocID + "/" + task }

func (m *Manager) socketDir(allocID, task string) string {
	return filepath.Join(m.Dir, "sockets", digest(allocID, task))
}

func contained(task *structs.Task) bool { return drivers.Lookup(task.Driver).Isolated }

// pluginMounts gives a plugin task a place for its socket and, unless it is only a controller, for its mounts.
func (m *Manager) pluginMounts(alloc *structs.Allocation, task *structs.Task) (
	mounts []driver.Mount, variables map[string]string, err error,
) {
	block := task.CSIPluginConfig
	if block == nil {
		return nil, nil, nil
	}
	dir := m.socketDir(alloc.ID, task.Name)
	socket := filepath.Join(dir, socketName)
	if !contained(task) && len(socket) > csiplugin.MaxSocketPath {
		return nil, nil, driver.Permanent(fmt.Errorf("%s is too long a path for the plugin's socket: give the client a shorter state_dir",
			socket))
	}
	// The task may run as any user. The directories above keep the others out.
	if err := errors.Join(os.MkdirAll(dir, 0o700), os.Chmod(dir, 0o777), os.MkdirAll(m.pluginDir(block.ID), 0o755)); err != nil {
		return nil, nil, err
	}
	if contained(task) {
		socket = path.Join(block.MountDir, socketName)
		mounts = []driver.Mount{{Source: dir, Destination: block.MountDir, Propagation: "private"}}
		if block.Type != csi.TypeController {
			mounts = append(mounts,
				driver.Mount{Source: m.pluginDir(block.ID), Destination: block.StagePublishBaseDir, Propagation: "bidirectional"},
				driver.Mount{Source: "/dev", Destination: "/dev", Propagation: "private"}) // where attached disks appear
		}
	}
	if _, set := task.Env["CSI_ENDPOINT"]; set {
		return mounts, nil, nil
	}
	return mounts, map[string]string{"CSI_ENDPOINT": "unix://" + socket}, nil
}

func (m *Manager) removeSockets(alloc *structs.Allocation) error {
	for _, task := range alloc.Group().Tasks {
		if task.CSIPluginConfig != nil {
			if err := os.RemoveAll(m.socketDir(alloc.ID, task.Name)); err != nil {
				return err
			}
		}
	}
	return nil
}

// Observe watches a plugin from when its task can start until it is dead.
func (m *Manager) Observe(status runner.Status) {
	for _, task := range status.Group.Tasks {
		block := task.CSIPluginConfig
		if block == nil {
			continue
		}
		key := pluginKey(status.Alloc.ID, task.Name)
		m.timeRun(status.Alloc.ID, task, status.Runs[task.Name].ID)
		if state := status.Report.TaskStates[task.Name]; !status.Ready || state == nil || state.State == structs.TaskStateDead {
			m.Plugins.Remove(key)
			continue
		}
		source := csiplugin.Source{
			ID: block.ID, Type: block.Type, AllocID: status.Alloc.ID,
			Socket: filepath.Join(m.socketDir(status.Alloc.ID, task.Name), socketName),
		}
		if contained(task) {
			source.BaseDir = block.StagePublishBaseDir
		}
		if err := m.Plugins.Put(key, source); err != nil {
			m.Log.Error("cannot watch a plugin", "plugin", block.ID, "alloc_id", status.Alloc.ID, "error", err)
		}
	}
}

// timeRun applies health_timeout to a task's run. An empty runID means that there is none.
func (m *Manager) timeRun(allocID string, task *structs.Task, runID string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	key := pluginKey(allocID, task.Name)
	started := time.Now()
	limit := task.CSIPluginConfig.HealthTimeout
	if old := m.runs[key]; old != nil {
		if old.id == runID {
			return
		}
		old.timer.Stop()
		delete(m.runs, key)
	}
	if runID == "" {
		return
	}
	m.Plugins.Refresh(key) // the last run's health says nothing of this one
	m.runs[key] = &pluginRun{runID, time.AfterFunc(limit, func() {
		if m.Plugins.HealthySince(key, started) {
			return
		}
		reason := fmt.Sprintf("The CSI plugin was not healthy within its health_timeout of %v: it must listen at $CSI_ENDPOINT", limit)
		if err := m.Restart(context.Background(), allocID, task.Name, reason); err != nil {
			m.Log.Debug("did not restart an unhealthy plugin", "alloc_id", allocID, "task", task.Name, "error", err)
		}
	})}
}
