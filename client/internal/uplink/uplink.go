// Package uplink keeps a node and the servers in step: it registers, sends
// heartbeats and reports, and follows the node's assignments.
package uplink

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/berth-scheduler/berth/client/internal/alloc/fleet"
	"github.com/berth-scheduler/berth/client/internal/health/services"
	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/base/keylock"
	"github.com/berth-scheduler/berth/internal/base/notify"
	"github.com/berth-scheduler/berth/internal/base/retry"
	"github.com/berth-scheduler/berth/internal/transport/rpc"
	"github.com/berth-scheduler/berth/internal/transport/tokens"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const (
	callTimeout = 15 * time.Second
	// maxBatch keeps a report, and the Raft entry it becomes, small.
	maxBatch = 256
)

// errOtherCluster is for servers that know the node from an earlier time, and so answer without a registration.
var errOtherCluster = errkind.New(errkind.NotFound, "the server is not of the cluster that last accepted the node")

// Config is what an Uplink connects.
type Config struct {
	RPC         *rpc.Client
	Servers     *Servers
	Cluster     *Cluster
	Credentials rpc.Credentials
	IntroToken  func(context.Context) (string, error) // may be nil
	Node        func() *structs.Node
	NodeChanged <-chan struct{}
	Fleet       *fleet.Fleet
	Services    *services.Keeper
	Log         hclog.Logger
}

// Uplink is a node's conversation with the servers.
type Uplink struct {
	Config
	registered chan struct{} // closed after the first registration
	reopened   chan struct{} // closed once the last agent's drain, if any, is undone

	// Each of these holds one signal.
	outdated chan struct{} // the servers do not know the node as it is
	troubled chan struct{} // a call failed, so the connection may be new

	taskTokens     tokens.Batcher
	templateTokens tokens.Templates

	verifying keylock.Locks[string]
	verified  atomic.Pointer[string] // the last session found to lead to the node's cluster

	mu sync.Mutex
	// restartWatch makes the watch ask for all assignments again.
	restartWatch context.CancelFunc
}

// New returns an Uplink that is idle until Run.
func New(config Config) *Uplink {
	return &Uplink{
		Config: config, registered: make(chan struct{}), reopened: make(chan struct{}), restartWatch: func() {},
		outdated: make(chan struct{}, 1), troubled: make(chan struct{}, 1),
		taskTokens: tokens.Batcher{RPC: config.RPC, Credentials: config.Credentials, Timeout: callTimeout},
	}
}

// Registered is closed once the servers have accepted the node.
func (u *Uplink) Registered() <-chan struct{} { return u.registered }

// Run talks to the servers until ctx ends.
func (u *Uplink) Run(ctx context.Context) {
	var loops sync.WaitGroup
	defer loops.Wait()
	loops.Go(func() { u.holdLease(ctx) })
	select {
	case <-u.registered:
		loops.Go(func() { u.watch(ctx) })
		loops.Go(func() { u.keepSending(ctx, "report the node's allocations", u.Fleet.Reported(), u.sendReports) })
		loops.Go(func() {
			u.keepSending(ctx, "report the node's services and health", u.Services.Posted(), u.sendServicesAndHealth)
		})
		loops.Go(func() { u.reopen(ctx) })
	case <-ctx.Done():
	}
}

func (u *Uplink) watch(ctx context.Context) {
	attempts := retry.Attempts{Log: u.Log, Goal: "fetch the node's allocations"}
	for ctx.Err() == nil {
		round, restart := context.WithCancel(ctx)
		u.mu.Lock()
		u.restartWatch = restart
		u.mu.Unlock()
		if err := u.follow(round, &attempts); round.Err() == nil {
			u.alert(err)
			attempts.Wait(round, err)
		}
		restart()
	}
}

// follow applies all assignments and then each change, until a call fails.
func (u *Uplink) follow(ctx context.Context, attempts *retry.Attempts) error {
	request := &rpc.WatchRequest{Credentials: u.Credentials}
	for {
		call, cancel := context.WithTimeout(ctx, rpc.WatchTimeout+callTimeout)
		assignments, err := rpc.WatchAssignments(call, u.RPC, request)
		cancel()
		if err != nil {
			return err
		}
		if assignments.Cluster != u.Cluster.id() {
			return errOtherCluster
		}
		attempts.Succeeded()
		u.Fleet.Apply(assignments)
		request.After = max(assignments.Index, 1)
	}
}

// keepSending calls send after each signal on posted. It needs no timer to batch: what comes during one call goes in the next.
func (u *Uplink) keepSending(ctx context.Context, goal string, posted <-chan struct{}, send func(context.Context) error) {
	attempts := retry.Attempts{Log: u.Log, Goal: goal}
	for ctx.Err() == nil {
		if err := send(ctx); err != nil {
			attempts.Wait(ctx, err)
			continue
		}
		attempts.Succeeded()
		select {
		case <-ctx.Done():
		case <-posted:
		}
	}
}

func (u *Uplink) sendReports(ctx context.Context) error {
	err := u.Flush(ctx)
	if err != nil {
		u.alert(err)
	}
	return err
}

// Flush sends reports until none is due or a call fails. It is for use after Run.
func (u *Uplink) Flush(ctx context.Context) error {
	for {
		due := u.Fleet.Due(maxBatch)
		if len(due) == 0 {
			return nil
		}
		request := &rpc.ReportRequest{Credentials: u.Credentials}
		for _, report := range due {
			request.Reports = append(request.Reports, *report)
		}
		call, cancel := context.WithTimeout(ctx, callTimeout)
		_, err := rpc.Report.Call(call, u.RPC, request)
		cancel()
		if err != nil {
			return err
		}
		u.Fleet.Acknowledge(due)
	}
}

// alert has the lease renewed now, which also tells a new server where the node is.
func (u *Uplink) alert(err error) {
	if errkind.KindOf(err) == errkind.NotFound {
		notify.Send(u.outdated)
	} else {
		notify.Send(u.troubled)
	}
}

// Reregister has the node's description sent again. It does not wait.
func (u *Uplink) Reregister() { notify.Send(u.outdated) }
