package nodes

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/berth-scheduler/berth/internal/server/state"
	"github.com/berth-scheduler/berth/internal/transport/rpc"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func (s *Service) watchNetwork(ctx context.Context, request *rpc.WatchRequest) (*rpc.Topology, error) {
	snapshot, node, err := s.awaitChange(ctx, request, state.RoutesTopic)
	if err != nil {
		return nil, err
	}
	answer := &rpc.Topology{
		Index: snapshot.IndexOf(state.RoutesTopic), Network: snapshot.ClusterNetwork(), Own: node.CIDRs,
		Complete: request.After == 0 || snapshot.RoutesRemovedSince(request.After),
		Joined:   node.CreateIndex, Reported: snapshot.NodeRecord(node.ID).TunnelReport(),
	}
	if tunnels := snapshot.Tunnels(); tunnels.Change > 0 {
		answer.Tunnels = &tunnels
		if tunnels.Has(structs.GenerationVXLAN) { // A client that knows no other keeps it until it is upgraded.
			answer.Network = new(*answer.Network)
			answer.Network.Backend = structs.ClusterBackendVXLAN
		}
	}
	for _, peer := range s.leading.Load().routes.newestFirst(snapshot) {
		if !answer.Complete && peer.RouteIndex <= request.After {
			break
		}
		if peer.Node.ID != node.ID {
			answer.Routes = append(answer.Routes, rpc.Route{
				NodeID: peer.Node.ID, CIDRs: peer.Node.CIDRs, Endpoint: state.Endpoint(peer.Node), Ends: peer.TunnelReport().Ends,
			})
		}
	}
	return answer, nil
}

func (s *Service) reportTunnel(ctx context.Context, request *rpc.TunnelRequest) (*rpc.Empty, error) {
	node, err := identify(s.config.Store.Snapshot(), &request.Credentials)
	if err != nil {
		return nil, err
	}
	_, err = s.config.Write(ctx, &state.ReportTunnel{NodeID: node.ID, Joined: request.Joined, Report: request.Report})
	return &rpc.Empty{}, err
}

// routeList saves each node's watch from going through all nodes on every change.
type routeList struct {
	mu    sync.Mutex
	index uint64
	nodes []*state.NodeRecord
}

func (l *routeList) newestFirst(snapshot *state.Snapshot) []*state.NodeRecord {
	l.mu.Lock()
	defer l.mu.Unlock()
	if index := snapshot.IndexOf(state.RoutesTopic); index != l.index {
		l.index, l.nodes = index, nil
		for record := range snapshot.NodeRecords() {
			if len(record.Node.CIDRs) > 0 {
				l.nodes = append(l.nodes, record)
			}
		}
		slices.SortFunc(l.nodes, func(a, b *state.NodeRecord) int { return cmp.Compare(b.RouteIndex, a.RouteIndex) })
	}
	return l.nodes
}
