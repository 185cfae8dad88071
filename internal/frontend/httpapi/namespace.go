package httpapi

import (
	"fmt"

	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/base/suggest"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

var _ = serve(&object[structs.Namespace]{
	table: state.Namespaces, noun: "namespace",
	listPath: "/v1/namespaces", itemPath: "/v1/namespace/{id}", createPath: "/v1/namespace",
	list: anyone, read: namedNamespace, write: management, remove: management,
	visible: func(r *request, _, name string) bool { return r.grants.InNamespace(name) },
	accept: func(r *request) (*structs.Namespace, error) {
		namespace := new(structs.Namespace)
		return namespace, r.decodeNamed("namespace", namespace, &namespace.Name)
	},
	searchContext: api.SearchNamespaces,
	search: access{
		admits: func(r *request) bool { return r.grants.InSomeNamespace() },
		needs:  saying(capabilitiesIn(api.AllNamespaces)),
	},
})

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
