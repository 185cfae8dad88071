// Package client is the node side of Berth: it registers the machine with the
// servers, runs the allocations they assign, and reports on them.
//
// Tasks are children of a supervisor process, so they outlive the client. The
// supervisor is the running program, executed again; importing this package is
// all that the program has to do for that.
package client

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/berth-scheduler/berth/client/internal/alloc/fleet"
	"github.com/berth-scheduler/berth/client/internal/alloc/render"
	"github.com/berth-scheduler/berth/client/internal/alloc/runner"
	"github.com/berth-scheduler/berth/client/internal/driver"
	"github.com/berth-scheduler/berth/client/internal/driver/cgroup"
	"github.com/berth-scheduler/berth/client/internal/driver/supervisor"
	"github.com/berth-scheduler/berth/client/internal/health/services"
	"github.com/berth-scheduler/berth/client/internal/nodeapi"
	"github.com/berth-scheduler/berth/client/internal/nodeapi/hoststats"
	"github.com/berth-scheduler/berth/client/internal/nodeapi/nodemeta"
	"github.com/berth-scheduler/berth/client/internal/uplink"
	"github.com/berth-scheduler/berth/fingerprint"
	"github.com/berth-scheduler/berth/internal/auth/consent"
	"github.com/berth-scheduler/berth/internal/base/durable"
	"github.com/berth-scheduler/berth/internal/spec/template"
	"github.com/berth-scheduler/berth/internal/transport/rpc"
	"github.com/berth-scheduler/berth/internal/transport/tlsconf"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const (
	// teardownGrace is what StopTasksOnExit allows beyond the tasks' kill timeouts.
	teardownGrace = time.Minute
	// lastReportTimeout bounds the last report, since the servers may be gone.
	lastReportTimeout = 2 * time.Second
)

// Client is one node.
type Client struct {
	config      Config
	lock        *os.File
	credentials rpc.Credentials
	consent     consent.Attributes

	supervisor *supervisor.Client
	fleet      *fleet.Fleet
	watcher    *fingerprint.Watcher
	meta       *nodemeta.Store
	networking networking
	storage    storage
	services   *services.Keeper
	kinds      []driver.Kind
	drivers    map[string]driver.Fingerprinted // those that could be opened, by name
	rpc        *rpc.Client
	uplink     *uplink.Uplink
}

// New locks and reads the state directory and fingerprints the machine. State
// that is damaged, or from a newer version, is refused and left untouched. The
// lock is held until Run returns.
func New(config Config) (*Client, error) {
	if runtime.GOOS != "linux" {
		return nil, fmt.Errorf("a client runs only on Linux: on %s, run a server or the CLI", runtime.GOOS)
	}
	config, err := config.complete()
	if err != nil {
		return nil, err
	}
	// The allocation directory comes first, so that a shared parent is searchable.
	if err := errors.Join(os.MkdirAll(config.AllocDir, 0o711), os.MkdirAll(config.StateDir, 0o700)); err != nil {
		return nil, fmt.Errorf("create the client's directories: %w", err)
	}
	c := &Client{config: config, consent: config.consent()}
	c.lock, err = durable.Lock(config.StateDir)
	if errors.Is(err, durable.ErrLocked) {
		return nil, fmt.Errorf("another agent is using %s: stop it, or give this one a data_dir of its own", config.StateDir)
	} else if err != nil {
		return nil, err
	}
	if err := c.assemble(); err != nil {
		durable.Unlock(c.lock)
		return nil, err
	}
	return c, nil
}

func (c *Client) assemble() (err error) {
	config, log := c.config, c.config.Logger
	config.Node, err = config.Node.WithPinnableCores(cgroup.Host().Pinnable(config.Exec.CgroupParent))
	if err != nil {
		return err
	}
	c.credentials, err = loadIdentity(config.StateDir)
	if err != nil {
		return err
	}
	c.supervisor, err = supervisor.NewClient(filepath.Join(config.StateDir, "supervisor"), log)
	if err != nil {
		return err
	}
	drivers, err := c.openDrivers()
	if err != nil {
		return err
	}
	if err := c.openStorage(); err != nil {
		return err
	}
	template.KeepSpare()
	c.rpc = rpc.NewClient(config.Servers, tlsconf.NodeGuard(config.TLS))
	c.fleet, err = fleet.Open(runner.Host{
		StateDir: config.StateDir, AllocDir: config.AllocDir, MaxKillTimeout: config.MaxKillTimeout,
		Consent: c.consent, DeniedEnv: config.Restrictions.DeniedEnv,
		Drivers: drivers, Network: c.startNetworking(), Node: c.node, Log: log,
		API:       render.NewShared(func(ctx context.Context) (net.Conn, error) { return c.uplink.DialAPI(ctx) }),
		Artifacts: config.Artifacts.WithDefaults(), Templates: config.Templates,
		Observe: c.withPluginTasks(c.keepServices()), Volumes: c.storage.volumes, Disks: remoteDisks{c},
		AwaitListing: func(ctx context.Context, allocID string, networks []structs.AllocNetwork) error {
			return c.networking.link.AwaitListing(ctx, allocID, networks)
		},
		AwaitWithdrawal: func(ctx context.Context, allocID string) { c.services.AwaitWithdrawal(ctx, allocID) },
		Sign: func(ctx context.Context, allocID, task string, names []string) (map[string]string, error) {
			return c.uplink.Sign(ctx, allocID, task, names)
		},
		SignForTemplates: func(ctx context.Context, allocID string, task *structs.Task, refused string) (string, error) {
			return c.uplink.SignForTemplates(ctx, allocID, task, refused)
		},
	}, config.GCMaxAllocs, config.GCDiskUsage)
	if err != nil {
		return err
	}
	c.watcher, err = fingerprint.New(config.Node, log.Named("fingerprint"), c.ownAllocations())
	if err != nil {
		return err
	}
	c.fingerprintDrivers()
	c.meta, err = nodemeta.Open(config.StateDir, c.watcher.Node().Meta, func() { c.uplink.Reregister() })
	if err != nil {
		return err
	}
	if err := c.startENI(); err != nil {
		return err
	}
	if err := c.openOverlay(); err != nil {
		return err
	}
	servers, err := uplink.RecallServers(config.StateDir, config.Servers, c.rpc)
	if err != nil {
		return err
	}
	cluster, err := uplink.RecallCluster(config.StateDir)
	if err != nil {
		return err
	}
	c.uplink = uplink.New(uplink.Config{
		RPC: c.rpc, Servers: servers, Credentials: c.credentials, Node: c.node, NodeChanged: c.watcher.Changed(),
		Cluster: cluster, Fleet: c.fleet, Services: c.services, Log: log, IntroToken: config.IntroToken,
	})
	return nil
}

func (c *Client) node() *structs.Node {
	node := c.watcher.Node()
	node.ID, node.Meta = c.credentials.NodeID, c.meta.Get().Meta
	return node
}

// Run serves until ctx ends. It returns an error only if StopTasksOnExit is set
// and something could not be torn down. Call it once.
func (c *Client) Run(ctx context.Context) error {
	defer durable.Unlock(c.lock)
	defer c.supervisor.Close()
	defer c.rpc.Close()
	defer c.networking.manager.LeaveNames()

	attending, leave := context.WithCancel(context.WithoutCancel(ctx))
	defer leave()
	c.startStorage(ctx, attending)
	c.fleet.Start(attending)

	var loops sync.WaitGroup
	loops.Go(func() { c.watcher.Run(ctx) })
	loops.Go(func() { c.watchDrivers(ctx) })
	loops.Go(func() { c.uplink.Run(ctx) })
	loops.Go(func() { c.fleet.Collect(ctx, c.uplink.ReviewEnded) })
	loops.Go(func() { c.reclaim(ctx) })
	loops.Go(func() { c.fleet.WatchSilence(ctx) })
	loops.Go(func() { c.fleet.KeepCores(ctx) })
	loops.Go(func() { c.runNetworking(ctx) })
	loops.Go(func() { c.services.Run(ctx) })
	loops.Go(func() { c.serveHTTP(ctx) })
	loops.Wait()

	if !c.config.StopTasksOnExit {
		leave()
		return c.fleet.Wait()
	}
	return c.stopTasks(attending, leave)
}

func (c *Client) stopTasks(attending context.Context, leave context.CancelFunc) error {
	// A leader, the other tasks and the sidecars are killed one after another.
	limit := 3*c.config.MaxKillTimeout + teardownGrace
	defer time.AfterFunc(limit, leave).Stop()
	c.fleet.Abort()
	err := c.fleet.Wait()
	if attending.Err() != nil {
		return errors.Join(err, fmt.Errorf("some allocations were still not released after %v", limit))
	}
	reporting, cancel := context.WithTimeout(attending, lastReportTimeout)
	defer cancel()
	if err := c.uplink.Flush(reporting); err != nil {
		c.config.Logger.Debug("the servers did not get the last reports", "error", err)
	}
	return err
}

func (c *Client) serveHTTP(ctx context.Context) {
	node := nodeapi.Node{
		Lookup: c.fleet.Lookup, Tasks: c.fleet, Checks: c.services.Checks, Meta: c.meta, DisableExec: c.config.DisableRemoteExec,
		Host: &hoststats.Collector{AllocDir: c.config.AllocDir, Node: c.node}, Drops: c.dropsOf,
	}
	server := &http.Server{
		Handler:           c.withDisks(c.withPluginCalls(nodeapi.Handler(node))),
		ReadHeaderTimeout: 10 * time.Second,
		BaseContext:       func(net.Listener) context.Context { return ctx },
		ErrorLog:          c.config.Logger.StandardLogger(&hclog.StandardLoggerOptions{ForceLevel: hclog.Warn}),
	}
	context.AfterFunc(ctx, func() { server.Close() })
	if err := server.Serve(c.rpc.HTTPListener()); ctx.Err() == nil {
		c.config.Logger.Error("the node no longer serves logs and files", "error", err)
	}
}

// Reload fingerprints the machine again now. It does not wait.
func (c *Client) Reload() { c.watcher.Refresh() }

// NodeID returns the node's ID, which lasts as long as its state directory.
func (c *Client) NodeID() string { return c.credentials.NodeID }

// Registered is closed once the servers have first accepted the node.
func (c *Client) Registered() <-chan struct{} { return c.uplink.Registered() }
