package httpapi

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/berth-scheduler/berth/internal/api"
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
	searches := searchesIn(snapshot, r, body.Prefix)
	kind := cmp.Or(body.Context, api.SearchAll)
	if kind != api.SearchAll && searches[kind] == nil {
		return invalid("cannot search %q: Context must be all, %s", kind, strings.Join(slices.Sorted(maps.Keys(searches)), ", "))
	}
	response := api.SearchResponse{Matches: map[string][]string{}, Truncations: map[string]bool{}, Index: snapshot.Index()}
	for name, search := range searches {
		if kind == name || kind == api.SearchAll {
			response.Matches[name], response.Truncations[name] = search()
		}
	}
	h.setReadHeaders(r, snapshot.Index())
	return r.reply(response)
}

// A search returns the first matches, and whether there are more.
type search func() ([]string, bool)

func searchesIn(snapshot *state.Snapshot, r *request, prefix string) map[string]search {
	wanted := r.inNamespace()
	return map[string]search{
		api.SearchJobs: among(snapshot.Jobs(r.namespace(), prefix),
			func(record *state.JobRecord) (string, bool) { return record.Job().ID, true }),
		api.SearchAllocs: among(snapshot.Allocs(prefix),
			func(alloc *structs.Allocation) (string, bool) { return alloc.ID, wanted(alloc.Namespace) }),
		api.SearchEvals: among(snapshot.Evals(prefix),
			func(eval *structs.Evaluation) (string, bool) { return eval.ID, wanted(eval.Namespace) }),
		api.SearchNodes: among(snapshot.Nodes(prefix),
			func(node *structs.Node) (string, bool) { return node.ID, true }),
		api.SearchNamespaces: among(snapshot.Namespaces(prefix),
			func(namespace *structs.Namespace) (string, bool) { return namespace.Name, true }),
		api.SearchNodePools: among(snapshot.NodePools(prefix),
			func(pool *structs.NodePool) (string, bool) { return pool.Name, true }),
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
