package uplink

import (
	"context"
	"io"

	"github.com/berth-scheduler/berth/client/internal/alloc/treecopy"
	"github.com/berth-scheduler/berth/internal/transport/rpc"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// ReviewEnded is a fleet.Reviewer.
func (u *Uplink) ReviewEnded(ctx context.Context, ids []string) (map[string]structs.DataClaim, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	answer, err := rpc.ReviewEnded.Call(ctx, u.RPC, &rpc.EndedRequest{Credentials: u.Credentials, IDs: ids})
	if err != nil {
		return nil, err
	}
	if answer.Cluster != u.Cluster.id() {
		return nil, errOtherCluster
	}
	return answer.Listed, nil
}

// FindDisk is part of runner.Disks.
func (u *Uplink) FindDisk(ctx context.Context, allocID string) (*rpc.DiskSource, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return rpc.FindDisk.Call(ctx, u.RPC, &rpc.DiskRequest{Credentials: u.Credentials, AllocID: allocID})
}

// OpenDisk is part of runner.Disks.
func (u *Uplink) OpenDisk(ctx context.Context, allocID, fromAlloc string, from treecopy.Position) (io.ReadCloser, error) {
	request := &rpc.CopyRequest{Credentials: u.Credentials, AllocID: allocID, FromAlloc: fromAlloc, Resume: from.String()}
	return u.RPC.OpenCopy(ctx, request)
}
