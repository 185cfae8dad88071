package server

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"slices"
	"time"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/server/state"
	"github.com/berth-scheduler/berth/internal/transport/rpc"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// settlingTTL has a node that is not ready yet register again soon.
const settlingTTL = time.Second

func hashSecret(secret string) []byte {
	sum := sha256.Sum256([]byte(secret))
	return sum[:]
}

func (s *Server) registerNode(ctx context.Context, duties *duties, request *rpc.RegisterRequest) (*rpc.Lease, error) {
	if err := admitNode(request); err != nil {
		return nil, err
	}
	if err := cmp.Or(checkOrigin(request, s.store.Snapshot().Cluster().Origin()), s.checkIntroduction(request)); err != nil {
		s.log.Warn("refusing a node", "peer", request.Node.Name, "error", err)
		return nil, err
	}
	command := &state.RegisterNode{
		Stamp: state.NewStamp(), Node: request.Node, SecretHash: hashSecret(request.Credentials.Secret), Holding: request.Holding,
	}
	if !s.store.Snapshot().Reflects(command) {
		if _, err := s.Write(ctx, command); err != nil {
			return nil, err
		}
	}
	node, err := identify(s.store.Snapshot(), &request.Credentials)
	if err != nil {
		return nil, err
	}
	return s.lease(duties, node), nil
}

// checkOrigin keeps a wrong address, or servers that await a restore, from stopping
// a node's tasks. The refusal is of the kind that has the node try its other servers.
func checkOrigin(request *rpc.RegisterRequest, origin string) error {
	if request.Cluster == "" || request.Cluster == origin || len(request.Holding) == 0 {
		return nil
	}
	return errkind.New(errkind.Unavailable, "node %s has allocations of cluster %s, and these servers are cluster %s, so it keeps them running and does not join: "+
		"correct its client.servers, or restore its cluster's snapshot here. To move the node and stop its tasks, "+
		"delete client/cluster.json in its data_dir and restart its agent", request.Node.ID, request.Cluster, origin)
}

func (s *Server) lease(duties *duties, node *structs.Node) *rpc.Lease {
	ttl := duties.heartbeats.renew(node.ID, time.Now())
	if node.Status != structs.NodeStatusReady {
		ttl = min(ttl, settlingTTL)
	}
	return &rpc.Lease{TTLMillis: ttl.Milliseconds(), Region: s.config.Region, Servers: s.Peers(), Cluster: s.store.Snapshot().Cluster().Origin()}
}

// identify returns the node that is speaking.
func identify(snapshot *state.Snapshot, credentials *rpc.Credentials) (*structs.Node, error) {
	record := snapshot.NodeRecord(credentials.NodeID)
	switch {
	case record == nil || record.Node.Unheard:
		return nil, errkind.New(errkind.NotFound, "node %s is not registered", credentials.NodeID)
	case subtle.ConstantTimeCompare(record.SecretHash, hashSecret(credentials.Secret)) != 1:
		return nil, errkind.New(errkind.Forbidden, "the secret is not that of node %s", credentials.NodeID)
	}
	return record.Node, nil
}

func (s *Server) heartbeat(_ context.Context, duties *duties, credentials *rpc.Credentials) (*rpc.Lease, error) {
	node, err := identify(s.store.Snapshot(), credentials)
	if err != nil {
		return nil, err
	}
	if node.Status != structs.NodeStatusReady {
		return nil, errkind.New(errkind.NotFound, "node %s is %s and must register again", node.ID, node.Status)
	}
	return s.lease(duties, node), nil
}

// awaitChange holds a node's watch until its topic changes, or for as long as a watch may last.
func (s *Server) awaitChange(ctx context.Context, duties *duties, request *rpc.WatchRequest, topic state.Topic) (*state.Snapshot, *structs.Node, error) {
	if request.After > s.store.Snapshot().Index() { // it is of a log that a restore or a recovery has replaced
		request.After = 0
	}
	if request.After == 0 { // the node will drop whatever a stale list leaves out
		if err := s.AwaitConsistent(ctx); err != nil {
			return nil, nil, err
		}
	}
	if _, err := identify(s.store.Snapshot(), &request.Credentials); err != nil {
		return nil, nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, rpc.WatchTimeout)
	defer cancel()
	defer context.AfterFunc(duties.ctx, cancel)()
	snapshot := s.store.Wait(ctx, topic, request.After)
	if duties.ctx.Err() != nil {
		return nil, nil, errNotLeader
	}
	node, err := identify(snapshot, &request.Credentials) // it may have been purged meanwhile
	return snapshot, node, err
}

func (s *Server) watchAssignments(ctx context.Context, duties *duties, request *rpc.WatchRequest) (*rpc.Assignments, error) {
	topic := state.AssignmentsTopic(request.Credentials.NodeID)
	snapshot, node, err := s.awaitChange(ctx, duties, request, topic)
	if err != nil {
		return nil, err
	}
	answer := &rpc.Assignments{Cluster: snapshot.Cluster().Origin(), Index: max(request.After, snapshot.IndexOf(topic)), Complete: request.After == 0}
	for alloc := range snapshot.Holders(node.ID) {
		if alloc.AllocModifyIndex > request.After && !alloc.Withheld() && !alloc.Vacated {
			answer.Add(alloc)
		}
	}
	return answer, nil
}

func (s *Server) reportAllocs(ctx context.Context, _ *duties, request *rpc.ReportRequest) (*rpc.Empty, error) {
	node, err := identify(s.store.Snapshot(), &request.Credentials)
	if err != nil {
		return nil, err
	}
	for _, report := range request.Reports {
		if err := checkReport(&report); err != nil {
			return nil, err
		}
	}
	_, err = s.Write(ctx, &state.ReportAllocs{Stamp: state.NewStamp(), NodeID: node.ID, Reports: request.Reports})
	return &rpc.Empty{}, err
}

func (s *Server) reportHealth(ctx context.Context, _ *duties, request *rpc.HealthRequest) (*rpc.Empty, error) {
	node, err := identify(s.store.Snapshot(), &request.Credentials)
	if err != nil {
		return nil, err
	}
	_, err = s.Write(ctx, &state.ReportHealth{Time: time.Now().UnixNano(), NodeID: node.ID, Verdicts: request.Verdicts})
	return &rpc.Empty{}, err
}

func checkReport(report *structs.AllocReport) error {
	switch report.ClientStatus {
	case structs.AllocClientPending, structs.AllocClientRunning, structs.AllocClientComplete, structs.AllocClientFailed, structs.AllocClientLost:
	default:
		return errkind.New(errkind.Invalid, "allocation %s is reported with the unknown status %q", report.ID, report.ClientStatus)
	}
	for name, task := range report.TaskStates {
		if task == nil || slices.Contains(task.Events, nil) {
			return errkind.New(errkind.Invalid, "the state of task %q of allocation %s is incomplete", name, report.ID)
		}
	}
	return nil
}
