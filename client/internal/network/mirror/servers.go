package mirror

import (
	"context"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/base/notify"
	"github.com/berth-scheduler/berth/internal/base/retry"
	"github.com/berth-scheduler/berth/internal/resource/directory"
	"github.com/berth-scheduler/berth/internal/transport/rpc"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const (
	callTimeout = 15 * time.Second
	// inFlight lets the calls that reached an instance just before its withdrawal be answered.
	inFlight = 200 * time.Millisecond
)

// Link keeps a mirror in step with the servers.
type Link struct {
	Mirror      *Mirror
	RPC         *rpc.Client
	Credentials rpc.Credentials
	Log         hclog.Logger
}

// Run follows the servers' feed from when the node is registered and the mirror is needed, until ctx ends.
func (l *Link) Run(ctx context.Context, registered <-chan struct{}) {
	defer l.Mirror.close()
	var loops sync.WaitGroup
	defer loops.Wait()
	failed := make(chan struct{}, 1)
	loops.Go(func() { l.keepCatchingUp(ctx, failed) })
	for _, condition := range []<-chan struct{}{registered, l.Mirror.needed} {
		select {
		case <-condition:
		case <-ctx.Done():
			return
		}
	}
	attempts := retry.Attempts{Log: l.Log, Goal: "follow the service network's directory", Backoff: retry.Backoff{Limit: time.Second}}
	for ctx.Err() == nil {
		request := &rpc.FeedRequest{Credentials: l.Credentials}
		l.Mirror.Read(func(all *directory.Directory) { request.After = all.Position })
		err := l.RPC.FollowFeed(ctx, request, attempts.Succeeded, func(change *directory.Change) {
			if l.Mirror.Apply(change) != nil {
				notify.Send(failed)
			}
		})
		attempts.Wait(ctx, err)
	}
}

func (l *Link) keepCatchingUp(ctx context.Context, failed <-chan struct{}) {
	attempts := retry.Attempts{Log: l.Log, Goal: "put the service network's directory in force", Backoff: retry.Backoff{Limit: 10 * time.Second}}
	for ctx.Err() == nil {
		if err := l.Mirror.CatchUp(); err != nil {
			attempts.Wait(ctx, err)
			continue
		}
		attempts.Succeeded()
		select {
		case <-failed:
		case <-ctx.Done():
		}
	}
}

// AwaitListing is the barrier before an allocation's first task. It returns once the servers have the addresses that the node
// is reporting, and the node has acted on the directory as of then. So of any two allocations, the later one's node knows the other.
func (l *Link) AwaitListing(ctx context.Context, allocID string, networks []structs.AllocNetwork) error {
	l.Mirror.Need()
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	listing, err := rpc.AwaitListing.Call(ctx, l.RPC, &rpc.ListingRequest{Credentials: l.Credentials, AllocID: allocID, Networks: networks})
	switch {
	case errkind.KindOf(err) == errkind.Invalid: // a server lacks the method, so the cluster has no directory
		return nil
	case err != nil || listing.Position.Index == 0:
		return err
	}
	return l.Mirror.Await(ctx, listing.Position)
}

// AwaitWithdrawal returns once no node sends new calls to some instances that this one has withdrawn, or that cannot be known.
func (l *Link) AwaitWithdrawal(ctx context.Context, instances []directory.InstanceKey) {
	withdrawal, err := rpc.AwaitWithdrawal.Call(ctx, l.RPC, &rpc.WithdrawalRequest{Credentials: l.Credentials, Instances: instances})
	if err != nil {
		l.Log.Debug("cannot tell whether callers have left an instance", "error", err)
	} else if withdrawal.Awaited {
		retry.Sleep(ctx, inFlight)
	}
}
