package state

import (
	"cmp"
	"net/netip"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/base/uuid"
	"github.com/berth-scheduler/berth/internal/feature"
	"github.com/berth-scheduler/berth/internal/resource/directory"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func (f *fixture) setBackend(backend string) {
	network := &structs.ClusterNetwork{CIDRs: []netip.Prefix{netip.MustParsePrefix("10.96.0.0/16")}, NodeMaskV4: 24, Backend: backend}
	must.NoError(f.t, f.do(&SetClusterNetwork{Network: network}).Err)
}

func newTunnelFixture(t *testing.T, backend string) *fixture {
	f := newFixture(t)
	must.NoError(t, f.do(&SetCluster{Cluster: Cluster{FeatureLevel: feature.Encryption}}).Err)
	f.setBackend(backend)
	return f
}

// joinWithBridge registers a node, or registers it again.
func (f *fixture) joinWithBridge(id, name string, level int) {
	node := &structs.Node{ID: id, Name: name, NodePool: structs.DefaultNodePool, FeatureLevel: level}
	node.NodeResources.Memory.MemoryMB = 1000
	node.NodeResources.Networks = []structs.NodeNetwork{{Mode: structs.NetworkModeBridge}}
	must.NoError(f.t, f.do(&RegisterNode{Node: node, SecretHash: []byte("s")}).Err)
}

func (f *fixture) reportTunnel(id string, report structs.TunnelReport) error {
	return f.do(&ReportTunnel{NodeID: id, Joined: f.Snapshot().Node(id).CreateIndex, Report: report}).Err
}

func withKey(generation structs.Generation, key byte) structs.TunnelReport {
	return structs.TunnelReport{Ends: structs.TunnelEnds{Keys: []structs.TunnelKey{{Generation: generation, Public: [32]byte{key}}}}}
}

func TestTunnelsFollowTheBackendAndTheKeys(t *testing.T) {
	f := newTunnelFixture(t, structs.ClusterBackendVXLAN)
	mirror := directory.New()
	has := func(encrypted bool, generations ...structs.Generation) {
		t.Helper()
		must.Eq(t, generations, f.Snapshot().Tunnels().Generations)
		must.Eq(t, encrypted, f.Snapshot().ClusterNetworkEncrypted())
		mirror.Apply(cmp.Or(f.Snapshot().DirectorySince(mirror.Position), f.Snapshot().WholeDirectory()))
		must.Eq(t, encrypted, mirror.Settings.Encrypted)
	}
	change := func() uint64 { return f.Snapshot().Tunnels().Change }
	f.do(&RotateTunnelKeys{})
	has(false, 0)
	f.setBackend(structs.ClusterBackendWireGuard)
	has(false, 0, 1)
	calledOff := change()
	f.setBackend(structs.ClusterBackendVXLAN)
	f.do(&RetireTunnels{Change: calledOff})
	has(false, 1, 0)
	f.setBackend(structs.ClusterBackendWireGuard)
	f.do(&RetireTunnels{Change: change()})
	has(true, 1)
	for range 2 { // A third key would need a slot that is in use.
		f.do(&RotateTunnelKeys{Change: change()})
		has(true, 1, 2)
	}
	f.setBackend(structs.ClusterBackendNone)
	has(false)
	f.setBackend(structs.ClusterBackendWireGuard)
	has(true, 3)
}

func TestAKeyBelongsToOneNodeUntilThatIsPurged(t *testing.T) {
	f := newTunnelFixture(t, structs.ClusterBackendWireGuard)
	a, b := uuid.New(), uuid.New()
	f.joinWithBridge(a, "a", feature.Encryption)
	f.joinWithBridge(b, "b", feature.Encryption)
	must.NoError(t, f.reportTunnel(a, withKey(1, 7)))
	f.joinWithBridge(a, "renamed", feature.Encryption)
	for _, generation := range []structs.Generation{1, 2} {
		must.ErrorContains(t, f.reportTunnel(b, withKey(generation, 7)), `that of node "renamed"`)
	}
	must.Error(t, f.reportTunnel(b, withKey(1, 0)))
	must.Error(t, f.reportTunnel(b, withKey(structs.GenerationVXLAN, 8)))

	routes, progress := f.Snapshot().IndexOf(RoutesTopic), withKey(1, 7)
	progress.Change = 1
	must.NoError(t, f.reportTunnel(a, progress))
	must.Eq(t, routes, f.Snapshot().IndexOf(RoutesTopic), must.Sprint("only keys concern the other nodes"))

	joined := f.Snapshot().Node(a).CreateIndex
	must.NoError(t, f.do(&PurgeNode{NodeID: a}).Err)
	f.joinWithBridge(a, "a", feature.Encryption)
	must.ErrorContains(t, f.do(&ReportTunnel{NodeID: a, Joined: joined, Report: withKey(1, 7)}).Err, "must make new ones")
	must.SliceEmpty(t, f.Snapshot().NodeRecord(a).TunnelReport().Ends.Keys)
}

func TestTheOldTunnelStaysForWhoeverMayNeedIt(t *testing.T) {
	f := newTunnelFixture(t, structs.ClusterBackendVXLAN)
	a, b, empty := uuid.New(), f.node.ID, uuid.New()
	f.joinWithBridge(a, "a", feature.Encryption)
	f.joinWithBridge(b, "b", 0)
	f.joinWithBridge(empty, "empty", feature.Encryption)
	must.NoError(t, f.register("web", func(c *RegisterJob) {
		c.Job.TaskGroups[0].Networks = []*structs.NetworkResource{{Mode: structs.NetworkModeBridge}}
	}).Err)
	must.NoError(t, f.do(f.batch(1, 80)).Err)
	f.setBackend(structs.ClusterBackendWireGuard)
	now := time.Unix(0, 0)
	hold := func(id string) string { return f.Snapshot().TunnelHold(f.Snapshot().NodeRecord(id), now) }
	moved := func(id string, key byte, unmoved ...string) {
		report := withKey(1, key)
		report.Change, report.Unmoved = 1, unmoved
		must.NoError(t, f.reportTunnel(id, report))
	}

	must.StrContains(t, hold(a), "has yet to set up")
	must.StrContains(t, hold(b), `node "b" runs a release without WireGuard`)
	moved(a, 1, b, empty)
	must.StrContains(t, hold(a), `waits for node "b"`)

	f.joinWithBridge(b, "b", feature.Encryption)
	must.NoError(t, f.reportTunnel(b, withKey(1, 2)))
	must.StrContains(t, hold(a), `no answer from node "b" in the new tunnel: open UDP port 4649`)

	// Its own programs use a node's tunnel although its bridge takes no work.
	unready := &structs.Node{ID: empty, Name: "empty", NodePool: structs.DefaultNodePool, FeatureLevel: feature.Encryption}
	must.NoError(t, f.do(&RegisterNode{Node: unready, SecretHash: []byte("s")}).Err)
	must.Eq(t, "", hold(empty))
	must.NoError(t, f.reportTunnel(empty, withKey(1, 3)))
	must.StrContains(t, hold(empty), "has yet to set up")

	must.NoError(t, f.do(&MarkNodesDown{Stamp: Stamp{Seed: uuid.New()}, NodeIDs: []string{b, empty}}).Err)
	must.Eq(t, "", hold(empty))
	must.StrContains(t, hold(b), "is down, and may still run allocations")
	must.NoError(t, f.do(&PurgeNode{Stamp: Stamp{Seed: uuid.New()}, NodeID: b}).Err)
	must.Eq(t, "", hold(a))
}
