package server

import (
	"cmp"
	"context"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/server/state"
	"github.com/berth-scheduler/berth/internal/transport/rpc"
)

// storeClusterNetwork makes this server's cluster_network the cluster's. One
// that is refused leaves the cluster working with what it has.
func (s *Server) storeClusterNetwork(ctx context.Context) error {
	network := s.config.ClusterNetwork
	if network == nil || reflect.DeepEqual(network, s.store.Snapshot().ClusterNetwork()) {
		return nil
	}
	_, err := s.propose(ctx, &state.SetClusterNetwork{Time: time.Now().UnixNano(), Network: network})()
	if kind := errkind.KindOf(err); kind == errkind.Conflict || kind == errkind.Invalid {
		s.log.Error("cannot apply cluster_network; the stored one stays in force", "cause", err)
		return nil
	}
	return err
}

func (s *Server) watchNetwork(ctx context.Context, duties *duties, request *rpc.WatchRequest) (*rpc.Topology, error) {
	snapshot, node, err := s.awaitChange(ctx, duties, request, state.RoutesTopic)
	if err != nil {
		return nil, err
	}
	answer := &rpc.Topology{
		Index: snapshot.IndexOf(state.RoutesTopic), Network: snapshot.ClusterNetwork(), Own: node.CIDRs,
		Complete: request.After == 0 || snapshot.RoutesRemovedSince(request.After),
	}
	for _, peer := range duties.routes.newestFirst(snapshot) {
		if !answer.Complete && peer.RouteIndex <= request.After {
			break
		}
		if peer.Node.ID != node.ID {
			answer.Routes = append(answer.Routes, rpc.Route{NodeID: peer.Node.ID, CIDRs: peer.Node.CIDRs, Endpoint: state.Endpoint(peer.Node)})
		}
	}
	return answer, nil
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
