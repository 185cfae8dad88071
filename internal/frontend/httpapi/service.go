package httpapi

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"iter"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/base/pqueue"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// registrationFilter returns a test for the registrations that ?passing asks for.
func (r *request) registrationFilter() func(*structs.ServiceRegistration) bool {
	onlyPassing := r.boolParam("passing", false)
	return func(s *structs.ServiceRegistration) bool { return !onlyPassing || s.Status == structs.ServicePassing }
}

func (h *handler) listServices(r *request) error {
	onlyPassing := r.boolParam("passing", false)
	return h.replyShown(r, state.ServicesTopic, func(snapshot *state.Snapshot) (any, error) {
		list := []api.ServiceNamespace{}
		for service := range snapshot.ServiceNames(r.scope(), r.query.Get("prefix")) {
			tags := service.Tags
			if onlyPassing {
				tags = service.PassingTags
			}
			if tags == nil {
				continue
			}
			if len(list) == 0 || list[len(list)-1].Namespace != service.Namespace {
				list = append(list, api.ServiceNamespace{Namespace: service.Namespace})
			}
			last := &list[len(list)-1]
			last.Services = append(last.Services, api.ServiceStub{ServiceName: service.Name, Tags: tags})
		}
		for _, namespace := range list {
			slices.SortFunc(namespace.Services, func(a, b api.ServiceStub) int { return strings.Compare(a.ServiceName, b.ServiceName) })
		}
		return list, nil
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
	page, err := pageRegistrations(r, seeking(snapshot.ServiceByID(r.namespace(), r.id)),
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
	type ranked struct {
		rank     [sha256.Size]byte
		instance *structs.ServiceRegistration
	}
	all := make([]ranked, len(instances))
	text := []byte(key + "\x00")
	for i, s := range instances {
		text = append(text[:len(key)+1], s.ID...)
		all[i] = ranked{sha256.Sum256(text), s}
	}
	queue := pqueue.New(func(a, b ranked) bool { return bytes.Compare(a.rank[:], b.rank[:]) < 0 }, all)
	chosen := instances[:min(count, len(instances))]
	for i := range chosen {
		chosen[i] = queue.Pop().instance
	}
	return chosen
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
	snapshot, all, err := readList(h, r, state.ServicesTopic, func(snapshot *state.Snapshot) source[*structs.ServiceRegistration] {
		return scanning(jobServices(snapshot, r.jobKey()))
	})
	if err != nil {
		return err
	}
	if snapshot.Job(r.jobKey()) == nil {
		return notFound("job")
	}
	return replyRegistrations(r, all, wanted)
}

func jobServices(snapshot *state.Snapshot, key state.JobKey) iter.Seq[*structs.ServiceRegistration] {
	return func(yield func(*structs.ServiceRegistration) bool) {
		for alloc := range snapshot.JobAllocs(key) {
			if alloc.Released {
				continue
			}
			for s := range snapshot.AllocServices(alloc.ID) {
				if !yield(s) {
					return
				}
			}
		}
	}
}

func (h *handler) listAllocServices(r *request) error {
	wanted := r.registrationFilter()
	snapshot, all, err := readList(h, r, state.ServicesTopic, func(snapshot *state.Snapshot) source[*structs.ServiceRegistration] {
		return scanning(snapshot.AllocServices(r.id))
	})
	if err != nil {
		return err
	}
	if alloc := snapshot.Alloc(r.id); alloc == nil || !r.mayActIn(alloc.Namespace) {
		return r.missing("alloc")
	}
	return replyRegistrations(r, all, wanted)
}

func replyRegistrations(r *request, all source[*structs.ServiceRegistration], keep func(*structs.ServiceRegistration) bool) error {
	page, err := pageRegistrations(r, all, keep)
	if err != nil {
		return err
	}
	return replyList(r, page, showRegistration)
}

func pageRegistrations(
	r *request, all source[*structs.ServiceRegistration], keep func(*structs.ServiceRegistration) bool,
) ([]*structs.ServiceRegistration, error) {
	// As in Nomad, a prefix selects among names, and never among instances.
	r.query.Del("prefix")
	return listing[*structs.ServiceRegistration]{
		order:    byNamespace,
		position: func(s *structs.ServiceRegistration) position { return position{Namespace: s.Namespace, ID: s.ID} },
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

func (h *handler) readVirtualAddress(r *request) error {
	if r.namespace() == api.AllNamespaces {
		return invalid("a service is read in one namespace: name it")
	}
	return h.replyShown(r, state.DirectoryTopic, func(snapshot *state.Snapshot) (any, error) {
		service := snapshot.VirtualService(r.namespace(), r.id)
		if service == nil {
			return nil, notFound("service")
		}
		shown := api.VirtualAddress{Namespace: service.Namespace, ServiceName: service.Name, Addresses: []string{}}
		for _, address := range service.Virtual {
			shown.Addresses = append(shown.Addresses, address.String())
		}
		if ranges := snapshot.VirtualRanges(); len(service.Virtual) == 0 {
			shown.Problem = fmt.Sprintf("other services have all %d addresses of %s and %s: widen the servers' virtual_cidrs, or purge old jobs",
				ranges.Slots(), ranges.V4, ranges.V6)
		}
		return shown, nil
	})
}
