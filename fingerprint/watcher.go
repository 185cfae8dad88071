package fingerprint

import (
	"context"
	"fmt"
	"net/netip"
	"reflect"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/berth-scheduler/berth/fingerprint/internal/probe"
	"github.com/berth-scheduler/berth/internal/base/notify"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// tick is how often the most eager probes run.
const tick = 500 * time.Millisecond

// Watcher keeps a node's description current.
type Watcher struct {
	config  Config
	log     hclog.Logger
	node    atomic.Pointer[structs.Node]
	changed chan struct{}
	refresh chan struct{}

	// probing guards the probes and their layers.
	probing sync.Mutex
	sources []*source
	cni     *probe.CNI
	// followLinks is nil if the sources are not a host's.
	followLinks func() (stop func())
}

// source is a probe and the last good layer that it reported.
type source struct {
	name string
	// every is the number of ticks between runs. At 0 it runs only on Refresh.
	every int
	// run probes the host. If fresh, it trusts nothing that it has cached. It is
	// nil for a source that reports by itself.
	run func(ctx context.Context, fresh bool) (Layer, error)

	layer   Layer
	failure string // logged once, not at every tick
}

// New runs every probe once, and fails if one does: there is no good layer to
// fall back on yet. log may be nil.
func New(config Config, log hclog.Logger, allocations Allocations) (*Watcher, error) {
	if runtime.GOOS != "linux" {
		return nil, fmt.Errorf("a client needs Linux, not %s: run only the server and the CLI here", runtime.GOOS)
	}
	if err := config.Validate(); err != nil {
		return nil, err
	}
	config = config.WithDefaults()
	if log == nil {
		log = hclog.NewNullLogger()
	}
	p := newProbes(config, allocations)
	w, err := newWatcher(config, log, p.sources())
	if err == nil {
		w.followLinks = p.followLinks
		w.cni = &p.cni
	}
	return w, err
}

func newWatcher(config Config, log hclog.Logger, sources []*source) (*Watcher, error) {
	w := &Watcher{config: config, log: log, sources: sources, changed: make(chan struct{}, 1), refresh: make(chan struct{}, 1)}
	for _, s := range sources {
		var err error
		s.layer, err = s.run(context.Background(), true)
		if err != nil {
			return nil, fmt.Errorf("fingerprint %s: %w", s.name, err)
		}
	}
	w.publish()
	return w, nil
}

// Node returns the current description, without an ID. The caller may set the
// node's own fields, but must not change the maps and slices they refer to.
func (w *Watcher) Node() *structs.Node {
	node := *w.node.Load()
	return &node
}

// Changed receives after Node's result has changed. It holds one signal, for one reader.
func (w *Watcher) Changed() <-chan struct{} { return w.changed }

// Refresh asks Run to repeat every probe now. It does not wait.
func (w *Watcher) Refresh() { notify.Send(w.refresh) }

// Run repeats the probes until ctx ends. Call it once.
func (w *Watcher) Run(ctx context.Context) {
	if w.followLinks != nil {
		stop := w.followLinks()
		defer stop()
	}
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for ticks := 1; ; ticks++ {
		fresh := false
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		case <-w.refresh:
			fresh = true
		}
		w.probing.Lock()
		w.repeat(ctx, fresh, func(s *source) bool { return fresh || s.every > 0 && ticks%s.every == 0 })
		w.probing.Unlock()
	}
}

// SetBridge replaces the configured subnets of the bridge with those that it has,
// which may be none. A problem that is not empty keeps new work from the bridge.
// Node reflects both when it returns.
func (w *Watcher) SetBridge(subnets []netip.Prefix, problem string) {
	w.probing.Lock()
	defer w.probing.Unlock()
	w.cni.Bridge.Subnets, w.cni.BridgeProblem = slices.Clone(subnets), problem
	w.repeat(context.Background(), false, func(s *source) bool { return s.name == cniSource })
}

// Report sets the layer of a source outside this package, such as a task driver,
// in place of the one last reported under that name. Node reflects it when Report
// returns. The layer must not be changed afterwards.
func (w *Watcher) Report(name string, layer Layer) {
	w.probing.Lock()
	defer w.probing.Unlock()
	i := slices.IndexFunc(w.sources, func(s *source) bool { return s.run == nil && s.name == name })
	if i < 0 {
		i = len(w.sources)
		w.sources = append(w.sources, &source{name: name})
	}
	w.sources[i].layer = layer
	if w.publish() {
		notify.Send(w.changed)
	}
}

func (w *Watcher) repeat(ctx context.Context, fresh bool, due func(*source) bool) {
	differs := false
	for _, s := range w.sources {
		if s.run != nil && due(s) {
			differs = w.probe(ctx, s, fresh) || differs
		}
	}
	if differs && w.publish() {
		notify.Send(w.changed)
	}
}

// probe runs one source and reports whether its layer changed.
func (w *Watcher) probe(ctx context.Context, s *source, fresh bool) bool {
	layer, err := s.run(ctx, fresh)
	if ctx.Err() != nil {
		return false // An interrupted probe says nothing about the host.
	}
	if err != nil {
		if s.failure != err.Error() {
			w.log.Warn("probe failed; keeping its last result", "probe", s.name, "error", err)
		}
		s.failure = err.Error()
		return false
	}
	same := reflect.DeepEqual(layer, s.layer)
	s.layer, s.failure = layer, ""
	return !same
}

// publish merges the layers and reports whether the node changed.
func (w *Watcher) publish() bool {
	layers := make([]Layer, len(w.sources))
	for i, s := range w.sources {
		layers[i] = s.layer
	}
	node := Merge(w.config, layers...)
	old := w.node.Swap(node)
	w.logNetworks(old, node)
	return !reflect.DeepEqual(old, node)
}
