package server

import (
	"context"
	"net/netip"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/resource/directory"
	"github.com/berth-scheduler/berth/internal/server/state"
	"github.com/berth-scheduler/berth/internal/transport/rpc"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// listen returns the changes that a server sends to the node. It has not acted on one until the next is asked for.
func (n *testNode) listen(s *Server, after directory.Position) (next func() *directory.Change) {
	asked, changes := make(chan struct{}, 1), make(chan *directory.Change)
	ctx, client := n.t.Context(), connect(n.t, s, n.Node).client
	go func() {
		defer close(changes)
		_ = client.FollowFeed(ctx, &rpc.FeedRequest{Credentials: n.Credentials, After: after}, func() { <-asked }, func(change *directory.Change) {
			select {
			case changes <- change:
			case <-ctx.Done():
			}
			select {
			case <-asked:
			case <-ctx.Done():
			}
		})
	}()
	return func() *directory.Change {
		asked <- struct{}{}
		return <-changes
	}
}

func serviceJob(id string, count int) *structs.Job {
	job := testJob(id, count)
	job.TaskGroups[0].Services = []*structs.Service{{Name: id}}
	return job
}

func TestTheFeedOutlastsTheLeaderAndResumesOnAnyServer(t *testing.T) {
	t.Parallel()
	leader, followers := leaderOf(t, startThree(t, Config{})...)
	node := join(t, leader)
	declare := func(s *Server, name string) {
		_, err := s.RegisterJob(t.Context(), state.RegisterJob{Job: serviceJob(name, 0)})
		must.NoError(t, err)
	}
	declare(leader, "a")
	for _, s := range followers {
		eventually(t, func() bool { return s.State().Snapshot().VirtualService("default", "a") != nil })
	}
	next := node.listen(followers[0], directory.Position{})
	whole := next()
	must.True(t, whole.Complete)
	must.Len(t, 1, whole.Put.Services)

	must.NoError(t, leader.Close())
	leader, _ = leaderOf(t, followers...)
	declare(leader, "b")
	for _, next := range []func() *directory.Change{next, node.listen(followers[1], whole.Position)} {
		change := next()
		must.False(t, change.Complete)
		must.Len(t, 1, change.Put.Services)
		must.Eq(t, "b", change.Put.Services[0].Name)
	}

	ahead := directory.Position{History: whole.History, Index: 1 << 40}
	must.True(t, node.listen(leader, ahead)().Complete)
	stranger := &rpc.FeedRequest{Credentials: rpc.Credentials{NodeID: node.Node.ID, Secret: "wrong"}}
	must.Eq(t, errkind.Forbidden, errkind.KindOf(connect(t, leader, node.Node).client.FollowFeed(t.Context(), stranger, nil, nil)))
}

func TestTheLeaderStoresItsVirtualRanges(t *testing.T) {
	t.Parallel()
	ranges := directory.DefaultRanges()
	ranges.V4 = netip.MustParsePrefix("10.9.0.0/24")
	s := start(t, Config{VirtualRanges: &ranges})
	_, err := s.RegisterJob(t.Context(), state.RegisterJob{Job: serviceJob("web", 0)})
	must.NoError(t, err)
	eventually(t, func() bool {
		return s.State().Snapshot().VirtualService("default", "web").Virtual[0].String() == "10.9.0.1"
	})
}

func TestAStopWaitsForTheListenersOfEveryServer(t *testing.T) {
	t.Parallel()
	leader, followers := leaderOf(t, startThree(t, Config{})...)
	node := join(t, leader)
	before := node.watch(0)
	_, err := leader.RegisterJob(t.Context(), state.RegisterJob{Job: serviceJob("web", 2)})
	must.NoError(t, err)
	allocs := node.watch(before.Index).Allocs
	networks := []structs.AllocNetwork{{Mode: "bridge", Addresses: []netip.Prefix{netip.MustParsePrefix("10.96.0.2/24")}}}
	go func() {
		_, _ = rpc.Report.Call(t.Context(), node.client, &rpc.ReportRequest{ // The listing depends on it.
			Credentials: node.Credentials, Reports: []structs.AllocReport{{ID: allocs[0].ID, ClientStatus: "pending", Networks: networks}},
		})
	}()
	_, err = rpc.AwaitListing.Call(t.Context(), node.client, &rpc.ListingRequest{Credentials: node.Credentials, AllocID: allocs[0].ID, Networks: networks})
	must.NoError(t, err)
	must.True(t, leader.State().Snapshot().HasWorkloads())

	key := func(i int) directory.InstanceKey {
		return directory.InstanceKey{Service: directory.KeyOf("default", "web"), ID: structs.ServiceIDPrefix(allocs[i].ID) + "web"}
	}
	offer := func(i, count int) {
		report := structs.ServiceReport{AllocID: allocs[i].ID}
		for range count {
			report.Services = append(report.Services, structs.ServiceRegistration{ID: key(i).ID, ServiceName: "web", Status: structs.ServicePassing})
		}
		_, err := rpc.ReportServices.Call(t.Context(), node.client, &rpc.ServicesRequest{Credentials: node.Credentials, Reports: []structs.ServiceReport{report}})
		must.NoError(t, err)
	}
	withdraw := func(ctx context.Context, i int) bool {
		answer, err := rpc.AwaitWithdrawal.Call(ctx, node.client, &rpc.WithdrawalRequest{Credentials: node.Credentials, Instances: []directory.InstanceKey{key(i)}})
		return err == nil && answer.Awaited
	}
	offer(0, 1)
	offer(1, 1)
	eventually(t, func() bool { return followers[0].State().Snapshot().Registration(key(1)) != nil })
	next := node.listen(followers[0], directory.Position{})
	must.Len(t, 2, next().Put.Instances)

	awaited := make(chan bool, 1)
	go func() { awaited <- withdraw(t.Context(), 0) }()
	offer(0, 0)
	must.Eq(t, []directory.InstanceKey{key(0)}, next().Removed.Instances)
	go next()
	must.True(t, <-awaited)

	offer(1, 0)
	must.False(t, withdraw(t.Context(), 1), must.Sprint("no instance is left for callers to go to"))
}
