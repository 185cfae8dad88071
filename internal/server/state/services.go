package state

import (
	"iter"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/base/uuid"
	"github.com/berth-scheduler/berth/internal/server/state/table"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const registrationsByAlloc = "alloc"

var (
	registrations = declare(&Table[structs.ServiceRegistration]{
		name: "services", frame: 20, topic: ServicesTopic,
		identify: func(r *structs.ServiceRegistration) (string, string) { return r.Namespace, r.ID },
		events: &eventRules[structs.ServiceRegistration]{
			topic: ServiceEvents, written: "ServiceRegistration", deleted: "ServiceDeregistration",
			modifyIndex: func(r *structs.ServiceRegistration) uint64 { return r.ModifyIndex },
			refine: func(e *Event, _ Command, _, r *structs.ServiceRegistration) {
				e.FilterKeys = []string{r.JobID, r.ServiceName}
			},
		},
		indexes: table.Indexes[structs.ServiceRegistration]{
			byID: func(r *structs.ServiceRegistration) []byte {
				return append(serviceKey(r.Namespace, r.ServiceName), nameKey(r.ID)...)
			},
			registrationsByAlloc: func(r *structs.ServiceRegistration) []byte { return append(idKey(r.AllocID), nameKey(r.ID)...) },
		},
	})
	serviceMarks = declare(&Table[ServiceMark]{
		name: "service_marks", frame: 21,
		identify: func(m *ServiceMark) (string, string) { return m.Namespace, m.Name },
		indexes: table.Indexes[ServiceMark]{
			byID: func(m *ServiceMark) []byte { return serviceKey(m.Namespace, m.Name) },
		},
	})
)

// ServiceMark holds the last change to a service that has instances.
type ServiceMark struct {
	Namespace, Name string
	Index           uint64

	summary *serviceSummary
}

// serviceKey disregards case, as DNS does.
func serviceKey(namespace, name string) []byte {
	return append(nameKey(namespace), nameKey(strings.ToLower(name))...)
}

// ServiceTopic covers the registrations under one name.
func ServiceTopic(namespace, name string) Topic {
	return Topic{subject: aService, namespace: namespace, id: strings.ToLower(name)}
}

// Services yields the registrations of a namespace, or of AllNamespaces, by namespace and then name.
func (s *Snapshot) Services(namespace string) iter.Seq[*structs.ServiceRegistration] {
	if namespace == AllNamespaces {
		return registrations.Scan(s.txn, byID, nil)
	}
	return registrations.Scan(s.txn, byID, nameKey(namespace))
}

// Service yields the registrations under a name, in upper or lower case.
func (s *Snapshot) Service(namespace, name string) iter.Seq[*structs.ServiceRegistration] {
	return registrations.Scan(s.txn, byID, serviceKey(namespace, name))
}

// AllocServices yields an allocation's registrations, by ID.
func (s *Snapshot) AllocServices(allocID string) iter.Seq[*structs.ServiceRegistration] {
	if !uuid.Valid(allocID) {
		return none
	}
	return registrationsOf(s.txn, allocID)
}

func registrationsOf(txn *table.Txn, allocID string) iter.Seq[*structs.ServiceRegistration] {
	return registrations.Scan(txn, registrationsByAlloc, idKey(allocID))
}

// ServiceIndex is the last change to a service. One without instances may have lost them at any.
func (s *Snapshot) ServiceIndex(namespace, name string) uint64 {
	if mark := serviceMarks.Get(s.txn, serviceKey(namespace, name)); mark != nil {
		return mark.Index
	}
	return s.marks.Services
}

// ReportServices replaces the registrations of some of a node's allocations. Reports
// of allocations that are not the node's, or may not be sent traffic, are passed over.
type ReportServices struct {
	NodeID  string
	Reports []structs.ServiceReport
}

func (c *ReportServices) apply(t *tx) error {
	record := nodes.getByID(t.txn, c.NodeID)
	if record == nil || record.Node.Status == structs.NodeStatusDown {
		return errkind.New(errkind.NotFound, "node %s must register again", c.NodeID)
	}
	for _, report := range c.Reports {
		alloc := allocs.getByID(t.txn, report.AllocID)
		if alloc != nil && alloc.NodeID == c.NodeID && alloc.WaitsFor == "" && serves(alloc) {
			t.replaceServices(record.Node, alloc, report.Services)
			t.noteHealth(alloc)
			t.noteAlloc(alloc, AllocRechecked)
		}
	}
	return nil
}

func (t *tx) replaceServices(node *structs.Node, alloc *structs.Allocation, reported []structs.ServiceRegistration) {
	held := slices.Collect(registrationsOf(t.txn, alloc.ID))
	for _, old := range held {
		if !slices.ContainsFunc(reported, func(r structs.ServiceRegistration) bool { return sameService(&r, old) }) {
			t.deleteRegistration(old)
		}
	}
	for _, next := range reported {
		next.Namespace = alloc.Namespace
		next.JobID = alloc.JobID
		next.AllocID = alloc.ID
		next.NodeID = node.ID
		next.NodeName = node.Name
		next.Datacenter = node.Datacenter
		next.NodeAddress = ""
		if Endpoint(node).IsValid() {
			next.NodeAddress = Endpoint(node).String()
		}
		next.CreateIndex, next.ModifyIndex = t.index, t.index
		if i := slices.IndexFunc(held, func(old *structs.ServiceRegistration) bool { return sameService(&next, old) }); i >= 0 {
			if sameOffer(&next, held[i]) {
				continue
			}
			next.CreateIndex = held[i].CreateIndex
		}
		registrations.put(t, &next)
		t.serviceChanged(&next)
	}
}

func sameService(a, b *structs.ServiceRegistration) bool {
	return a.ID == b.ID && a.ServiceName == b.ServiceName
}

func sameOffer(a, b *structs.ServiceRegistration) bool {
	return a.Address == b.Address && a.Port == b.Port && a.Status == b.Status && a.Weight == b.Weight &&
		a.NodeName == b.NodeName && a.NodeAddress == b.NodeAddress && a.Datacenter == b.Datacenter &&
		slices.Equal(a.Tags, b.Tags) && maps.Equal(a.Meta, b.Meta) && reflect.DeepEqual(a.Route, b.Route)
}

// DeleteService removes one registration, until its node next reports on the allocation.
type DeleteService struct{ Namespace, Name, ID string }

func (c *DeleteService) apply(t *tx) error {
	old := registrations.Get(t.txn, append(serviceKey(c.Namespace, c.Name), nameKey(c.ID)...))
	if old == nil || old.Namespace != c.Namespace || old.ID != c.ID {
		return errkind.New(errkind.NotFound, "service registration not found")
	}
	t.deleteRegistration(old)
	t.changes.HealthChanged.Add(JobKey{old.Namespace, old.JobID})
	if alloc := allocs.getByID(t.txn, old.AllocID); alloc != nil {
		t.noteAlloc(alloc, AllocRechecked)
	}
	return nil
}

// withdrawServices is called when an allocation is stopped, ends or falls silent.
func (t *tx) withdrawServices(alloc *structs.Allocation) {
	if t.marks.Services == 0 {
		return
	}
	// The job cannot tell whether there are any: it may have dropped them in place.
	for _, old := range slices.Collect(registrationsOf(t.txn, alloc.ID)) {
		t.deleteRegistration(old)
	}
}

func (t *tx) deleteRegistration(old *structs.ServiceRegistration) {
	registrations.delete(t, old)
	t.serviceChanged(old)
}

func (t *tx) serviceChanged(r *structs.ServiceRegistration) {
	t.topics.Add(ServiceTopic(r.Namespace, r.ServiceName))
	t.instanceChanged(r)
	mark := &ServiceMark{Namespace: r.Namespace, Name: r.ServiceName, Index: t.index, summary: new(serviceSummary)}
	for range registrations.Scan(t.txn, byID, serviceKey(r.Namespace, r.ServiceName)) {
		serviceMarks.Insert(t.txn, mark)
		return
	}
	serviceMarks.Remove(t.txn, mark)
}
