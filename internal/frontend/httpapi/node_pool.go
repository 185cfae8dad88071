package httpapi

import (
	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/auth/acl"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

var _ = serve(&object[structs.NodePool]{
	table: state.NodePools, noun: "node pool",
	listPath: "/v1/node/pools", itemPath: "/v1/node/pool/{id}", createPath: "/v1/node/pools",
	list: anyone, read: inPool(acl.Read), write: inPool(acl.Write), remove: inPool(acl.Delete),
	visible: func(r *request, _, name string) bool { return r.grants.InPool(name, acl.Read) },
	accept: func(r *request) (*structs.NodePool, error) {
		pool := new(structs.NodePool)
		return pool, r.decodeNamed("node pool", pool, &pool.Name)
	},
	searchContext: api.SearchNodePools, search: inSomePool(acl.Read), events: inSomePool(acl.Read),
})

// readInPool is read for a request whose path names a node pool.
func (h *handler) readInPool(r *request, topic state.Topic) (*state.Snapshot, error) {
	snapshot, err := h.read(r, topic)
	if err == nil && snapshot.NodePool(r.id) == nil {
		return nil, notFound("node pool")
	}
	return snapshot, err
}

func (h *handler) listNodePoolNodes(r *request) error {
	snapshot, err := h.readInPool(r, state.NodesTopic)
	if err != nil {
		return err
	}
	return replyNodes(r, snapshot, r.nodes(snapshot),
		func(node *structs.Node) bool { return node.NodePool == r.id || r.id == structs.NodePoolAll })
}

func (h *handler) listNodePoolJobs(r *request) error {
	snapshot, err := h.readInPool(r, state.JobsTopic)
	if err != nil {
		return err
	}
	return replyJobs(r, r.jobs(snapshot), func(record *state.JobRecord) bool { return record.Job().NodePool == r.id })
}
