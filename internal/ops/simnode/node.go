package simnode

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/base/retry"
	"github.com/berth-scheduler/berth/internal/transport/rpc"
	"github.com/berth-scheduler/berth/internal/transport/tokens"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// node keeps no account of its allocations: each report follows from what the
// server says of one, so a new run takes up where the last one ended.
type node struct {
	spec        *structs.Node
	credentials rpc.Credentials
	introToken  string
	client      *rpc.Client
	log         hclog.Logger
	complaints  *throttle // shared by the fleet

	templates tokens.Templates

	mu sync.Mutex
	// restartWatch has all assignments fetched again. The servers may have taken
	// a node that registers for down, and its allocations for unknown.
	restartWatch context.CancelFunc
}

func (n *node) register(ctx context.Context) (*rpc.Lease, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	// It holds nothing that the servers do not count, since it keeps no account.
	lease, err := rpc.Register.Call(ctx, n.client, &rpc.RegisterRequest{Credentials: n.credentials, Node: n.spec, IntroToken: n.introToken})
	if err != nil {
		return nil, err
	}
	n.client.Learn(lease.Servers)
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.restartWatch != nil {
		n.restartWatch()
	}
	return lease, nil
}

// beat gives up on a silent server in time to reach another. It is more patient
// than a real node, because giving up cuts off every node on the connection.
func (n *node) beat(ctx context.Context, ttl time.Duration) (*rpc.Lease, error) {
	ctx, cancel := context.WithTimeout(ctx, max(ttl/2, minHeartbeatTimeout))
	defer cancel()
	lease, err := rpc.Heartbeat.Call(ctx, n.client, &n.credentials)
	if err == nil {
		n.client.Learn(lease.Servers)
	}
	return lease, err
}

func (n *node) heartbeat(ctx context.Context, ttl time.Duration) error {
	// Heartbeats come between a quarter and half of the way through the lease, so that nodes drift apart.
	for retry.Sleep(ctx, max(ttl/2-rand.N(ttl/4+1), minHeartbeat)) {
		err := n.persist(ctx, func() error {
			lease, err := n.beat(ctx, ttl)
			if errkind.KindOf(err) == errkind.NotFound {
				lease, err = n.register(ctx)
			}
			if err == nil {
				ttl = lease.TTL()
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return ctx.Err()
}

func (n *node) work(ctx context.Context) error {
	for ctx.Err() == nil {
		round, restart := context.WithCancel(ctx)
		n.mu.Lock()
		n.restartWatch = restart
		n.mu.Unlock()
		err := n.follow(round)
		restarted := round.Err() != nil
		restart()
		if !restarted {
			return err
		}
	}
	return ctx.Err()
}

func (n *node) follow(ctx context.Context) error {
	var after uint64
	for {
		err := n.persist(ctx, func() (err error) {
			after, err = n.answerChanges(ctx, after)
			return err
		})
		if err != nil {
			return err
		}
	}
}

// answerChanges waits for assignments that changed after an index, and reports
// on them. It returns the index to go on from, which is zero after a failure.
func (n *node) answerChanges(ctx context.Context, after uint64) (uint64, error) {
	assigned, err := rpc.WatchAssignments(ctx, n.client, &rpc.WatchRequest{Credentials: n.credentials, After: after})
	if err != nil {
		return 0, err
	}
	request := &rpc.ReportRequest{Credentials: n.credentials}
	health := &rpc.HealthRequest{Credentials: n.credentials}
	if err := n.fetchIdentities(ctx, assigned.Allocs); err != nil {
		return 0, err
	}
	for _, alloc := range assigned.Allocs {
		if report, changed := pretend(alloc, time.Now()); changed {
			request.Reports = append(request.Reports, report)
		}
		if _, awaited := alloc.AwaitsHealth(); awaited {
			healthy := structs.AllocHealth{AllocID: alloc.ID, DeploymentID: alloc.Rollout.DeploymentID, Healthy: true}
			health.Verdicts = append(health.Verdicts, healthy)
		}
	}
	if len(request.Reports) > 0 {
		if _, err := rpc.Report.Call(ctx, n.client, request); err != nil {
			return 0, err
		}
	}
	if len(health.Verdicts) > 0 {
		if _, err := rpc.ReportHealth.Call(ctx, n.client, health); err != nil {
			return 0, err
		}
	}
	return assigned.Index, nil
}

// persist repeats attempt until it succeeds or is refused for good.
func (n *node) persist(ctx context.Context, attempt func() error) error {
	for backoff := (retry.Backoff{Limit: lastRetry}); ; {
		err := attempt()
		if err == nil {
			return nil
		}
		if kind := errkind.KindOf(err); kind == errkind.Invalid || kind == errkind.Forbidden {
			return fmt.Errorf("node %s: %w", n.spec.Name, err)
		}
		if !backoff.Wait(ctx) {
			return ctx.Err()
		}
		n.complain(err)
	}
}

func (n *node) complain(err error) {
	n.complaints.do(func() { n.log.Warn("a call failed; trying again", "node", n.spec.Name, "error", err) })
}

// pretend returns what a node would report if tasks started, stopped and did
// their batch work in no time, and whether the server does not know that yet.
func pretend(alloc *structs.Allocation, now time.Time) (structs.AllocReport, bool) {
	batch := alloc.Job.Type == structs.JobTypeBatch || alloc.Job.Type == structs.JobTypeSysBatch
	ends := batch || alloc.DesiredStatus != structs.AllocDesiredRun || alloc.Ended()
	report := structs.AllocReport{
		ID:                alloc.ID,
		ClientStatus:      structs.AllocClientRunning,
		ClientDescription: "Simulated",
		TaskStates:        map[string]*structs.TaskState{},
		Vacated:           ends,
	}
	if ends {
		report.ClientStatus = structs.AllocClientComplete
	}
	for _, task := range alloc.Group().Tasks {
		state := &structs.TaskState{State: structs.TaskStateRunning, StartedAt: now}
		if known := alloc.TaskStates[task.Name]; known != nil {
			state.StartedAt = known.StartedAt
		}
		if ends {
			state.State, state.FinishedAt = structs.TaskStateDead, now
		}
		report.TaskStates[task.Name] = state
	}
	return report, ends || alloc.ClientStatus != structs.AllocClientRunning
}
