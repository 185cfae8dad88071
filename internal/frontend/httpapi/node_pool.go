package httpapi

import (
	"cmp"

	"github.com/berth-scheduler/berth/internal/auth/acl"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func (h *handler) listNodePools(r *request) error {
	snapshot, err := h.read(r, state.NodePoolsTopic)
	if err != nil {
		return err
	}
	return replyByName(r, snapshot.NodePools(""), func(pool *structs.NodePool) string { return pool.Name },
		func(name string) bool { return r.grants.InPool(name, acl.Read) })
}

// readInPool is read for a request whose path names a node pool.
func (h *handler) readInPool(r *request, topic state.Topic) (*state.Snapshot, error) {
	snapshot, err := h.read(r, topic)
	if err == nil && snapshot.NodePool(r.id) == nil {
		return nil, notFound("node pool")
	}
	return snapshot, err
}

func (h *handler) readNodePool(r *request) error {
	snapshot, err := h.readInPool(r, state.NodePoolsTopic)
	if err != nil {
		return err
	}
	return r.reply(snapshot.NodePool(r.id))
}

func (h *handler) listNodePoolNodes(r *request) error {
	snapshot, err := h.readInPool(r, state.NodesTopic)
	if err != nil {
		return err
	}
	return replyNodes(r, snapshot, snapshot.Nodes(""),
		func(node *structs.Node) bool { return node.NodePool == r.id || r.id == structs.NodePoolAll })
}

func (h *handler) listNodePoolJobs(r *request) error {
	snapshot, err := h.readInPool(r, state.JobsTopic)
	if err != nil {
		return err
	}
	return replyJobs(r, snapshot.Jobs(r.namespace(), ""), func(record *state.JobRecord) bool { return record.Job().NodePool == r.id })
}

func (h *handler) putNodePool(r *request) error {
	var pool structs.NodePool
	if err := r.decode(&pool); err != nil {
		return err
	}
	if err := r.checkSame("node pool", pool.Name); err != nil {
		return err
	}
	pool.Name = cmp.Or(pool.Name, r.id)
	if !r.grants.InPool(pool.Name, acl.Write) {
		return errDenied
	}
	return r.replyWritten(h.write(r, state.NodePools.PutCommand(&pool)))
}

func (h *handler) deleteNodePool(r *request) error {
	return r.replyWritten(h.write(r, state.NodePools.DeleteCommand("", r.id)))
}
