package httpapi

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/auth/acl"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const maxMatches = 20

func (h *handler) search(r *request) error {
	var body api.SearchRequest
	if err := r.decode(&body); err != nil {
		return err
	}
	snapshot, err := h.current(r)
	if err != nil {
		return err
	}
	if err := r.compute(); err != nil {
		return err
	}
	searches := searchesIn(snapshot, r, body.Prefix)
	kind := cmp.Or(body.Context, api.SearchAll)
	if kind != api.SearchAll && searches[kind] == nil {
		return invalid("cannot search %q: Context must be all, %s", kind, strings.Join(slices.Sorted(maps.Keys(searches)), ", "))
	}
	response := api.SearchResponse{Matches: map[string][]string{}, Truncations: map[string]bool{}, Index: snapshot.Index()}
	for name, search := range searches {
		switch allowed := r.maySearch(name); {
		case kind == name && !allowed:
			return errDenied
		case kind == name || kind == api.SearchAll && allowed:
			response.Matches[name], response.Truncations[name] = search()
		}
	}
	h.setReadHeaders(r, snapshot.Index())
	return r.reply(response)
}

func (r *request) maySearch(kind string) bool {
	switch kind {
	case api.SearchNodes:
		return r.grants.InArea(acl.Node, acl.Read)
	case api.SearchVolumes:
		return volumeList.admits(r)
	case api.SearchPlugins:
		return pluginList.admits(r)
	case api.SearchNamespaces:
		return r.grants.InSomeNamespace()
	case api.SearchNodePools:
		return r.grants.InSomePool(acl.Read)
	}
	return r.hasInQueriedNamespace(acl.ReadJob)
}

// A search returns the first matches, and whether there are more.
type search func() ([]string, bool)

func searchesIn(snapshot *state.Snapshot, r *request, prefix string) map[string]search {
	asked := r.inNamespace()
	wanted := func(namespace string) bool { return asked(namespace) && r.grants.InNamespace(namespace, acl.ReadJob) }
	return map[string]search{
		api.SearchJobs: among(snapshot.Jobs(r.namespace(), prefix),
			func(record *state.JobRecord) (string, bool) { return record.Job().ID, wanted(record.Job().Namespace) }),
		api.SearchAllocs: among(snapshot.Allocs(prefix),
			func(alloc *structs.Allocation) (string, bool) { return alloc.ID, wanted(alloc.Namespace) }),
		api.SearchEvals: among(snapshot.Evals(prefix),
			func(eval *structs.Evaluation) (string, bool) { return eval.ID, wanted(eval.Namespace) }),
		api.SearchDeployments: among(snapshot.Deployments(prefix),
			func(d *structs.Deployment) (string, bool) { return d.ID, wanted(d.Namespace) }),
		api.SearchNodes: among(snapshot.Nodes(prefix),
			func(node *structs.Node) (string, bool) { return node.ID, true }),
		api.SearchVolumes: r.searchVolumes(snapshot, prefix),
		api.SearchPlugins: searchPlugins(snapshot, prefix),
		api.SearchNamespaces: among(snapshot.Namespaces(prefix),
			func(namespace *structs.Namespace) (string, bool) {
				return namespace.Name, r.grants.InNamespace(namespace.Name)
			}),
		api.SearchNodePools: among(snapshot.NodePools(prefix),
			func(pool *structs.NodePool) (string, bool) { return pool.Name, r.grants.InPool(pool.Name, acl.Read) }),
	}
}

func among[T any](items iter.Seq[T], match func(T) (id string, ok bool)) search {
	return func() (ids []string, more bool) {
		for item := range items {
			if id, ok := match(item); ok {
				if len(ids) == maxMatches {
					return ids, true
				}
				ids = append(ids, id)
			}
		}
		return ids, false
	}
}
