package nodes

import (
	"context"
	"slices"
	"time"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/feature"
	"github.com/berth-scheduler/berth/internal/server/consensus"
	"github.com/berth-scheduler/berth/internal/server/state"
	"github.com/berth-scheduler/berth/internal/transport/rpc"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// awaitChange holds a node's watch until its topic changes, or for as long as a watch may last.
func (s *Service) awaitChange(ctx context.Context, request *rpc.WatchRequest, topic state.Topic) (*state.Snapshot, *structs.Node, error) {
	term, err := s.config.Leader.AwaitLeading(ctx)
	if err != nil {
		return nil, nil, err
	}
	if request.After > s.config.Store.Snapshot().Index() { // it is of a log that a restore or a recovery has replaced
		request.After = 0
	}
	if request.After == 0 { // the node will drop whatever a stale list leaves out
		if err := s.config.Leader.AwaitConsistent(ctx); err != nil {
			return nil, nil, err
		}
	}
	if _, err := identify(s.config.Store.Snapshot(), &request.Credentials); err != nil {
		return nil, nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, rpc.WatchTimeout)
	defer cancel()
	defer context.AfterFunc(term.Ctx, cancel)()
	snapshot := s.config.Store.Wait(ctx, topic, request.After)
	if term.Ctx.Err() != nil {
		return nil, nil, consensus.ErrNotLeader
	}
	node, err := identify(snapshot, &request.Credentials) // it may have been purged meanwhile
	return snapshot, node, err
}

func (s *Service) watchAssignments(ctx context.Context, request *rpc.WatchRequest) (*rpc.Assignments, error) {
	topic := state.AssignmentsTopic(request.Credentials.NodeID)
	snapshot, node, err := s.awaitChange(ctx, request, topic)
	if err != nil {
		return nil, err
	}
	answer := &rpc.Assignments{
		Cluster: snapshot.Cluster().Origin(), Index: max(request.After, snapshot.IndexOf(topic)), Complete: request.After == 0,
	}
	for alloc := range snapshot.Holders(node.ID) {
		if alloc.AllocModifyIndex > request.After && !alloc.Withheld() && !alloc.Vacated {
			answer.Add(alloc)
		}
	}
	return answer, nil
}

func (s *Service) reportAllocs(ctx context.Context, request *rpc.ReportRequest) (*rpc.Empty, error) {
	node, err := identify(s.config.Store.Snapshot(), &request.Credentials)
	if err != nil {
		return nil, err
	}
	for _, report := range request.Reports {
		if err := checkReport(&report); err != nil {
			return nil, err
		}
	}
	report := state.ReportAllocs{Stamp: state.NewStamp(), NodeID: node.ID, Reports: request.Reports}
	if !s.config.Store.Snapshot().Has(feature.ReportBatches) {
		_, err = s.config.Write(ctx, &report)
		return &rpc.Empty{}, err
	}
	return &rpc.Empty{}, s.allocReports.submit(ctx, report, len(report.Reports), report.Msgsize())
}

func joinAllocReports(reports []state.ReportAllocs) state.Command {
	return &state.ReportAllocsBatch{Nodes: reports}
}

func (s *Service) reportHealth(ctx context.Context, request *rpc.HealthRequest) (*rpc.Empty, error) {
	node, err := identify(s.config.Store.Snapshot(), &request.Credentials)
	if err != nil {
		return nil, err
	}
	report := state.ReportHealth{Time: time.Now().UnixNano(), NodeID: node.ID, Reports: request.Verdicts}
	if !s.config.Store.Snapshot().Has(feature.ReportBatches) {
		_, err = s.config.Write(ctx, &report)
		return &rpc.Empty{}, err
	}
	return &rpc.Empty{}, s.healthReports.submit(ctx, report, len(report.Reports), report.Msgsize())
}

func joinHealthReports(reports []state.ReportHealth) state.Command {
	return &state.ReportHealthBatch{Nodes: reports}
}

func checkReport(report *structs.AllocReport) error {
	switch report.ClientStatus {
	case structs.AllocClientPending, structs.AllocClientRunning,
		structs.AllocClientComplete, structs.AllocClientFailed, structs.AllocClientLost:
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

func (s *Service) readVolume(ctx context.Context, request *rpc.VolumeRequest) (*structs.CSIVolume, error) {
	// A refusal fails the allocation, so it must not come from a deposed leader.
	if err := s.config.Leader.AwaitConsistent(ctx); err != nil {
		return nil, err
	}
	snapshot := s.config.Store.Snapshot()
	node, err := identify(snapshot, &request.Credentials)
	if err != nil {
		return nil, errkind.New(errkind.Unavailable, "%w", err) // it is about to register again
	}
	alloc, held := snapshot.Alloc(request.AllocID), -1
	if alloc != nil && alloc.NodeID == node.ID && !alloc.Vacated && !alloc.Withheld() {
		held = slices.IndexFunc(alloc.Volumes, func(v structs.AllocatedVolume) bool {
			return v.Name == request.Name && v.Stage != structs.AttachUndone
		})
	}
	if held < 0 {
		return nil, errkind.New(errkind.Forbidden, "allocation %s has no claim on its volume %q", request.AllocID, request.Name)
	}
	claim := alloc.Volumes[held]
	switch volume := snapshot.Volume(alloc.Namespace, claim.ID); {
	case volume == nil || volume.PluginID != claim.Plugin:
		return nil, state.NoVolume(state.VolumeKey{Namespace: alloc.Namespace, ID: claim.ID})
	case volume.Deleting:
		return nil, errkind.New(errkind.Unavailable, "volume %q is being deleted", volume.ID)
	default:
		volume, err = s.config.Keyring.OpenVolume(volume)
		if err != nil {
			return nil, errkind.New(errkind.Unavailable, "%w", err) // another leader may have the key file
		}
		return volume, nil
	}
}
