package csiplugin

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/berth-scheduler/berth/fingerprint"
	"github.com/berth-scheduler/berth/internal/base/durable"
	"github.com/berth-scheduler/berth/internal/resource/csi"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const (
	// zoneGrace is how long the zone outlasts the last plugin, so that a node stays
	// in it while its agent or its plugin restarts.
	zoneGrace = 5 * time.Minute
	zoneFile  = "zone"
)

// Registry has a node's plugins, each under a key of its owner's choice.
type Registry struct {
	report func(fingerprint.Layer)
	log    hclog.Logger
	zones  durable.Dir[string]

	mu       sync.Mutex
	plugins  map[string]*Plugin
	order    []*Plugin // newest first
	zone     string
	zoneEnd  *time.Timer
	reported fingerprint.Layer
	closed   bool
	watchers sync.WaitGroup
}

// Open returns an empty registry that keeps its notes in dir, and calls report when the node's description changes.
func Open(dir string, report func(fingerprint.Layer), log hclog.Logger) (*Registry, error) {
	r := &Registry{report: report, log: log, zones: durable.Dir[string]{Path: dir, Format: 1}, plugins: map[string]*Plugin{}}
	zone, err := r.zones.Load(zoneFile)
	if err == nil {
		r.zone = *zone
	} else if !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return r, nil
}

// Put starts watching a plugin, or replaces the one under its key. A change of
// the refresh period alone does not interrupt it.
func (r *Registry) Put(key string, source Source) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if old := r.plugins[key]; r.closed || old != nil && old.retune(source) {
		return nil
	}
	conn, err := connect(source.Socket)
	if err != nil {
		return err
	}
	r.remove(key)
	ctx, stop := context.WithCancel(context.Background())
	plugin := &Plugin{
		conn: conn, log: r.log.With("plugin", source.ID), changed: r.Publish, stop: stop,
		refresh: make(chan struct{}, 1), probed: make(chan struct{}), source: source, problem: "it has not answered yet",
	}
	r.plugins[key], r.order = plugin, slices.Insert(r.order, 0, plugin)
	r.watchers.Go(func() { plugin.watch(ctx) })
	return nil
}

// retune takes on a source that differs at most in its period.
func (p *Plugin) retune(source Source) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	changed := p.source.RefreshPeriod != source.RefreshPeriod
	p.source.RefreshPeriod = source.RefreshPeriod
	if changed {
		p.refreshNow()
	}
	return p.source == source
}

// Remove forgets a plugin, and cuts its calls short.
func (r *Registry) Remove(key string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.plugins[key] != nil {
		r.remove(key)
		r.watchers.Go(r.Publish) // the caller may be one that must not block
	}
}

func (r *Registry) remove(key string) {
	if plugin := r.plugins[key]; plugin != nil {
		plugin.stop()
		plugin.conn.Close()
		delete(r.plugins, key)
		r.order = slices.DeleteFunc(r.order, func(p *Plugin) bool { return p == plugin })
	}
}

// Close cuts all calls short. Nothing more is reported.
func (r *Registry) Close() {
	r.mu.Lock()
	r.closed = true
	for key := range r.plugins {
		r.remove(key)
	}
	r.keepZone()
	r.mu.Unlock()
	r.watchers.Wait()
}

func (r *Registry) all() []*Plugin {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.order)
}

// AwaitProbes waits until every plugin has been probed once, or ctx ends.
func (r *Registry) AwaitProbes(ctx context.Context) {
	for _, plugin := range r.all() {
		select {
		case <-plugin.probed:
		case <-ctx.Done():
		}
	}
}

// Refresh has the plugin under a key, if there is one, probed and its limit read now. It does not wait.
func (r *Registry) Refresh(key string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if plugin := r.plugins[key]; plugin != nil {
		plugin.refreshNow()
	}
}

// HealthySince reports whether a plugin has passed a probe after a moment.
func (r *Registry) HealthySince(key string, since time.Time) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	plugin := r.plugins[key]
	if plugin == nil {
		return false
	}
	plugin.mu.Lock()
	defer plugin.mu.Unlock()
	return plugin.healthyAt.After(since)
}

// offer is one plugin's offer of one service.
type offer struct {
	plugin       *Plugin
	seen         structs.NodeCSIPlugin
	allocID      string
	problem      string
	capabilities []string
}

func (o *offer) can(capability string) bool { return slices.Contains(o.capabilities, capability) }

// outranks prefers the configuration, whose plugin a job must not displace, and then health.
func (o *offer) outranks(newer *offer) bool {
	if (o.allocID == "") != (newer.allocID == "") {
		return o.allocID == ""
	}
	return o.problem == "" && newer.problem != ""
}

// choose returns the plugin that serves an ID as its node or controller, or nil.
func choose(plugins []*Plugin, id, service string) (best *offer) {
	for _, plugin := range plugins {
		var o *offer
		switch seen := plugin.fingerprint(); {
		case seen.ID != id:
		case service == csi.TypeNode && seen.Node != nil:
			o = &offer{plugin, seen, seen.Node.AllocID, seen.Node.Problem, seen.Node.Capabilities}
		case service == csi.TypeController && seen.Controller != nil:
			o = &offer{plugin, seen, seen.Controller.AllocID, seen.Controller.Problem, seen.Controller.Capabilities}
		}
		if o != nil && (best == nil || o.outranks(best)) {
			best = o
		}
	}
	return best
}

func (r *Registry) healthy(id, service string) (*offer, error) {
	switch o := choose(r.all(), id, service); {
	case o == nil:
		return nil, csi.Errorf(csi.Unavailable, "the %s service of plugin %q does not run on this node", service, id)
	case o.problem != "":
		return nil, csi.Errorf(csi.Unavailable, "plugin %q is not healthy: %s", id, o.problem)
	default:
		return o, nil
	}
}

// Publish reports the plugins, if anything about them has changed.
func (r *Registry) Publish() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return
	}
	var ids []string
	for _, plugin := range r.order {
		ids = append(ids, plugin.Source().ID)
	}
	slices.Sort(ids)
	var layer fingerprint.Layer
	for _, id := range slices.Compact(ids) {
		shown := structs.NodeCSIPlugin{ID: id}
		if o := choose(r.order, id, csi.TypeController); o != nil {
			shown.Provider = o.seen.Provider
			shown.Version = o.seen.Version
			shown.Controller = o.seen.Controller
		}
		if o := choose(r.order, id, csi.TypeNode); o != nil {
			shown.Provider = cmp.Or(o.seen.Provider, shown.Provider)
			shown.Version = cmp.Or(o.seen.Version, shown.Version)
			shown.Node = o.seen.Node
			layer.Zone = cmp.Or(layer.Zone, csi.Zone(o.seen.Node.Topology))
		}
		layer.CSIPlugins = append(layer.CSIPlugins, shown)
	}
	layer.Zone = r.settleZone(layer.Zone)
	if !reflect.DeepEqual(layer, r.reported) {
		r.reported = layer
		r.report(layer)
	}
}

// settleZone returns the zone to report, given the one that the plugins name now.
func (r *Registry) settleZone(named string) string {
	if named != "" {
		r.keepZone()
		r.setZone(named)
	} else if r.zone != "" && r.zoneEnd == nil {
		r.zoneEnd = time.AfterFunc(zoneGrace, func() {
			r.mu.Lock()
			if r.zoneEnd != nil {
				r.setZone("")
			}
			r.mu.Unlock()
			r.Publish()
		})
	}
	return r.zone
}

func (r *Registry) keepZone() {
	if r.zoneEnd != nil {
		r.zoneEnd.Stop()
		r.zoneEnd = nil
	}
}

func (r *Registry) setZone(zone string) {
	if zone == r.zone {
		return
	}
	r.zone = zone
	if err := r.zones.Save(zoneFile, &zone); err != nil {
		r.log.Warn("cannot note the node's zone", "error", err)
	}
}
