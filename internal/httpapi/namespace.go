package httpapi

import (
	"cmp"

	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func (h *handler) listNamespaces(r *request) error {
	snapshot, err := h.read(r, state.NamespacesTopic)
	if err != nil {
		return err
	}
	return replyByName(r, snapshot.Namespaces(""), func(namespace *structs.Namespace) string { return namespace.Name },
		func(name string) bool { return r.grants.InNamespace(name) })
}

func (h *handler) readNamespace(r *request) error {
	snapshot, err := h.read(r, state.NamespacesTopic)
	if err != nil {
		return err
	}
	namespace := snapshot.Namespace(r.id)
	if namespace == nil {
		return notFound("namespace")
	}
	return r.reply(namespace)
}

func (h *handler) putNamespace(r *request) error {
	var namespace structs.Namespace
	if err := r.decode(&namespace); err != nil {
		return err
	}
	if err := r.checkSame("namespace", namespace.Name); err != nil {
		return err
	}
	namespace.Name = cmp.Or(namespace.Name, r.id)
	return r.replyWritten(h.Server.PutNamespace(r.Context(), &namespace))
}

func (h *handler) deleteNamespace(r *request) error {
	return r.replyWritten(h.Server.DeleteNamespace(r.Context(), r.id))
}
