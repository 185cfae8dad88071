// Package services follows a node's allocations: it works out the services that
// they offer, runs their checks, and evaluates their health. What the servers
// must hear of that waits in outboxes.
package services

import (
	"context"
	"net/netip"
	"slices"
	"sync"

	"github.com/hashicorp/go-hclog"

	"github.com/berth-scheduler/berth/client/internal/alloc/runner"
	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/base/notify"
	"github.com/berth-scheduler/berth/internal/resource/directory"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Config is what a Keeper needs of its node.
type Config struct {
	Node func() *structs.Node
	// Restart restarts a task of an allocation, or all of them if task is empty.
	Restart func(ctx context.Context, allocID, task, reason string, asFailure bool) error
	// AwaitCallers, which may be nil, returns once no node sends new calls to some withdrawn instances.
	AwaitCallers func(context.Context, []directory.InstanceKey)
	Log          hclog.Logger
}

// Keeper has a tracker for each allocation that has services, or whose health is awaited.
type Keeper struct {
	Reports *Outbox[structs.ServiceReport]
	Health  *Outbox[structs.AllocHealth]

	config  Config
	posted  chan struct{}
	ctx     context.Context // of the trackers, which begin before Run
	cancel  context.CancelFunc
	running sync.WaitGroup

	mu           sync.Mutex
	trackers     map[string]*tracker
	address      netip.Addr // the node's, at the last Repeat
	clusterCIDRs []netip.Prefix
}

// New returns a Keeper that attends to what it observes until Run returns.
func New(config Config) *Keeper {
	k := &Keeper{config: config, posted: make(chan struct{}, 1), trackers: map[string]*tracker{}}
	k.Reports, k.Health = newOutbox[structs.ServiceReport](k.posted), newOutbox[structs.AllocHealth](k.posted)
	k.ctx, k.cancel = context.WithCancel(context.Background())
	return k
}

// Run returns once ctx has ended and every check has stopped. The services stay
// registered, since their tasks outlive the agent.
func (k *Keeper) Run(ctx context.Context) {
	<-ctx.Done()
	k.mu.Lock()
	k.cancel()
	k.mu.Unlock()
	k.running.Wait()
}

// Observe takes each new status of an allocation. It does not block.
func (k *Keeper) Observe(status runner.Status) {
	id := status.Alloc.ID
	k.mu.Lock()
	defer k.mu.Unlock()
	t := k.trackers[id]
	if t == nil {
		_, awaited := status.Alloc.AwaitsHealth()
		if k.ctx.Err() != nil || status.Report.Vacated || !awaited && !mayBeRegistered(status) {
			return
		}
		t = newTracker(k, status)
		k.trackers[id] = t
		k.running.Go(func() {
			t.run(k.ctx)
			k.drop(id)
		})
	}
	select {
	case <-t.updates: // only the latest matters
	default:
	}
	t.updates <- status
}

// mayBeRegistered holds too for an allocation that was updated in place, and so
// may have lost its services while no agent was there to say so.
func mayBeRegistered(status runner.Status) bool {
	for range status.Group.AllServices() {
		return true
	}
	return status.Alloc.JobModifyIndex > status.Alloc.CreateIndex
}

func (k *Keeper) drop(allocID string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	delete(k.trackers, allocID)
	k.Reports.retire(allocID)
	k.Health.retire(allocID)
}

// Checks returns the state of an allocation's checks, by their IDs.
func (k *Keeper) Checks(allocID string) map[string]api.CheckStatus {
	k.mu.Lock()
	defer k.mu.Unlock()
	if t := k.trackers[allocID]; t != nil {
		return *t.shown.Load()
	}
	return map[string]api.CheckStatus{}
}

// Posted signals that something has become due in an outbox.
func (k *Keeper) Posted() <-chan struct{} { return k.posted }

// Repeat makes everything that still holds due again, for servers that may have lost it.
// It follows each registration of the node, whose address may have changed with that.
func (k *Keeper) Repeat() {
	k.followAddress(defaultAddress(k.config.Node()))
	k.Reports.repeat()
	k.Health.repeat()
}

// followAddress moves the services that have no port, and so are at the node's own address.
func (k *Keeper) followAddress(address netip.Addr) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if address == k.address {
		return
	}
	k.address = address
	for _, t := range k.trackers {
		notify.Send(t.readdressed)
	}
}

// FollowDirectory moves the services on the bridge to their own addresses once the cluster has a network.
func (k *Keeper) FollowDirectory(update *directory.Update) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	if cidrs := update.All.Settings.ClusterCIDRs; !slices.Equal(cidrs, k.clusterCIDRs) {
		k.clusterCIDRs = cidrs
		for _, t := range k.trackers {
			notify.Send(t.readdressed)
		}
	}
	return nil
}

func (k *Keeper) clusterNetwork() []netip.Prefix {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.clusterCIDRs
}
