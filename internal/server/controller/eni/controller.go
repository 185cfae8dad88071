// Package eni is the leader's side of network mode eni in a cloud. It keeps the
// nodes' capacities and the subnets' pools up to date, and brings each
// allocation's interface to where the state wants it.
//
// What it keeps in memory only saves time: a new leader starts from the state
// and the cloud alone.
package eni

import (
	"context"
	"errors"
	"net/netip"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/berth-scheduler/berth/internal/base/uuid"
	"github.com/berth-scheduler/berth/internal/cloud"
	"github.com/berth-scheduler/berth/internal/server/controller"
	"github.com/berth-scheduler/berth/internal/server/state"
)

// Config is what the controller works with.
type Config struct {
	Cloud    cloud.Provider
	Settings cloud.Settings
	Store    *state.Store
	// Write returns once the command is applied to Store.
	Write func(context.Context, state.Command) error
	// ConfirmLeading returns nil if no other server had been elected when it was called.
	ConfirmLeading func(context.Context) error
	Log            hclog.Logger
}

type manager struct {
	Config
	cluster string
	// resurvey asks for a survey before its time.
	resurvey chan struct{}
	// slots bounds the allocations that call the cloud at once. Without it they
	// would share the rate evenly, and all finish last.
	slots semaphore
	// choosing is held from the choice of a device index or VLAN until it is stored.
	choosing semaphore
	// pooling is held from the making of a subnet's pool until it is stored.
	pooling semaphore

	// deleted has the interfaces that lists may still show, and refused the
	// addresses that are taken though no list may show it.
	deleted recent[string]
	refused recent[netip.Addr]
}

const (
	concurrentAllocs = 16
	// refusalPeriods is for how many refresh periods a refused address is left alone.
	refusalPeriods = 10
)

// Run does the controller's work until ctx ends. The caller leads the cluster.
func Run(ctx context.Context, config Config) {
	c := &manager{
		Config: config, cluster: config.Store.Snapshot().Cluster().ID,
		resurvey: make(chan struct{}, 1), slots: make(semaphore, concurrentAllocs),
		choosing: make(semaphore, 1), pooling: make(semaphore, 1),
	}
	c.deleted.lifetime = 2 * config.Settings.RefreshPeriod
	c.refused.lifetime = refusalPeriods * config.Settings.RefreshPeriod
	var loops sync.WaitGroup
	loops.Go(func() { c.keepSurveying(ctx) })
	loops.Go(func() { c.watchNodes(ctx) })
	loops.Go(func() { c.dispatch(ctx) })
	loops.Wait()
}

// follow calls visit now, and after each change to the topic, but with a pause
// between calls, since each reads a whole table.
func (c *manager) follow(ctx context.Context, topic state.Topic, pause time.Duration, visit func(*state.Snapshot)) {
	loop := controller.Loop{Store: c.Store, Topic: topic, Gap: pause}
	loop.Run(ctx, func(context.Context) (time.Time, error) {
		visit(c.Store.Snapshot())
		return time.Time{}, nil
	})
}

// errNotYet is for work that is under way in the cloud.
var errNotYet = errors.New("the cloud has not finished yet")

// grace gives a new thing time to show in the cloud's lists, before it is taken not to exist.
type grace struct{ since time.Time }

// spent reports whether the first call was at least limit ago.
func (g *grace) spent(limit time.Duration) bool {
	if g.since.IsZero() {
		g.since = time.Now()
	}
	return time.Since(g.since) >= limit
}

// semaphore serves in the order of arrival, and may be held while the cloud or the log is waited for.
type semaphore chan struct{}

func (s semaphore) acquire(ctx context.Context) error {
	select {
	case s <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s semaphore) release() { <-s }

func newStamp() state.Stamp { return state.Stamp{Time: time.Now().UnixNano(), Seed: uuid.New()} }
