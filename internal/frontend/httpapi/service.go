package httpapi

import (
	"bytes"
	"crypto/sha256"
	"iter"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// registrationFilter returns a test for the registrations that ?passing asks for.
func (r *request) registrationFilter() func(*structs.ServiceRegistration) bool {
	onlyPassing := r.boolParam("passing", false)
	return func(s *structs.ServiceRegistration) bool { return !onlyPassing || s.Status == structs.ServicePassing }
}

func (h *handler) listServices(r *request) error {
	wanted := r.registrationFilter()
	prefix := r.query.Get("prefix")
	snapshot, err := h.read(r, state.ServicesTopic)
	if err != nil {
		return err
	}
	if err := r.compute(); err != nil {
		return err
	}
	tags := map[string]map[string][]string{} // by namespace and service
	for s := range snapshot.Services(r.namespace()) {
		if tags[s.Namespace] == nil {
			tags[s.Namespace] = map[string][]string{}
		}
		if wanted(s) && strings.HasPrefix(s.ServiceName, prefix) {
			tags[s.Namespace][s.ServiceName] = append(tags[s.Namespace][s.ServiceName], s.Tags...)
		}
	}
	maps.DeleteFunc(tags, func(namespace string, services map[string][]string) bool {
		return len(services) == 0 || !r.mayActIn(namespace)
	})
	return replyList(r, slices.Sorted(maps.Keys(tags)), func(namespace string) api.ServiceNamespace {
		list := api.ServiceNamespace{Namespace: namespace}
		for _, name := range slices.Sorted(maps.Keys(tags[namespace])) {
			all := append([]string{}, tags[namespace][name]...)
			slices.Sort(all)
			list.Services = append(list.Services, api.ServiceStub{ServiceName: name, Tags: slices.Compact(all)})
		}
		return list
	})
}

func (h *handler) readService(r *request) error {
	if r.namespace() == api.AllNamespaces {
		return invalid("a service is read in one namespace: name it, or list all services with /v1/services?namespace=*")
	}
	wanted := r.registrationFilter()
	count, key := r.chooseParam()
	snapshot, err := h.read(r, state.ServiceTopic(r.namespace(), r.id))
	if err != nil {
		return err
	}
	page, err := pageRegistrations(r, snapshot.Service(r.namespace(), r.id),
		func(s *structs.ServiceRegistration) bool { return s.ServiceName == r.id && wanted(s) })
	if err != nil {
		return err
	}
	if key != "" {
		page = choose(page, count, key)
	}
	return replyList(r, page, showRegistration)
}

// chooseParam returns an empty key if every instance is asked for.
func (r *request) chooseParam() (count int, key string) {
	text := r.query.Get("choose")
	number, key, _ := strings.Cut(text, "|")
	count, err := strconv.Atoi(number)
	if text != "" && (err != nil || count < 0 || key == "") {
		r.refuseParam("choose", "a number and a key, such as 2|my-alloc-id")
	}
	return count, key
}

// choose picks by rendezvous hashing, so a key keeps its instances while others come and go.
func choose(instances []*structs.ServiceRegistration, count int, key string) []*structs.ServiceRegistration {
	ranks := make(map[string][]byte, len(instances))
	for _, s := range instances {
		sum := sha256.Sum256([]byte(key + "\x00" + s.ID))
		ranks[s.ID] = sum[:]
	}
	slices.SortFunc(instances, func(a, b *structs.ServiceRegistration) int { return bytes.Compare(ranks[a.ID], ranks[b.ID]) })
	return instances[:min(count, len(instances))]
}

func (h *handler) deleteService(r *request) error {
	// Either part may hold an escaped slash, so the path tells where the name ends.
	escapedName, _, ok := strings.Cut(strings.TrimPrefix(r.URL.EscapedPath(), "/v1/service/"), "/")
	name, err := url.PathUnescape(escapedName)
	switch {
	case !ok || err != nil:
		return invalid("the path must name a service and one of its registrations: /v1/service/NAME/ID")
	case r.namespace() == api.AllNamespaces:
		return invalid("a registration is deleted in one namespace: name it")
	}
	return r.replyWritten(h.write(r, &state.DeleteService{Namespace: r.namespace(), Name: name, ID: strings.TrimPrefix(r.id, name+"/")}))
}

func (h *handler) listJobServices(r *request) error {
	wanted := r.registrationFilter()
	snapshot, err := h.read(r, state.ServicesTopic)
	if err != nil {
		return err
	}
	if snapshot.Job(r.jobKey()) == nil {
		return notFound("job")
	}
	return replyRegistrations(r, snapshot.Services(r.namespace()),
		func(s *structs.ServiceRegistration) bool { return s.JobID == r.id && wanted(s) })
}

func (h *handler) listAllocServices(r *request) error {
	wanted := r.registrationFilter()
	snapshot, err := h.read(r, state.ServicesTopic)
	if err != nil {
		return err
	}
	if alloc := snapshot.Alloc(r.id); alloc == nil || !r.mayActIn(alloc.Namespace) {
		return r.missing("alloc")
	}
	return replyRegistrations(r, snapshot.AllocServices(r.id), wanted)
}

func replyRegistrations(r *request, all iter.Seq[*structs.ServiceRegistration], keep func(*structs.ServiceRegistration) bool) error {
	page, err := pageRegistrations(r, all, keep)
	if err != nil {
		return err
	}
	return replyList(r, page, showRegistration)
}

func pageRegistrations(
	r *request, all iter.Seq[*structs.ServiceRegistration], keep func(*structs.ServiceRegistration) bool,
) ([]*structs.ServiceRegistration, error) {
	// As in Nomad, a prefix selects among names, and never among instances.
	r.query.Del("prefix")
	return listing[*structs.ServiceRegistration]{
		order:    byNamespace,
		position: func(s *structs.ServiceRegistration) position { return position{namespace: s.Namespace, id: s.ID} },
		keep:     keep,
		forms:    []func(*structs.ServiceRegistration) any{asStored[*structs.ServiceRegistration]},
	}.page(r, all)
}

// showRegistration gives Tags as a list even if it is empty, as Nomad does.
func showRegistration(s *structs.ServiceRegistration) structs.ServiceRegistration {
	shown := *s
	shown.Tags = append([]string{}, s.Tags...)
	return shown
}
