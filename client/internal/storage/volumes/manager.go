// Package volumes mounts the volumes of a node's allocations, and tends the
// plugins that run as their tasks. Under its directory:
//
//	records/ID.json                  a CSI volume that may be mounted for an allocation
//	mounts/PLUGIN/staging/ID         shared by the node's allocations
//	mounts/PLUGIN/per-alloc/ID       what the allocation's tasks see
//	sockets/ID/csi.sock              a plugin that is a task
//
// Nothing under mounts is ever removed recursively, since it may be a volume's data.
package volumes

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/berth-scheduler/berth/client/internal/storage/csiplugin"
	"github.com/berth-scheduler/berth/internal/base/durable"
	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/base/keylock"
	"github.com/berth-scheduler/berth/internal/base/retry"
	"github.com/berth-scheduler/berth/internal/resource/csi"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// mountTimeout is how long a plugin may keep failing to mount before the allocation fails.
const mountTimeout = 2 * time.Minute

// Config is what a Manager needs from the rest of the node.
type Config struct {
	// Dir exists, and is the manager's own.
	Dir     string
	Plugins *csiplugin.Registry
	Node    func() *structs.Node
	// ReadVolume asks the servers for the volume of one of an allocation's blocks.
	ReadVolume func(ctx context.Context, allocID, name string) (*structs.CSIVolume, error)
	// Restart restarts a task as if it had failed.
	Restart func(ctx context.Context, allocID, task, reason string) error
	// Exiting reports whether the agent is stopping all tasks, the plugins among them, for good.
	Exiting func() bool
	Log     hclog.Logger
}

// Manager implements runner.Volumes.
type Manager struct {
	Config
	saved durable.Dir[record]
	locks keylock.Locks[storedVolume]

	mu      sync.Mutex
	records map[string]record
	runs    map[string]*pluginRun // by the key of a plugin task
}

// record is saved before the plugin is asked to mount, and has all that undoing needs.
type record struct {
	AllocID string
	Name    string // of the volume block
	storedVolume
	// Staging is under the plugin's directory. It is empty for a plugin that does not stage.
	Staging string `json:",omitempty"`
	// Published is set once the plugin has finished, and Mounted if that made the target a mount point.
	Published, Mounted bool
}

// storedVolume is a volume as its plugin knows it.
type storedVolume struct{ Plugin, ExternalID string }

// digest makes a short file name of texts that may hold anything.
func digest(texts ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(texts, "\x00")))
	return hex.EncodeToString(sum[:8])
}

func recordID(allocID, name string) string { return allocID + "-" + digest(name) }

func (r record) id() string     { return recordID(r.AllocID, r.Name) }
func (r record) target() string { return filepath.Join("per-alloc", r.id()) }

// Open reads what an earlier agent saved.
func Open(config Config) (*Manager, error) {
	var err error
	config.Dir, err = filepath.EvalSymlinks(config.Dir)
	if err != nil { // as the kernel lists mounts
		return nil, err
	}
	m := &Manager{
		Config: config, saved: durable.Dir[record]{Path: filepath.Join(config.Dir, "records"), Format: 1},
		records: map[string]record{}, runs: map[string]*pluginRun{},
	}
	if err := os.MkdirAll(m.saved.Path, 0o700); err != nil {
		return nil, err
	}
	saved, err := m.saved.LoadAll()
	for id, r := range saved {
		m.records[id] = *r
	}
	return m, err
}

func (m *Manager) pluginDir(plugin string) string { return filepath.Join(m.Dir, "mounts", plugin) }

// onHost returns the place of a path under the directory of a record's plugin.
func (m *Manager) onHost(r record, path string) string {
	return filepath.Join(m.pluginDir(r.Plugin), path)
}

func (m *Manager) record(id string) (record, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	r, found := m.records[id]
	return r, found
}

// matching returns records in the order of their blocks' names.
func (m *Manager) matching(match func(record) bool) []record {
	m.mu.Lock()
	defer m.mu.Unlock()
	found := slices.DeleteFunc(slices.Collect(maps.Values(m.records)), func(r record) bool { return !match(r) })
	slices.SortFunc(found, func(a, b record) int { return strings.Compare(a.Name, b.Name) })
	return found
}

func (m *Manager) save(r record) error {
	if err := m.saved.Save(r.id(), &r); err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.records[r.id()] = r
	return nil
}

func (m *Manager) forget(r record) error {
	if err := m.saved.Remove(r.id()); err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.records, r.id())
	return nil
}

// Mount stages and publishes an allocation's CSI volumes.
func (m *Manager) Mount(ctx context.Context, alloc *structs.Allocation) error {
	for _, claim := range alloc.Volumes {
		if err := m.mountWithRetries(ctx, alloc, claim); err != nil {
			return fmt.Errorf("volume %q: %w", claim.ID, err)
		}
	}
	return nil
}

// mountWithRetries waits out a plugin or a server that is away or busy for as long as it takes.
func (m *Manager) mountWithRetries(ctx context.Context, alloc *structs.Allocation, claim structs.AllocatedVolume) error {
	backoff := retry.Backoff{Limit: 10 * time.Second}
	var failingSince time.Time
	for logged := ""; ; {
		err := m.mount(ctx, alloc, claim)
		code, kind := csi.CodeOf(err), errkind.KindOf(err)
		switch {
		case err == nil || ctx.Err() != nil || code.Final() || kind == errkind.Forbidden || kind == errkind.NotFound:
			return err
		case code == csi.Unavailable || code == csi.Aborted || code == csi.Canceled:
			failingSince = time.Time{}
		case failingSince.IsZero():
			failingSince = time.Now()
		case time.Since(failingSince) > mountTimeout:
			return err
		}
		if err.Error() != logged {
			logged = err.Error()
			m.Log.Warn("cannot mount a volume yet; trying again", "alloc_id", alloc.ID, "volume", claim.ID, "error", err)
		}
		if !backoff.Wait(ctx) {
			return ctx.Err()
		}
	}
}

// Unmount undoes Mount, and removes the sockets of the allocation's plugins.
func (m *Manager) Unmount(ctx context.Context, alloc *structs.Allocation) error {
	for _, r := range slices.Backward(m.matching(func(r record) bool { return r.AllocID == alloc.ID })) {
		if err := m.unmount(ctx, r, func() bool { return true }); err != nil {
			return fmt.Errorf("volume %q: %w", r.Name, err)
		}
	}
	return m.removeSockets(alloc)
}

// Intact reports a CSI volume that is no longer mounted, as after a reboot.
func (m *Manager) Intact(alloc *structs.Allocation) error {
	for _, claim := range alloc.Volumes {
		if _, err := m.published(alloc.ID, claim.Name); err != nil {
			return err
		}
	}
	return nil
}

// published returns where a volume is. A task that got the bare directory in its place would lose what it wrote.
func (m *Manager) published(allocID, name string) (string, error) {
	r, _ := m.record(recordID(allocID, name))
	path := m.onHost(r, r.target())
	var there bool
	var err error
	if r.Mounted {
		there, err = isMountPoint(path)
	} else {
		there = r.Published && exists(path)
	}
	if err == nil && !there {
		err = fmt.Errorf("volume %q is not mounted", name)
	}
	return path, err
}

// Reclaim unmounts the volumes of allocations that the node has no record of,
// whose processes must have ended. It returns once they are gone, or ctx ends.
func (m *Manager) Reclaim(ctx context.Context, known func(allocID string) bool) {
	for backoff := (retry.Backoff{Limit: time.Minute}); ; {
		var failures error
		for _, r := range m.matching(func(record) bool { return true }) {
			if stray := func() bool { return !known(r.AllocID) }; stray() {
				failures = errors.Join(failures, m.unmount(ctx, r, stray))
			}
		}
		if failures == nil || !backoff.Wait(ctx) {
			return
		}
		m.Log.Warn("cannot unmount what an earlier agent left; trying again", "error", failures)
	}
}
