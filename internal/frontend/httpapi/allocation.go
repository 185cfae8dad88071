package httpapi

import (
	"iter"

	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/auth/acl"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func pageAllocs(
	r *request, view *allocView, allocs iter.Seq[*structs.Allocation], keep func(*structs.Allocation) bool,
) ([]*structs.Allocation, error) {
	return listing[*structs.Allocation]{
		order:    byCreation,
		position: func(alloc *structs.Allocation) position { return position{index: alloc.CreateIndex, id: alloc.ID} },
		keep:     keep,
		forms: []func(*structs.Allocation) any{
			func(alloc *structs.Allocation) any { return view.stub(alloc, true, true) },
			func(alloc *structs.Allocation) any { return view.whole(alloc) },
		},
	}.page(r, allocs)
}

func replyAllocStubs(
	r *request, snapshot *state.Snapshot, allocs iter.Seq[*structs.Allocation], keep func(*structs.Allocation) bool,
) error {
	withResources := r.boolParam("resources", false)
	withTasks := r.boolParam("task_states", true)
	view := newAllocView(snapshot)
	page, err := pageAllocs(r, view, allocs, keep)
	if err != nil {
		return err
	}
	return replyList(r, page, func(alloc *structs.Allocation) *api.AllocationStub { return view.stub(alloc, withResources, withTasks) })
}

func (h *handler) listAllocs(r *request) error {
	snapshot, err := h.read(r, state.AllocsTopic)
	if err != nil {
		return err
	}
	wanted := r.inNamespace()
	return replyAllocStubs(r, snapshot, snapshot.Allocs(r.query.Get("prefix")),
		func(alloc *structs.Allocation) bool { return wanted(alloc.Namespace) })
}

func (h *handler) listJobAllocs(r *request) error {
	all := r.boolParam("all", false)
	snapshot, err := h.read(r, state.JobTopic(r.jobKey()))
	if err != nil {
		return err
	}
	record := snapshot.Job(r.jobKey())
	return replyAllocStubs(r, snapshot, snapshot.JobAllocs(r.jobKey()), func(alloc *structs.Allocation) bool {
		return all || record == nil || alloc.Job.CreateIndex == record.Job().CreateIndex
	})
}

func (h *handler) listEvalAllocs(r *request) error {
	snapshot, eval, err := h.eval(r)
	if err != nil {
		return err
	}
	return replyAllocStubs(r, snapshot, snapshot.JobAllocs(state.EvalJob(eval)),
		func(alloc *structs.Allocation) bool { return alloc.EvalID == eval.ID })
}

func (h *handler) listNodeAllocs(r *request) error {
	snapshot, _, err := h.node(r)
	if err != nil {
		return err
	}
	view := newAllocView(snapshot)
	page, err := pageAllocs(r, view, snapshot.NodeAllocs(r.id),
		func(alloc *structs.Allocation) bool { return r.grants.InNamespace(alloc.Namespace, acl.ReadJob) })
	if err != nil {
		return err
	}
	return replyList(r, page, view.whole)
}

func (h *handler) readAlloc(r *request) error {
	snapshot, alloc, err := watchInJob(h, r, "alloc", state.AllocsTopic, (*state.Snapshot).Alloc, state.AllocJob)
	if err != nil {
		return err
	}
	shown := newAllocView(snapshot).whole(alloc)
	if len(alloc.Networks) > 0 && !alloc.Ended() {
		shown.AddressConflicts = addressConflicts(snapshot, snapshot.Node(alloc.NodeID), alloc.ID)
	}
	return r.reply(shown)
}

// alloc returns, without blocking, the allocation that the request's path names.
// One that the caller may not know of is missing.
func (h *handler) alloc(r *request) (*structs.Allocation, error) {
	snapshot, err := h.current(r)
	if err != nil {
		return nil, err
	}
	alloc := snapshot.Alloc(r.id)
	switch {
	case alloc != nil && r.mayActIn(alloc.Namespace):
		return alloc, nil
	case alloc != nil && r.grants.InNamespace(alloc.Namespace, acl.ReadJob):
		return nil, r.checkActIn(alloc.Namespace)
	}
	return nil, r.missing("alloc")
}

func (h *handler) stopAlloc(r *request) error {
	command := state.StopAlloc{Stamp: state.NewStamp(), ID: r.id, SkipShutdownDelay: r.boolParam("no_shutdown_delay", false)}
	if _, err := h.alloc(r); err != nil {
		return err
	}
	result, err := h.Server.Write(r.Context(), &command)
	if err != nil {
		return err
	}
	setIndex(r.w, result.Index)
	return r.reply(api.AllocStopResponse{EvalID: result.EvalID, Index: result.Index})
}
