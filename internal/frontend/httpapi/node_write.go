package httpapi

import (
	"bytes"
	"io"
	"slices"

	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/server/state"
)

func (h *handler) purgeNode(r *request) error {
	before, err := h.current(r)
	if err != nil {
		return err
	}
	if before.Node(r.id) == nil {
		return r.missing("node")
	}
	index, err := h.write(r, &state.PurgeNode{Stamp: state.NewStamp(), NodeID: r.id})
	if err != nil {
		return err
	}
	jobs := map[state.JobKey]bool{}
	for alloc := range before.Holders(r.id) {
		jobs[state.AllocJob(alloc)] = true
	}
	response := api.NodePurgeResponse{NodeUpdateResponse: api.NodeUpdateResponse{NodeModifyIndex: index, Index: index}}
	after := h.Server.State().Snapshot()
	for job := range jobs {
		for eval := range after.JobEvals(job) {
			if eval.CreateIndex == index {
				response.EvalIDs = append(response.EvalIDs, eval.ID)
				response.EvalCreateIndex = index
			}
		}
	}
	slices.Sort(response.EvalIDs)
	setIndex(r.w, index)
	return r.reply(response)
}

// applyNodeMeta is askNode for a request that may name the node in its body.
func (h *handler) applyNodeMeta(r *request) error {
	body, err := r.readBody()
	if err != nil {
		return err
	}
	var change api.NodeMetaRequest
	if err := decodeJSON(body, &change); err != nil {
		return err
	}
	if named := r.query.Get("node_id"); named != "" && change.NodeID != "" && named != change.NodeID {
		return invalid("node_id names node %q, but the body has %q", named, change.NodeID)
	}
	if change.NodeID != "" {
		r.query.Set("node_id", change.NodeID)
	}
	r.Request = r.Clone(r.Context())
	r.URL.RawQuery = r.query.Encode()
	r.Body = io.NopCloser(bytes.NewReader(body))
	return h.askNode(r)
}
