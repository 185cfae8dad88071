//go:build linux

// Command csi-plugin is a small CSI plugin to try Berth's volumes with. Its
// volumes are directories, which it bind-mounts, so it needs root. Plugins that
// share a -root, on one machine or over NFS, act as one storage system:
//
//	ROOT/volumes/ID/data         a volume's files
//	ROOT/volumes/ID/zones        where it can be attached; empty for anywhere
//	ROOT/nodes/NODE/limit        how many volumes the node takes; edit it at any time
//	ROOT/nodes/NODE/attached/ID  an attachment; a file of any other name is somebody else's
package main

import (
	"context"
	"errors"
	"flag"
	"log"
	"net"
	"os"
	"os/signal"
	"path"
	"strings"
	"syscall"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/status"
)

const zoneKey = "topology.kubernetes.io/zone"

func main() {
	hostname, _ := os.Hostname()
	endpoint := flag.String("endpoint", os.Getenv("CSI_ENDPOINT"), "the `socket` to listen on, as unix:///PATH")
	root := flag.String("root", "", "the `directory` that holds the volumes")
	name := flag.String("node", hostname, "this node's `name`")
	zone := flag.String("zone", "", "this node's `zone`")
	limit := flag.Int("limit", 0, "how many volumes this node takes, unless its limit file exists; 0 for any number")
	flag.Parse()
	if *endpoint == "" || *root == "" {
		log.Fatal("give -root, and -endpoint or CSI_ENDPOINT")
	}
	backend := store(*root)
	if err := backend.addNode(*name, *zone, *limit); err != nil {
		log.Fatal(err)
	}
	if err := serve(strings.TrimPrefix(*endpoint, "unix://"), backend, &node{store: backend, name: *name, zone: *zone}); err != nil {
		log.Fatal(err)
	}
}

func serve(socket string, backend store, local *node) error {
	if info, err := os.Lstat(socket); err == nil && info.Mode().Type() == os.ModeSocket {
		os.Remove(socket) // of an earlier run
	}
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return err
	}
	server := grpc.NewServer(grpc.ChainUnaryInterceptor(logCall, backend.serialize))
	csi.RegisterIdentityServer(server, identity{})
	csi.RegisterControllerServer(server, &controller{store: backend, zone: local.zone})
	csi.RegisterNodeServer(server, local)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, server.GracefulStop)
	log.Println("Listening on", socket)
	if err := server.Serve(listener); !errors.Is(err, grpc.ErrServerStopped) {
		return err
	}
	return nil
}

// logCall prints the calls about a volume. A request as a whole may hold secrets.
func logCall(ctx context.Context, request any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
	answer, err := handle(ctx, request)
	if about, ok := request.(interface{ GetVolumeId() string }); ok {
		log.Println(path.Base(info.FullMethod), about.GetVolumeId(), status.Code(err))
	}
	return answer, err
}

type identity struct {
	csi.UnimplementedIdentityServer
}

func (identity) GetPluginInfo(context.Context, *csi.GetPluginInfoRequest) (*csi.GetPluginInfoResponse, error) {
	return &csi.GetPluginInfoResponse{Name: "directories.example", VendorVersion: "1.0.0"}, nil
}

func (identity) GetPluginCapabilities(context.Context, *csi.GetPluginCapabilitiesRequest) (*csi.GetPluginCapabilitiesResponse, error) {
	answer := new(csi.GetPluginCapabilitiesResponse)
	for _, service := range []csi.PluginCapability_Service_Type{
		csi.PluginCapability_Service_CONTROLLER_SERVICE, csi.PluginCapability_Service_VOLUME_ACCESSIBILITY_CONSTRAINTS,
	} {
		answer.Capabilities = append(answer.Capabilities,
			&csi.PluginCapability{Type: &csi.PluginCapability_Service_{Service: &csi.PluginCapability_Service{Type: service}}})
	}
	return answer, nil
}

func (identity) Probe(context.Context, *csi.ProbeRequest) (*csi.ProbeResponse, error) {
	return &csi.ProbeResponse{}, nil
}
