package simnode

import (
	"context"

	"github.com/berth-scheduler/berth/internal/resource/directory"
	"github.com/berth-scheduler/berth/internal/transport/rpc"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Listen has every node follow the service network's directory, and call heard with each change. Call it before Run.
func (f *Fleet) Listen(heard func(*directory.Change)) { f.heard = heard }

func (n *node) listen(ctx context.Context, heard func(*directory.Change)) error {
	request := &rpc.FeedRequest{Credentials: n.credentials}
	return n.persist(ctx, func() error {
		return n.client.FollowFeed(ctx, request, func() {}, func(change *directory.Change) {
			request.After = change.Position
			heard(change)
		})
	})
}

// Offer has the fleet's first node report the services of one of its allocations.
func (f *Fleet) Offer(ctx context.Context, report structs.ServiceReport) error {
	n := f.nodes[0]
	_, err := rpc.ReportServices.Call(ctx, n.client, &rpc.ServicesRequest{Credentials: n.credentials, Reports: []structs.ServiceReport{report}})
	return err
}
