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
	kind := cmp.Or(body.Context, api.SearchAll)
	if kind != api.SearchAll && searches[kind].find == nil {
		return invalid("cannot search %q: Context must be all, %s", kind, strings.Join(slices.Sorted(maps.Keys(searches)), ", "))
	}
	response := api.SearchResponse{Matches: map[string][]string{}, Truncations: map[string]bool{}, Index: snapshot.Index()}
	for name, rule := range searches {
		switch allowed := rule.access.admits(r); {
		case kind == name && !allowed:
			return rule.access.check(r)
		case kind == name || kind == api.SearchAll && allowed:
			response.Matches[name], response.Truncations[name] = rule.find(view{h, r, snapshot}, body.Prefix)
		}
	}
	h.setReadHeaders(r, snapshot.Index())
	return r.reply(response)
}

// searchRule is one context of a search.
type searchRule struct {
	access access
	// find returns the first matches, and whether there are more.
	find func(v view, prefix string) ([]string, bool)
}

// searches also gets the contexts of the declared objects.
var searches = map[string]searchRule{
	api.SearchAllocs: searchInJobs((*state.Snapshot).Allocs, func(a *structs.Allocation) (_, _ string) { return a.Namespace, a.ID }),
	api.SearchEvals:  searchInJobs((*state.Snapshot).Evals, func(e *structs.Evaluation) (_, _ string) { return e.Namespace, e.ID }),
	api.SearchDeployments: searchInJobs((*state.Snapshot).Deployments,
		func(d *structs.Deployment) (_, _ string) { return d.Namespace, d.ID }),
	api.SearchJobs: {inNamespace(acl.ReadJob), func(v view, prefix string) ([]string, bool) {
		return firstMatches(v.snapshot.Jobs(v.r.namespace(), prefix), func(record *state.JobRecord) (string, bool) {
			return record.Job().ID, v.r.findsIn(record.Job().Namespace)
		})
	}},
	api.SearchNodes: {nodeRead, func(v view, prefix string) ([]string, bool) {
		return firstMatches(v.snapshot.Nodes(prefix), func(node *structs.Node) (string, bool) { return node.ID, true })
	}},
	api.SearchVolumes: {volumeList, searchVolumes},
	api.SearchPlugins: {pluginList, searchPlugins},
}

// searchInJobs is the rule for a part of a job that has a UUID.
func searchInJobs[T any](rows func(*state.Snapshot, string) iter.Seq[*T], identify func(*T) (namespace, id string)) searchRule {
	return searchRule{inNamespace(acl.ReadJob), func(v view, prefix string) ([]string, bool) {
		return firstMatches(rows(v.snapshot, prefix), func(row *T) (string, bool) {
			namespace, id := identify(row)
			return id, v.r.findsIn(namespace)
		})
	}}
}

func (r *request) findsIn(namespace string) bool {
	return r.asksAbout(namespace) && r.grants.InNamespace(namespace, acl.ReadJob)
}

func firstMatches[T any](items iter.Seq[T], match func(T) (id string, ok bool)) (ids []string, more bool) {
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
