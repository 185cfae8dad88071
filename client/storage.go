package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/berth-scheduler/berth/client/internal/alloc/runner"
	"github.com/berth-scheduler/berth/client/internal/storage/csiplugin"
	"github.com/berth-scheduler/berth/client/internal/storage/volumes"
	"github.com/berth-scheduler/berth/fingerprint"
	"github.com/berth-scheduler/berth/internal/resource/csi"
	"github.com/berth-scheduler/berth/internal/transport/rpc"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const (
	minRefreshPeriod = 10 * time.Second
	// firstProbeWait is how long the node's registration waits for its configured plugins to answer.
	firstProbeWait = 2 * time.Second
)

// Storage is what a node offers to volumes.
type Storage struct {
	// HostVolumes, by name, have absolute paths that exist.
	HostVolumes map[string]structs.HostVolume
	// CSIPlugins, by ID, are the plugins that run outside Berth.
	CSIPlugins map[string]CSIPlugin
	// AttachmentSlots is how many ENIs and volumes the node takes together. Nil sets no limit of its own.
	AttachmentSlots *int64
}

// CSIPlugin says how to reach a plugin.
type CSIPlugin struct {
	// Endpoint is unix:// and the absolute path of a socket.
	Endpoint string
	// Type is node, controller or monolith. Empty means whichever services the plugin has.
	Type string
	// RefreshPeriod is how often the attach limit is read: at least 10 seconds. Zero means a minute.
	RefreshPeriod time.Duration
}

func (p CSIPlugin) source(id string) (csiplugin.Source, error) {
	socket := strings.TrimPrefix(strings.TrimPrefix(p.Endpoint, "unix:"), "//")
	var err error
	switch {
	case !csi.ValidPluginID(id):
		err = errors.New(csi.PluginIDRule)
	case !filepath.IsAbs(socket):
		err = fmt.Errorf(`endpoint is %q, but must be a socket such as "unix:///run/csi/%s.sock"`, p.Endpoint, id)
	case !slices.Contains([]string{"", csi.TypeNode, csi.TypeController, csi.TypeMonolith}, p.Type):
		err = fmt.Errorf("type is %q: use node, controller or monolith", p.Type)
	case p.RefreshPeriod != 0 && p.RefreshPeriod < minRefreshPeriod:
		err = fmt.Errorf("refresh_period is %v, but must be at least %v", p.RefreshPeriod, minRefreshPeriod)
	default:
		return csiplugin.Source{ID: id, Type: p.Type, Socket: socket, RefreshPeriod: p.RefreshPeriod}, nil
	}
	return csiplugin.Source{}, fmt.Errorf("csi_plugin %q: %w", id, err)
}

// Validate reports every setting that cannot work on this machine.
func (s Storage) Validate() error {
	var mistakes []error
	for _, name := range slices.Sorted(maps.Keys(s.HostVolumes)) {
		if path := s.HostVolumes[name].Path; !filepath.IsAbs(path) {
			mistakes = append(mistakes, fmt.Errorf(`host_volume %q needs an absolute path, such as path = "/srv/data"`, name))
		} else if _, err := os.Stat(path); err != nil {
			mistakes = append(mistakes, fmt.Errorf("host_volume %q: %w: create it, or correct the path", name, err))
		}
	}
	for _, id := range slices.Sorted(maps.Keys(s.CSIPlugins)) {
		_, err := s.CSIPlugins[id].source(id)
		mistakes = append(mistakes, err)
	}
	if s.AttachmentSlots != nil && *s.AttachmentSlots < 0 {
		mistakes = append(mistakes, errors.New("attachment_slots must not be negative"))
	}
	return errors.Join(mistakes...)
}

// storage is the part of a client that looks after volumes and their plugins.
type storage struct {
	plugins *csiplugin.Registry
	volumes *volumes.Manager
	exiting atomic.Bool

	mu         sync.Mutex
	configured Storage
	started    bool
}

// openStorage precedes the fleet, which mounts through it.
func (c *Client) openStorage() (err error) {
	s := &c.storage
	dir := filepath.Join(c.config.StateDir, "csi")
	log := c.config.Logger.Named("volumes")
	s.configured = c.config.Storage
	if err := cmp.Or(s.configured.Validate(), os.MkdirAll(dir, 0o700)); err != nil {
		return err
	}
	s.plugins, err = csiplugin.Open(dir, func(layer fingerprint.Layer) { c.watcher.Report("csi", layer) }, log)
	if err != nil {
		return err
	}
	s.volumes, err = volumes.Open(volumes.Config{
		Dir: dir, Plugins: s.plugins, Node: c.node, Exiting: s.exiting.Load, Log: log,
		ReadVolume: func(ctx context.Context, allocID, name string) (*structs.CSIVolume, error) {
			ctx, cancel := context.WithTimeout(ctx, time.Minute)
			defer cancel()
			return rpc.ReadVolume.Call(ctx, c.rpc, &rpc.VolumeRequest{Credentials: c.credentials, AllocID: allocID, Name: name})
		},
		Restart: func(ctx context.Context, allocID, task, reason string) error {
			return c.fleet.Restart(ctx, allocID, task, reason, true)
		},
	})
	return err
}

// startStorage precedes the node's registration. The plugins serve for as long
// as the allocations are attended, which may be beyond running.
func (c *Client) startStorage(running, attending context.Context) {
	s := &c.storage
	context.AfterFunc(running, func() { s.exiting.Store(c.config.StopTasksOnExit) })
	context.AfterFunc(attending, s.plugins.Close)
	s.mu.Lock()
	s.started = true
	c.offerStorage(s.configured)
	s.mu.Unlock()

	waiting, cancel := context.WithTimeout(running, firstProbeWait)
	defer cancel()
	s.plugins.AwaitProbes(waiting)
	s.plugins.Publish()
}

// SetStorage replaces Config.Storage, and has the plugins' limits read again.
// Running tasks keep their mounts. After an error nothing has changed.
func (c *Client) SetStorage(settings Storage) error {
	if err := settings.Validate(); err != nil {
		return err
	}
	s := &c.storage
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.started {
		c.offerStorage(settings)
	}
	s.configured = settings
	return nil
}

// offerStorage is called with the storage's lock held.
func (c *Client) offerStorage(settings Storage) {
	s := &c.storage
	c.watcher.Report("storage", fingerprint.Layer{HostVolumes: settings.HostVolumes, AttachmentSlots: settings.AttachmentSlots})
	for id := range s.configured.CSIPlugins {
		if _, kept := settings.CSIPlugins[id]; !kept {
			s.plugins.Remove(id)
		}
	}
	for id, plugin := range settings.CSIPlugins {
		s.plugins.Refresh(id)
		source, _ := plugin.source(id) // it has been validated
		if err := s.plugins.Put(id, source); err != nil {
			c.config.Logger.Error("cannot watch a plugin", "plugin", id, "error", err)
		}
	}
}

// reclaim removes what an earlier agent left of allocations without a record: their processes, then their mounts.
func (c *Client) reclaim(ctx context.Context) {
	c.fleet.Reclaim(ctx)
	c.storage.volumes.Reclaim(ctx, func(allocID string) bool {
		_, known := c.fleet.Lookup(allocID)
		return known
	})
}

// withPluginTasks returns an observer of allocations that also finds the plugins among their tasks.
func (c *Client) withPluginTasks(observe func(runner.Status)) func(runner.Status) {
	return func(status runner.Status) {
		observe(status)
		c.storage.volumes.Observe(status)
	}
}

// withPluginCalls adds the leader's route to those that servers relay for callers of the API.
func (c *Client) withPluginCalls(routes http.Handler) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("/", routes)
	mux.Handle("POST "+csi.CallPath, &csiplugin.Relay{Plugins: c.storage.plugins})
	return mux
}
