package server

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"slices"
	"time"

	"github.com/berth-scheduler/berth/internal/refusal"
	"github.com/berth-scheduler/berth/internal/rpc"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func (s *Server) handleNodeCalls() {
	rpc.Register.Handle(s.rpc, s.registerNode)
	rpc.Heartbeat.Handle(s.rpc, s.heartbeat)
	rpc.Watch.Handle(s.rpc, s.watchAssignments)
	rpc.Report.Handle(s.rpc, s.reportAllocs)
}

func hashSecret(secret string) []byte {
	sum := sha256.Sum256([]byte(secret))
	return sum[:]
}

func hasSecret(record *state.NodeRecord, secret string) bool {
	return subtle.ConstantTimeCompare(record.SecretHash, hashSecret(secret)) == 1
}

func (s *Server) registerNode(ctx context.Context, peer *rpc.Peer, request *rpc.RegisterRequest) (*rpc.Lease, error) {
	if err := admitNode(request); err != nil {
		return nil, err
	}
	duties, err := s.awaitLeading(ctx)
	if err != nil {
		return nil, err
	}
	node, secret := request.Node, request.Credentials.Secret
	if known := s.store.Snapshot().NodeRecord(node.ID); known == nil || !hasSecret(known, secret) || !known.Describes(node) {
		if _, err := s.write(ctx, &state.RegisterNode{Time: time.Now().UnixNano(), Node: node, SecretHash: hashSecret(secret)}); err != nil {
			return nil, err
		}
	}
	s.sessions.bind(node.ID, peer)
	return s.lease(duties, node.ID), nil
}

func (s *Server) lease(duties *duties, nodeID string) *rpc.Lease {
	return &rpc.Lease{TTLMillis: duties.heartbeats.renew(nodeID, time.Now()).Milliseconds(), Region: s.config.Region}
}

// identify returns the node that is speaking.
func (s *Server) identify(ctx context.Context, peer *rpc.Peer, credentials *rpc.Credentials) (*structs.Node, *duties, error) {
	duties, err := s.awaitLeading(ctx)
	if err != nil {
		return nil, nil, err
	}
	record := s.store.Snapshot().NodeRecord(credentials.NodeID)
	switch {
	case record == nil:
		return nil, nil, refusal.New(refusal.NotFound, "node %s is not registered", credentials.NodeID)
	case !hasSecret(record, credentials.Secret):
		return nil, nil, refusal.New(refusal.Forbidden, "the secret is not that of node %s", credentials.NodeID)
	}
	s.sessions.bind(record.Node.ID, peer)
	return record.Node, duties, nil
}

func (s *Server) heartbeat(ctx context.Context, peer *rpc.Peer, credentials *rpc.Credentials) (*rpc.Lease, error) {
	node, duties, err := s.identify(ctx, peer, credentials)
	if err != nil {
		return nil, err
	}
	if node.Status != structs.NodeStatusReady {
		return nil, refusal.New(refusal.NotFound, "node %s was marked down and must register again", node.ID)
	}
	return s.lease(duties, node.ID), nil
}

func (s *Server) watchAssignments(ctx context.Context, peer *rpc.Peer, request *rpc.WatchRequest) (*rpc.Assignments, error) {
	node, _, err := s.identify(ctx, peer, &request.Credentials)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, rpc.WatchTimeout)
	defer cancel()
	topic := state.AssignmentsTopic(node.ID)
	snapshot := s.store.Wait(ctx, topic, request.After)
	answer := &rpc.Assignments{Index: max(request.After, snapshot.IndexOf(topic)), Complete: request.After == 0}
	for alloc := range snapshot.Holders(node.ID) {
		if alloc.AllocModifyIndex > request.After && alloc.WaitsFor == "" {
			answer.Add(alloc)
		}
	}
	return answer, nil
}

func (s *Server) reportAllocs(ctx context.Context, peer *rpc.Peer, request *rpc.ReportRequest) (*rpc.Empty, error) {
	node, _, err := s.identify(ctx, peer, &request.Credentials)
	if err != nil {
		return nil, err
	}
	for _, report := range request.Reports {
		if err := checkReport(&report); err != nil {
			return nil, err
		}
	}
	_, err = s.write(ctx, &state.ReportAllocs{Stamp: newStamp(), NodeID: node.ID, Reports: request.Reports})
	return &rpc.Empty{}, err
}

func checkReport(report *structs.AllocReport) error {
	switch report.ClientStatus {
	case structs.AllocClientPending, structs.AllocClientRunning, structs.AllocClientComplete, structs.AllocClientFailed, structs.AllocClientLost:
	default:
		return refusal.New(refusal.Invalid, "allocation %s is reported with the unknown status %q", report.ID, report.ClientStatus)
	}
	for name, task := range report.TaskStates {
		if task == nil || slices.Contains(task.Events, nil) {
			return refusal.New(refusal.Invalid, "the state of task %q of allocation %s is incomplete", name, report.ID)
		}
	}
	return nil
}
