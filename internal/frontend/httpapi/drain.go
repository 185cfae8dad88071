package httpapi

import (
	"time"

	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/auth/acl"
	"github.com/berth-scheduler/berth/internal/base/horizon"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func (h *handler) drainNode(r *request) error {
	var body api.NodeDrainRequest
	if err := r.decode(&body); err != nil {
		return err
	}
	if err := r.checkSame("node", body.NodeID); err != nil {
		return err
	}
	command := state.DrainNode{Stamp: state.NewStamp(), NodeID: r.id, MarkEligible: body.MarkEligible}
	if spec := body.DrainSpec; spec != nil {
		command.Drain = &structs.Drain{IgnoreSystemJobs: spec.IgnoreSystemJobs, Meta: body.Meta}
		if spec.Deadline != 0 {
			command.Drain.Deadline = time.Now().Add(min(max(spec.Deadline, 0), horizon.Max)).UnixNano()
		}
		if r.token != nil {
			command.Drain.AccessorID = r.token.AccessorID
		}
	}
	index, err := h.write(r, &command)
	if err != nil {
		return err
	}
	setIndex(r.w, index)
	return r.reply(api.NodeUpdateResponse{NodeModifyIndex: index, Index: index})
}

func drainStrategy(node *structs.Node) *api.DrainStrategy {
	if !node.Draining() {
		return nil
	}
	drain := node.Drain
	shown := &api.DrainStrategy{ForceDeadline: timeOf(drain.Deadline), StartedAt: timeOf(drain.StartedAt)}
	shown.IgnoreSystemJobs = drain.IgnoreSystemJobs
	if drain.Deadline != 0 {
		shown.Deadline = time.Duration(drain.Deadline - drain.UpdatedAt).Round(time.Second)
		if shown.Deadline <= 0 {
			shown.Deadline = -time.Second
		}
	}
	return shown
}

// drainHolds gives only the cause for an allocation whose job the caller may not read.
func (r *request) drainHolds(snapshot *state.Snapshot, node *structs.Node) []structs.DrainHold {
	holds := snapshot.DrainHolds(node, time.Now())
	for i, hold := range holds {
		if !r.grants.InNamespace(hold.Namespace, acl.ReadJob) {
			holds[i] = structs.DrainHold{AllocID: hold.AllocID, Cause: hold.Cause, Message: "the details need read-job"}
		}
	}
	return holds
}

func lastDrain(node *structs.Node) *api.DrainMetadata {
	drain := node.Drain
	if drain == nil {
		return nil
	}
	return &api.DrainMetadata{
		StartedAt: timeOf(drain.StartedAt), UpdatedAt: timeOf(drain.UpdatedAt),
		Status: drain.Status, AccessorID: drain.AccessorID, Meta: drain.Meta,
	}
}
