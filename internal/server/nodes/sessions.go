package nodes

import (
	"context"
	"net"
	"sync"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/server/leadership"
	"github.com/berth-scheduler/berth/internal/transport/rpc"
)

// Dial opens an HTTP connection to a node's own routes, through whichever
// server the node is connected to.
// All are tried at once: a node that has moved may have left a dead connection here.
func (s *Service) Dial(ctx context.Context, nodeID string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, leadership.Timeout)
	defer cancel()
	found := make(chan net.Conn)
	offer := func(conn net.Conn, err error) {
		if err != nil {
			return
		}
		select {
		case found <- conn:
		case <-ctx.Done():
			conn.Close()
		}
	}
	var asking sync.WaitGroup
	asking.Go(func() { offer(s.sessions.dial(nodeID)) })
	for _, server := range s.config.Roster.Others() {
		asking.Go(func() { offer(server.DialNode(ctx, nodeID)) })
	}
	go func() {
		asking.Wait()
		cancel()
	}()
	select {
	case conn := <-found:
		return conn, nil
	case <-ctx.Done():
		return nil, errkind.New(errkind.Unavailable, "node %s is not connected: check that its agent is running", nodeID)
	}
}

// sessions knows on which connection each node last spoke.
type sessions struct {
	mu    sync.Mutex
	peers map[string]*rpc.Peer
	nodes map[*rpc.Peer][]string
}

func (s *sessions) dial(nodeID string) (net.Conn, error) {
	s.mu.Lock()
	peer := s.peers[nodeID]
	s.mu.Unlock()
	if peer == nil {
		return nil, rpc.ErrNodeNotHere
	}
	return peer.DialHTTP()
}

func (s *sessions) bind(nodeID string, peer *rpc.Peer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.peers[nodeID] == peer {
		return
	}
	if s.peers == nil {
		s.peers, s.nodes = map[string]*rpc.Peer{}, map[*rpc.Peer][]string{}
	}
	if s.nodes[peer] == nil {
		go s.unbindWhenDone(peer)
	}
	s.peers[nodeID] = peer
	s.nodes[peer] = append(s.nodes[peer], nodeID)
}

func (s *sessions) unbindWhenDone(peer *rpc.Peer) {
	<-peer.Done()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, nodeID := range s.nodes[peer] {
		if s.peers[nodeID] == peer {
			delete(s.peers, nodeID)
		}
	}
	delete(s.nodes, peer)
}
