package client

import (
	"context"
	"io"
	"net/http"

	"github.com/berth-scheduler/berth/client/internal/alloc/treecopy"
	"github.com/berth-scheduler/berth/client/internal/nodeapi"
	"github.com/berth-scheduler/berth/internal/transport/rpc"
)

// remoteDisks is a runner.Disks that can be handed to the fleet before the uplink exists.
type remoteDisks struct{ client *Client }

func (d remoteDisks) FindDisk(ctx context.Context, allocID string) (*rpc.DiskSource, error) {
	return d.client.uplink.FindDisk(ctx, allocID)
}

func (d remoteDisks) OpenDisk(ctx context.Context, allocID, fromAlloc string, from treecopy.Position) (io.ReadCloser, error) {
	return d.client.uplink.OpenDisk(ctx, allocID, fromAlloc, from)
}

// withDisks adds the route by which servers fetch an ephemeral disk for another node.
func (c *Client) withDisks(routes http.Handler) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("/", routes)
	mux.Handle("GET "+rpc.DiskPath+"{id}", nodeapi.Disks{Status: c.fleet.Status, Unrecorded: c.fleet.Unrecorded, Log: c.config.Logger})
	return mux
}
