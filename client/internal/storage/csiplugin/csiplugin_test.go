package csiplugin

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/hashicorp/go-hclog"
	"github.com/shoenig/test"
	"github.com/shoenig/test/must"
	"github.com/shoenig/test/wait"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/berth-scheduler/berth/fingerprint"
	"github.com/berth-scheduler/berth/internal/resource/csi"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// fake is a plugin that can list its volumes, one to a page, but has no ControllerGetVolume.
type fake struct {
	spec.UnimplementedIdentityServer
	spec.UnimplementedControllerServer
	spec.UnimplementedNodeServer

	unready              atomic.Bool
	limit, probes, reads atomic.Int64 // a negative limit fails
	unpublished          atomic.Int64
}

func (f *fake) Probe(context.Context, *spec.ProbeRequest) (*spec.ProbeResponse, error) {
	f.probes.Add(1)
	return &spec.ProbeResponse{Ready: wrapperspb.Bool(!f.unready.Load())}, nil
}

func (*fake) GetPluginInfo(context.Context, *spec.GetPluginInfoRequest) (*spec.GetPluginInfoResponse, error) {
	return &spec.GetPluginInfoResponse{Name: "fake"}, nil
}

func (*fake) GetPluginCapabilities(context.Context, *spec.GetPluginCapabilitiesRequest) (*spec.GetPluginCapabilitiesResponse, error) {
	service := &spec.PluginCapability_Service{Type: spec.PluginCapability_Service_CONTROLLER_SERVICE}
	return &spec.GetPluginCapabilitiesResponse{Capabilities: []*spec.PluginCapability{{Type: &spec.PluginCapability_Service_{Service: service}}}}, nil
}

func (*fake) ControllerGetCapabilities(context.Context, *spec.ControllerGetCapabilitiesRequest) (*spec.ControllerGetCapabilitiesResponse, error) {
	rpc := &spec.ControllerServiceCapability_RPC{Type: spec.ControllerServiceCapability_RPC_LIST_VOLUMES_PUBLISHED_NODES}
	return &spec.ControllerGetCapabilitiesResponse{Capabilities: []*spec.ControllerServiceCapability{{Type: &spec.ControllerServiceCapability_Rpc{Rpc: rpc}}}}, nil
}

func (*fake) NodeGetCapabilities(context.Context, *spec.NodeGetCapabilitiesRequest) (*spec.NodeGetCapabilitiesResponse, error) {
	return &spec.NodeGetCapabilitiesResponse{}, nil
}

func (f *fake) NodeGetInfo(context.Context, *spec.NodeGetInfoRequest) (*spec.NodeGetInfoResponse, error) {
	defer f.reads.Add(1)
	limit := f.limit.Load()
	if limit < 0 {
		return nil, errors.New("no metadata")
	}
	return &spec.NodeGetInfoResponse{NodeId: "n", MaxVolumesPerNode: limit, AccessibleTopology: &spec.Topology{Segments: map[string]string{"Topology.GKE.io/zone": "a"}}}, nil
}

func (f *fake) ControllerUnpublishVolume(context.Context, *spec.ControllerUnpublishVolumeRequest) (*spec.ControllerUnpublishVolumeResponse, error) {
	f.unpublished.Add(1)
	return &spec.ControllerUnpublishVolumeResponse{}, nil
}

func (*fake) ListVolumes(_ context.Context, request *spec.ListVolumesRequest) (*spec.ListVolumesResponse, error) {
	page, _ := strconv.Atoi(request.GetStartingToken())
	answer := &spec.ListVolumesResponse{Entries: []*spec.ListVolumesResponse_Entry{{
		Volume: &spec.Volume{VolumeId: fmt.Sprint("vol-", page)}, Status: &spec.ListVolumesResponse_VolumeStatus{PublishedNodeIds: []string{fmt.Sprint("n", page)}},
	}}}
	if page < 2 {
		answer.NextToken = strconv.Itoa(page + 1)
	}
	return answer, nil
}

type bench struct {
	*Registry
	t     *testing.T
	layer atomic.Pointer[fingerprint.Layer]
}

func newBench(t *testing.T, dir string) *bench {
	b := &bench{t: t}
	b.layer.Store(&fingerprint.Layer{})
	var err error
	b.Registry, err = Open(dir, func(layer fingerprint.Layer) { b.layer.Store(&layer) }, hclog.NewNullLogger())
	must.NoError(t, err)
	t.Cleanup(b.Close)
	return b
}

func (b *bench) serve(key string, source Source, limit int64) *fake {
	dir, err := os.MkdirTemp("", "csi") // short enough for a socket
	must.NoError(b.t, err)
	source.ID, source.Socket = "p", filepath.Join(dir, "s")
	listener, err := net.Listen("unix", source.Socket)
	must.NoError(b.t, err)
	f, server := new(fake), grpc.NewServer()
	f.limit.Store(limit)
	spec.RegisterIdentityServer(server, f)
	spec.RegisterControllerServer(server, f)
	spec.RegisterNodeServer(server, f)
	go func() { _ = server.Serve(listener) }()
	b.t.Cleanup(func() {
		server.Stop()
		os.RemoveAll(dir)
	})
	must.NoError(b.t, b.Put(key, source))
	b.AwaitProbes(b.t.Context())
	return f
}

func (b *bench) node() *structs.CSINodeService { return b.layer.Load().CSIPlugins[0].Node }

func (b *bench) await(holds func() bool) {
	b.t.Helper()
	must.Wait(b.t, wait.InitialSuccess(wait.BoolFunc(holds), wait.Timeout(time.Minute), wait.Gap(5*time.Millisecond)))
}

func (b *bench) awaitMore(counter *atomic.Int64) {
	b.t.Helper()
	before := counter.Load()
	b.await(func() bool { return counter.Load() > before+2 })
}

func TestLimitIsReadOnlyWhileHealthyAndKeptOnFailure(t *testing.T) {
	b := newBench(t, t.TempDir())
	f := b.serve("p", Source{RefreshPeriod: 10 * time.Millisecond}, 3)
	must.Eq(t, 3, b.node().MaxVolumes)

	f.limit.Store(-1)
	b.awaitMore(&f.reads)
	must.Eq(t, 3, b.node().MaxVolumes)
	must.Eq(t, "", b.node().Problem)

	f.unready.Store(true)
	b.await(func() bool { return b.node().Problem != "" })
	f.limit.Store(5)
	reads := f.reads.Load()
	b.awaitMore(&f.probes)
	must.Eq(t, reads, f.reads.Load())
	must.Eq(t, 3, b.node().MaxVolumes)

	f.unready.Store(false)
	b.await(func() bool { return b.node().MaxVolumes == 5 && b.node().Problem == "" })
}

func TestZoneOutlastsARestart(t *testing.T) {
	dir := t.TempDir()
	b := newBench(t, dir)
	b.serve("p", Source{}, 0)
	must.Eq(t, "a", b.layer.Load().Zone)
	b.Close()

	b = newBench(t, dir)
	b.Publish()
	must.Eq(t, fingerprint.Layer{Zone: "a"}, *b.layer.Load())
}

func TestWhichOfSeveralPluginsServes(t *testing.T) {
	b := newBench(t, t.TempDir())
	b.serve("controller", Source{AllocID: "controller", Type: csi.TypeController}, 0)
	b.serve("old", Source{AllocID: "old", Type: csi.TypeNode}, 0)
	b.serve("broken", Source{AllocID: "broken", Type: csi.TypeNode}, -1)
	must.Eq(t, "old", b.node().AllocID)
	must.Eq(t, "controller", b.layer.Load().CSIPlugins[0].Controller.AllocID)
	b.serve("configured", Source{}, 0)
	b.serve("new", Source{AllocID: "new", Type: csi.TypeNode}, 0)
	must.Eq(t, "", b.node().AllocID)
	b.Remove("configured")
	b.await(func() bool { return b.node().AllocID == "new" })
}

func TestRelayRefusesAnOvertakenCall(t *testing.T) {
	b := newBench(t, t.TempDir())
	f, relay := b.serve("p", Source{}, 0), &Relay{Plugins: b.Registry}
	send := func(volume, node string, fence uint64) csi.Code {
		call := &csi.Call{Op: csi.Unpublish, Volume: &structs.CSIVolume{PluginID: "p", ExternalID: volume}, PluginNode: node, Fence: fence}
		return csi.CodeOf(relay.relay(t.Context(), call, new(csi.Answer)))
	}
	must.Eq(t, csi.OK, send("vol-1", "n", 7))
	must.Eq(t, csi.Aborted, send("vol-1", "n", 6))
	must.Eq(t, csi.OK, send("vol-2", "n", 6))
	must.Eq(t, csi.InvalidArgument, send("vol-2", "", 8)) // it would mean every node
	must.Eq(t, 2, f.unpublished.Load())
}

func TestLocateReadsEveryPage(t *testing.T) {
	b := newBench(t, t.TempDir())
	b.serve("p", Source{}, 0)
	locate := func(volume string) (answer csi.Answer, err error) {
		err = (&Relay{Plugins: b.Registry}).relay(t.Context(), &csi.Call{Op: csi.Locate, Volume: &structs.CSIVolume{PluginID: "p", ExternalID: volume}}, &answer)
		return answer, err
	}
	answer, err := locate("vol-2")
	must.NoError(t, err)
	must.Eq(t, []string{"n2"}, answer.PluginNodes)
	_, err = locate("vol-3")
	must.Error(t, err) // a volume that is not listed is not known to be detached
}

func TestErrorsKeepTheirCodeAndLoseTheirSecrets(t *testing.T) {
	volume := &structs.CSIVolume{Secrets: map[string]string{"key": "s3cr3t!", "empty": ""}, MountOptions: &structs.CSIMountOptions{MountFlags: []string{"ro,pass=swordfish"}}}
	err := failure(status.Error(codes.ResourceExhausted, "error from mount -o ro,pass=swordfish: keys3cr3t! or swordfish is wrong"), hiddenIn(volume, csi.Use{})...)
	must.EqError(t, err, "RESOURCE_EXHAUSTED: error from mount -o [REDACTED],[REDACTED]: key[REDACTED] or [REDACTED] is wrong")
}

func TestEveryAccessModeIsTheSpecifications(t *testing.T) {
	mode := func(name string, capabilities ...string) string {
		use := csi.Use{CSIVolumeCapability: structs.CSIVolumeCapability{AccessMode: name}}
		return (&offer{capabilities: capabilities}).capability(use).GetAccessMode().GetMode().String()
	}
	for _, name := range structs.CSIAccessModes {
		test.NotEq(t, "UNKNOWN", mode(name, csi.CanCountWriters), test.Sprint(name))
	}
	test.Eq(t, "SINGLE_NODE_WRITER", mode("single-node-multi-writer"))
}
