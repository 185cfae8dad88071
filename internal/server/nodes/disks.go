package nodes

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/url"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/server/state"
	"github.com/berth-scheduler/berth/internal/transport/rpc"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const maxNodeMessage = 1 << 10

func (s *Service) reviewEnded(ctx context.Context, request *rpc.EndedRequest) (*rpc.Ended, error) {
	// The node deletes what the answer leaves out, so it must not come from a deposed leader.
	if err := s.config.Leader.AwaitConsistent(ctx); err != nil {
		return nil, err
	}
	snapshot := s.config.Store.Snapshot()
	node, err := identify(snapshot, &request.Credentials)
	if err != nil {
		return nil, err
	}
	return &rpc.Ended{Cluster: snapshot.Cluster().Origin(), Listed: snapshot.DataClaims(node.ID, request.IDs)}, nil
}

func (s *Service) findDisk(ctx context.Context, request *rpc.DiskRequest) (*rpc.DiskSource, error) {
	// The allocation starts empty if the answer says so, so that must not come from a deposed leader.
	if err := s.config.Leader.AwaitConsistent(ctx); err != nil {
		return nil, err
	}
	snapshot := s.config.Store.Snapshot()
	alloc, err := diskSuccessor(snapshot, &request.Credentials, request.AllocID)
	if err != nil {
		return nil, err
	}
	source := snapshot.DataSource(alloc)
	answer := &rpc.DiskSource{Absent: source.Absent, Wait: source.Wait}
	if holder := source.Holder; holder != nil {
		answer.AllocID, answer.NodeID = holder.ID, holder.NodeID
		if node := snapshot.Node(holder.NodeID); node != nil {
			answer.NodeName = node.Name
		}
	}
	return answer, nil
}

// openDisk fetches an ephemeral disk for the node of its successor. Any server does so from its own
// state: what makes a disk ready to be copied is never undone, so a stale view at worst refuses too early.
func (s *Service) openDisk(ctx context.Context, request *rpc.CopyRequest) (io.ReadCloser, error) {
	s.config.Leader.Freshen(ctx) // the leader has only just told the node that the disk is ready
	snapshot := s.config.Store.Snapshot()
	alloc, err := diskSuccessor(snapshot, &request.Credentials, request.AllocID)
	if err != nil {
		// Only the sender may say that something is not found.
		return nil, errkind.New(errkind.Forbidden, "%w", err)
	}
	source := snapshot.DataSource(alloc)
	if alloc.HoldsData() || source.Absent != "" || source.Wait != "" || source.Holder.ID != request.FromAlloc {
		return nil, errkind.New(errkind.Forbidden, "allocation %.8s may not copy the data of allocation %.8s now",
			alloc.ID, request.FromAlloc)
	}
	conn, err := s.Dial(ctx, source.Holder.NodeID)
	if err != nil {
		return nil, err
	}
	query := url.Values{"resume": {request.Resume}}
	for _, task := range alloc.Group().Tasks {
		query.Add("task", task.Name)
	}
	return download(ctx, conn, rpc.DiskPath+source.Holder.ID+"?"+query.Encode())
}

// download returns the body of a node's answer. It closes conn when ctx ends.
func download(ctx context.Context, conn net.Conn, path string) (io.ReadCloser, error) {
	context.AfterFunc(ctx, func() { conn.Close() })
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://node"+path, nil)
	if err != nil {
		return nil, err
	}
	transport := http.Transport{
		DialContext:       func(context.Context, string, string) (net.Conn, error) { return conn, nil },
		DisableKeepAlives: true, DisableCompression: true,
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return nil, errkind.New(errkind.Unavailable, "the node that has the data does not answer: %w", err)
	}
	if response.StatusCode == http.StatusOK {
		return response.Body, nil
	}
	defer response.Body.Close()
	message, _ := io.ReadAll(io.LimitReader(response.Body, maxNodeMessage)) // the status says enough
	if response.StatusCode == http.StatusGone {
		return nil, errkind.New(errkind.NotFound, "%s", message)
	}
	return nil, errkind.New(errkind.Unavailable, "the node that has the data answers %s: %s", response.Status, message)
}

// diskSuccessor returns an allocation of the calling node that may take over an ephemeral disk.
func diskSuccessor(snapshot *state.Snapshot, credentials *rpc.Credentials, allocID string) (*structs.Allocation, error) {
	node, err := identify(snapshot, credentials)
	if err != nil {
		return nil, err
	}
	alloc := snapshot.Alloc(allocID)
	if alloc == nil || alloc.NodeID != node.ID || !alloc.Live() ||
		alloc.Withheld() || !alloc.Group().KeepsDisk() {
		return nil, errkind.New(errkind.Forbidden, "allocation %.8s does not wait on node %s for an ephemeral disk", allocID, node.Name)
	}
	return alloc, nil
}
