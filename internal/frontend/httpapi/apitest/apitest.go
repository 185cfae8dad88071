// Package apitest gives tests a real server with its HTTP API on loopback.
package apitest

import (
	"context"
	"net/http/httptest"
	"net/netip"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/frontend/httpapi"
	"github.com/berth-scheduler/berth/internal/ops/simnode"
	"github.com/berth-scheduler/berth/internal/server"
	"github.com/berth-scheduler/berth/internal/server/state/recording"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Cluster is one server. It stops with the test.
type Cluster struct {
	Server *server.Server
	URL    string
}

// Start returns a cluster without nodes, once it has a leader.
func Start(t testing.TB) *Cluster {
	t.Helper()
	return StartWith(t, httpapi.Config{})
}

// StartWith is Start with settings for the API.
func StartWith(t testing.TB, config httpapi.Config) *Cluster {
	t.Helper()
	dir := t.TempDir()
	recording.KeepServerLog(t, dir)
	s, err := server.New(server.Config{
		Name: "one", Region: structs.DefaultRegion, Datacenter: "dc1", DataDir: dir,
		RPCAddr: netip.MustParseAddrPort("127.0.0.1:0"), Logger: hclog.NewNullLogger(),
		HeartbeatGrace: time.Hour, // the tests' nodes send no heartbeats
	})
	must.NoError(t, err)
	t.Cleanup(func() { must.NoError(t, s.Close()) })
	must.NoError(t, s.AwaitConsistent(t.Context()))
	config.Server = s
	config.Name = "one"
	config.Datacenter = "dc1"
	web := httptest.NewServer(httpapi.New(config))
	t.Cleanup(web.Close)
	return &Cluster{Server: s, URL: web.URL}
}

// Node returns a node whose network cni/small has the given number of addresses.
func Node(addresses int64) *structs.Node {
	node := simnode.Generate(1)[0]
	node.NodeResources.Networks = append(node.NodeResources.Networks, structs.NodeNetwork{Mode: "cni/small", AddressCapacity: &addresses})
	return node
}

func (c *Cluster) fleet(t testing.TB, nodes []*structs.Node) *simnode.Fleet {
	fleet := simnode.NewFleet([]string{c.Server.RPCAddr().String()}, nodes, hclog.NewNullLogger())
	t.Cleanup(fleet.Close)
	return fleet
}

// AddPassive registers nodes on which allocations stay pending.
func (c *Cluster) AddPassive(t testing.TB, nodes ...*structs.Node) {
	t.Helper()
	must.NoError(t, c.fleet(t, nodes).Register(t.Context()))
}

// Add registers nodes that report their allocations as running.
func (c *Cluster) Add(t testing.TB, nodes ...*structs.Node) {
	t.Helper()
	fleet, ready := c.fleet(t, nodes), make(chan struct{})
	running, ended := context.WithCancelCause(context.Background())
	go func() { ended(fleet.Run(t.Context(), func() { close(ready) })) }()
	t.Cleanup(func() { <-running.Done() })
	select {
	case <-ready:
	case <-running.Done():
		t.Fatalf("simulated nodes stopped: %v", context.Cause(running))
	}
}
