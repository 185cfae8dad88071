package httpapi

import (
	"cmp"
	"fmt"

	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/base/suggest"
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
	return r.replyWritten(h.write(r, state.Namespaces.PutCommand(&namespace)))
}

func (h *handler) deleteNamespace(r *request) error {
	return r.replyWritten(h.write(r, state.Namespaces.DeleteCommand("", r.id)))
}

// noteUnknownNamespace tells a caller that the namespace of its read does not exist. It
// speaks only of namespaces that the caller could read by name.
func (r *request) noteUnknownNamespace(snapshot *state.Snapshot) {
	r.w.Header().Del(api.HeaderUnknownNamespace) // it may have been created while the request waited
	name := r.namespace()
	if !r.route.access.isScoped || name == api.AllNamespaces || snapshot.Namespace(name) != nil || !r.grants.InNamespace(name) {
		return
	}
	for range snapshot.Jobs(name, "") { // a deleted namespace keeps its dead jobs
		return
	}
	var visible []string
	for namespace := range snapshot.Namespaces("") {
		if r.grants.InNamespace(namespace.Name) {
			visible = append(visible, namespace.Name)
		}
	}
	const longestName = 128
	name = name[:min(len(name), longestName)]
	remedy := `"berth namespace list" shows those that do`
	if meant := suggest.Closest(name, visible); meant != "" {
		remedy = fmt.Sprintf("did you mean %q?", meant)
	}
	r.w.Header().Set(api.HeaderUnknownNamespace, fmt.Sprintf("namespace %+q does not exist: %s", name, remedy))
}
