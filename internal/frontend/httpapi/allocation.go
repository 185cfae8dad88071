package httpapi

import (
	"bytes"

	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/auth/acl"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func pageAllocs(
	r *request, view *allocView, allocs source[*structs.Allocation], keep func(*structs.Allocation) bool,
) ([]*structs.Allocation, error) {
	return listing[*structs.Allocation]{
		order:    byCreation,
		position: func(alloc *structs.Allocation) position { return position{Index: alloc.CreateIndex, ID: alloc.ID} },
		keep:     keep,
		brief:    func(alloc *structs.Allocation) any { return view.stub(alloc, false, false) },
		forms: []func(*structs.Allocation) any{
			func(alloc *structs.Allocation) any { return view.stub(alloc, true, true) },
			func(alloc *structs.Allocation) any { return view.whole(alloc) },
		},
	}.page(r, allocs)
}

func replyAllocStubs(
	r *request, snapshot *state.Snapshot, allocs source[*structs.Allocation], keep func(*structs.Allocation) bool,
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
	snapshot, allocs, err := readList(h, r, state.AllocsTopic, func(snapshot *state.Snapshot) source[*structs.Allocation] {
		return oldestFirst(r, snapshot.AllocsByCreation(r.scope()), snapshot.Allocs)
	})
	if err != nil {
		return err
	}
	wanted := r.inNamespace()
	return replyAllocStubs(r, snapshot, allocs, func(alloc *structs.Allocation) bool { return wanted(alloc.Namespace) })
}

func (h *handler) listJobAllocs(r *request) error {
	all := r.boolParam("all", false)
	snapshot, err := h.readShown(r, state.JobTopic(r.jobKey()), func(snapshot *state.Snapshot) any {
		rows := rowsOf(r.jobAllocs)(snapshot)
		if record := snapshot.Job(r.jobKey()); rows != nil && record != nil {
			return [...]any{rows, record.Job().CreateIndex}
		}
		return rows
	})
	if err != nil {
		return err
	}
	record := snapshot.Job(r.jobKey())
	return replyAllocStubs(r, snapshot, r.jobAllocs(snapshot), func(alloc *structs.Allocation) bool {
		return all || record == nil || alloc.Job.CreateIndex == record.Job().CreateIndex
	})
}

func (r *request) jobAllocs(snapshot *state.Snapshot) source[*structs.Allocation] {
	return seeking(snapshot.JobAllocsByCreation(r.jobKey()))
}

// someOfJob is the source for a list that may have few of a job's allocations. All of them are read faster by ID.
func (r *request) someOfJob(snapshot *state.Snapshot, key state.JobKey) source[*structs.Allocation] {
	if r.query.Has("per_page") {
		return seeking(snapshot.JobAllocsByCreation(key))
	}
	return scanning(snapshot.JobAllocs(key))
}

func (h *handler) listEvalAllocs(r *request) error {
	snapshot, eval, err := h.eval(r, nil)
	if err != nil {
		return err
	}
	return replyAllocStubs(r, snapshot, r.someOfJob(snapshot, state.EvalJob(eval)),
		func(alloc *structs.Allocation) bool { return alloc.EvalID == eval.ID })
}

func (h *handler) listNodeAllocs(r *request) error {
	withGroups := r.boolParam("task_groups", true)
	snapshot, _, err := h.node(r)
	if err != nil {
		return err
	}
	view := newAllocView(snapshot)
	page, err := pageAllocs(r, view, scanning(snapshot.NodeAllocs(r.id)),
		func(alloc *structs.Allocation) bool { return r.grants.InNamespace(alloc.Namespace, acl.ReadJob) })
	if err != nil {
		return err
	}
	// A job is encoded once, and copied into each of its allocations.
	jobs := map[*structs.Job][]byte{}
	var own bytes.Buffer
	encodeOwn := r.appendJSON(&own)
	return replyEach(r, page, func(out *bytes.Buffer, alloc *structs.Allocation) error {
		if jobs[alloc.Job] == nil {
			job := *view.job(alloc)
			if !withGroups {
				job.TaskGroups = nil
			}
			var encoded bytes.Buffer
			if err := r.appendJSON(&encoded)(&job); err != nil {
				return err
			}
			jobs[alloc.Job] = encoded.Bytes()
		}
		own.Reset()
		if err := encodeOwn(view.withoutJob(alloc)); err != nil {
			return err
		}
		// Only strings precede the field, and in those a quote is escaped.
		field := bytes.Index(own.Bytes(), []byte(`"Job":`))
		out.Write(own.Next(field + bytes.IndexByte(own.Bytes()[field:], 'n')))
		out.Write(jobs[alloc.Job])
		out.Write(own.Bytes()[len("null"):])
		return nil
	})
}

func (h *handler) readAlloc(r *request) error {
	snapshot, alloc, err := watchInJob(h, r, "alloc", state.AllocsTopic, (*state.Snapshot).Alloc, state.AllocJob, showAlloc)
	if err != nil {
		return err
	}
	return r.reply(showAlloc(snapshot, alloc))
}

func showAlloc(snapshot *state.Snapshot, alloc *structs.Allocation) any {
	shown := newAllocView(snapshot).whole(alloc)
	if len(alloc.Networks) > 0 && !alloc.Ended() {
		shown.AddressConflicts = addressConflicts(snapshot, snapshot.Node(alloc.NodeID), alloc.ID)
	}
	return shown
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
