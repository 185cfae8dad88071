package uplink

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/hashicorp/go-hclog"
	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/base/retry"
	"github.com/berth-scheduler/berth/internal/transport/rpc"
)

// meet returns a node of cluster "own", and sets its server's answers from what the returned pointer holds.
// Nil stands for a server that does not know the node.
func meet(t *testing.T) (*Uplink, *atomic.Pointer[string]) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must.NoError(t, err)
	answering := new(atomic.Pointer[string])
	server := rpc.NewServer(listener, nil, hclog.NewNullLogger())
	rpc.Heartbeat.Handle(server, func(context.Context, *rpc.Peer, *rpc.Credentials) (*rpc.Lease, error) {
		if id := answering.Load(); id != nil {
			return &rpc.Lease{Cluster: *id}, nil
		}
		return nil, errkind.New(errkind.NotFound, "not registered")
	})
	rpc.Watch.Handle(server, func(context.Context, *rpc.Peer, *rpc.WatchRequest) (*rpc.Assignments, error) {
		return &rpc.Assignments{Cluster: *answering.Load(), Complete: true}, nil
	})
	var serving sync.WaitGroup
	serving.Go(func() { server.Serve(t.Context()) })
	t.Cleanup(serving.Wait)

	dir := t.TempDir()
	earlier, err := RecallCluster(dir)
	must.NoError(t, err)
	must.NoError(t, earlier.join("own"))
	cluster, err := RecallCluster(dir)
	must.NoError(t, err)
	client := rpc.NewClient([]string{listener.Addr().String()}, nil)
	t.Cleanup(func() { client.Close() })
	return New(Config{RPC: client, Cluster: cluster, Log: hclog.NewNullLogger()}), answering
}

func TestTemplatesReadOnlyFromTheNodesCluster(t *testing.T) {
	u, answering := meet(t)
	_, err := u.DialAPI(t.Context())
	must.ErrorContains(t, err, "not registered")
	answering.Store(new("other"))
	_, err = u.DialAPI(t.Context())
	must.ErrorIs(t, err, errOtherCluster)

	// The second would fail if it asked again.
	for _, answer := range []*string{new("own"), nil} {
		answering.Store(answer)
		conn, err := u.DialAPI(t.Context())
		must.NoError(t, err)
		conn.Close()
	}
}

func TestAnotherClusterThatKnowsTheNodeIsNotObeyed(t *testing.T) {
	u, answering := meet(t)
	answering.Store(new("other"))
	must.ErrorIs(t, u.follow(t.Context(), new(retry.Attempts)), errOtherCluster)
	_, err := u.renew(t.Context(), false, callTimeout)
	must.ErrorIs(t, err, errOtherCluster)
	must.Eq(t, "own", u.Cluster.id())
}
