// Package csiplugin speaks gRPC to a node's storage plugins: it watches their
// health and limits, and makes the calls of the node and of the leader.
package csiplugin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/hashicorp/go-hclog"
	"google.golang.org/grpc"
	grpcbackoff "google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/berth-scheduler/berth/internal/base/notify"
	"github.com/berth-scheduler/berth/internal/base/retry"
	"github.com/berth-scheduler/berth/internal/resource/csi"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const (
	// DefaultRefreshPeriod is how often an attach limit is read unless the Source says otherwise.
	DefaultRefreshPeriod = time.Minute
	// MaxSocketPath is the longest path that a socket can be bound or dialled by.
	MaxSocketPath = 107

	probePeriod  = 5 * time.Second
	probeTimeout = 10 * time.Second
	// maxAnswerSize leaves room for a plugin that lists all of its volumes on one page.
	maxAnswerSize = 64 << 20
)

// Source says where a plugin runs.
type Source struct {
	ID string
	// Type may be empty, for whichever services the plugin has.
	Type    string
	Socket  string
	AllocID string // empty for a plugin from the configuration
	// BaseDir is where the plugin sees its directory of mounts, if it has a file system of its own.
	BaseDir       string
	RefreshPeriod time.Duration
}

// Plugin is one running plugin.
type Plugin struct {
	conn    *grpc.ClientConn
	log     hclog.Logger
	changed func()
	stop    context.CancelFunc
	refresh chan struct{}
	probed  chan struct{} // closed after the first probe

	mu          sync.Mutex
	source      Source
	description *description // the last that was read whole
	problem     string
	healthyAt   time.Time
}

// description is what a plugin says of itself. A service that it lacks is nil.
type description struct {
	provider, version string
	controller        *structs.CSIControllerService
	node              *structs.CSINodeService
}

func connect(socket string) (*grpc.ClientConn, error) {
	return grpc.NewClient("passthrough:///localhost",
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return dial(ctx, socket) }),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           grpcbackoff.Config{BaseDelay: 100 * time.Millisecond, Multiplier: 1.6, MaxDelay: time.Second},
			MinConnectTimeout: probeTimeout,
		}),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxAnswerSize)),
	)
}

// dial also reaches a socket with a long path, which a plugin in a container has bound by a short one.
func dial(ctx context.Context, socket string) (net.Conn, error) {
	if len(socket) <= MaxSocketPath {
		return new(net.Dialer).DialContext(ctx, "unix", socket)
	}
	dir, err := os.Open(filepath.Dir(socket))
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	conn, err := new(net.Dialer).DialContext(ctx, "unix", fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), filepath.Base(socket)))
	if failed, ok := errors.AsType[*net.OpError](err); ok { // a changing number in it would change the node each time
		failed.Addr = &net.UnixAddr{Net: "unix", Name: socket}
	}
	return conn, err
}

// Source returns where the plugin runs.
func (p *Plugin) Source() Source {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.source
}

// refreshNow has the plugin probed and, if it is healthy, its attach limit read. It does not wait.
func (p *Plugin) refreshNow() {
	notify.Send(p.refresh)
}

// watch probes the plugin until ctx ends, and reads its description whenever that is due.
func (p *Plugin) watch(ctx context.Context) {
	probed := sync.OnceFunc(func() { close(p.probed) })
	defer probed()
	backoff := retry.Backoff{Limit: 2 * time.Second}
	var due time.Time
	for {
		describing := !time.Now().Before(due)
		err := p.examine(ctx, describing)
		if ctx.Err() != nil {
			return
		}
		p.setHealth(err)
		probed()

		var wait time.Duration
		if err != nil {
			due = time.Time{}
			wait = backoff.Next() // it may come back as another version
		} else {
			backoff.Reset()
			if describing {
				due = time.Now().Add(cmp.Or(p.Source().RefreshPeriod, DefaultRefreshPeriod))
			}
			wait = min(probePeriod, time.Until(due))
		}
		select {
		case <-ctx.Done():
			return
		case <-p.refresh:
			due = time.Time{}
		case <-time.After(wait):
		}
	}
}

// examine returns why the plugin is not healthy.
func (p *Plugin) examine(ctx context.Context, describing bool) error {
	if err := p.probe(ctx); err != nil || !describing {
		return err
	}
	fresh, err := p.describe(ctx)
	p.mu.Lock()
	defer p.mu.Unlock()
	old := p.description
	switch {
	case old == nil && err != nil:
		return err
	case err != nil:
		if ctx.Err() == nil {
			p.log.Warn("cannot read the plugin's attach limit; keeping the last", "error", err)
		}
		return nil
	case old != nil && old.node != nil && fresh.node != nil && old.node.MaxVolumes != fresh.node.MaxVolumes:
		p.log.Info("the plugin's attach limit changed", "from", old.node.MaxVolumes, "to", fresh.node.MaxVolumes)
	}
	p.description = fresh
	return nil
}

func (p *Plugin) probe(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	answer, err := spec.NewIdentityClient(p.conn).Probe(ctx, &spec.ProbeRequest{})
	switch {
	case err != nil:
		return fmt.Errorf("its probe failed: %w", failure(err))
	case answer.GetReady() != nil && !answer.GetReady().GetValue():
		return errors.New("it says that it is not ready")
	}
	return nil
}

func (p *Plugin) setHealth(err error) {
	p.mu.Lock()
	was := p.problem
	p.problem = ""
	if err != nil {
		p.problem = err.Error()
	} else {
		p.healthyAt = time.Now()
	}
	starting := p.healthyAt.IsZero() && p.source.AllocID != ""
	p.mu.Unlock()
	switch {
	case err == nil && was != "":
		p.log.Info("the plugin is healthy")
	case err != nil && was != err.Error() && !starting:
		p.log.Warn("the plugin is not healthy", "error", err)
	}
	p.changed()
}

func (p *Plugin) describe(ctx context.Context) (*description, error) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	identity := spec.NewIdentityClient(p.conn)
	info, err := identity.GetPluginInfo(ctx, &spec.GetPluginInfoRequest{})
	if err != nil {
		return nil, fmt.Errorf("GetPluginInfo: %w", failure(err))
	}
	offered, err := identity.GetPluginCapabilities(ctx, &spec.GetPluginCapabilitiesRequest{})
	if err != nil {
		return nil, fmt.Errorf("GetPluginCapabilities: %w", failure(err))
	}
	shared := names(nil, offered.GetCapabilities(), func(c *spec.PluginCapability) fmt.Stringer { return c.GetService().GetType() })

	d := &description{provider: info.GetName(), version: info.GetVendorVersion()}
	kind := p.Source().Type
	lacks := func(err error) bool { return kind == "" && csi.CodeOf(err) == csi.Unimplemented }
	if kind == csi.TypeController || kind != csi.TypeNode && slices.Contains(shared, csi.HasController) {
		d.controller, err = p.describeController(ctx, shared)
		if err != nil && !lacks(err) {
			return nil, err
		}
	}
	if kind != csi.TypeController {
		d.node, err = p.describeNode(ctx, shared)
		if err != nil && (!lacks(err) || d.controller == nil) {
			return nil, err
		}
	}
	return d, nil
}

func (p *Plugin) describeController(ctx context.Context, shared []string) (*structs.CSIControllerService, error) {
	own, err := spec.NewControllerClient(p.conn).ControllerGetCapabilities(ctx, &spec.ControllerGetCapabilitiesRequest{})
	if err != nil {
		return nil, fmt.Errorf("ControllerGetCapabilities: %w", failure(err))
	}
	typeOf := func(c *spec.ControllerServiceCapability) fmt.Stringer { return c.GetRpc().GetType() }
	return &structs.CSIControllerService{
		Capabilities: names(shared, own.GetCapabilities(), typeOf),
	}, nil
}

func (p *Plugin) describeNode(ctx context.Context, shared []string) (*structs.CSINodeService, error) {
	node := spec.NewNodeClient(p.conn)
	own, err := node.NodeGetCapabilities(ctx, &spec.NodeGetCapabilitiesRequest{})
	if err != nil {
		return nil, fmt.Errorf("NodeGetCapabilities: %w", failure(err))
	}
	info, err := node.NodeGetInfo(ctx, &spec.NodeGetInfoRequest{})
	switch {
	case err != nil:
		return nil, fmt.Errorf("NodeGetInfo: %w", failure(err))
	case info.GetNodeId() == "" || info.GetMaxVolumesPerNode() < 0:
		return nil, errors.New("NodeGetInfo gave no node ID, or a negative limit")
	}
	typeOf := func(c *spec.NodeServiceCapability) fmt.Stringer { return c.GetRpc().GetType() }
	return &structs.CSINodeService{
		Capabilities: names(shared, own.GetCapabilities(), typeOf),
		NodeID:       info.GetNodeId(), MaxVolumes: info.GetMaxVolumesPerNode(),
		Topology: csi.Lower(info.GetAccessibleTopology().GetSegments()),
	}, nil
}

// names adds the names of capabilities to others. They are sorted, so that a plugin's order does not change the node.
func names[T any](others []string, capabilities []T, name func(T) fmt.Stringer) []string {
	all := slices.Clone(others)
	for _, capability := range capabilities {
		if name := name(capability).String(); name != "UNKNOWN" {
			all = append(all, name)
		}
	}
	slices.Sort(all)
	return slices.Compact(all)
}

// fingerprint returns the plugin as the servers are to see it.
func (p *Plugin) fingerprint() structs.NodeCSIPlugin {
	p.mu.Lock()
	defer p.mu.Unlock()
	d := p.description
	if d == nil {
		d = &description{}
		if p.source.Type != csi.TypeController {
			d.node = &structs.CSINodeService{}
		}
		if p.source.Type == csi.TypeController || p.source.Type == csi.TypeMonolith {
			d.controller = &structs.CSIControllerService{}
		}
	}
	shown := structs.NodeCSIPlugin{ID: p.source.ID, Provider: d.provider, Version: d.version}
	if d.controller != nil {
		shown.Controller = new(*d.controller)
		shown.Controller.AllocID, shown.Controller.Problem = p.source.AllocID, p.problem
	}
	if d.node != nil {
		shown.Node = new(*d.node)
		shown.Node.AllocID, shown.Node.Problem = p.source.AllocID, p.problem
	}
	return shown
}
