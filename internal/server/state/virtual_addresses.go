package state

import (
	"bytes"
	"encoding/binary"
	"maps"
	"slices"
	"strings"

	"go4.org/netipx"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/feature"
	"github.com/berth-scheduler/berth/internal/resource/directory"
	"github.com/berth-scheduler/berth/internal/resource/ipam"
	"github.com/berth-scheduler/berth/internal/server/state/table"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const (
	bySlot       = "slot"
	byRetirement = "retirement"
	withoutSlot  = "waiting"

	// keptRetired bounds the services that are gone, and get their addresses back if they return.
	keptRetired = 4096
)

// ServiceSlot is a service's place in the ranges of virtual addresses.
type ServiceSlot struct {
	Namespace, Name string // as in a directory.ServiceKey
	// Slot is 0 while the ranges are exhausted.
	Slot uint32
	// Jobs counts those that declare the service.
	Jobs int `msg:",omitempty"`
	// RetiredIndex is set while it has neither a job nor an instance.
	RetiredIndex uint64 `msg:",omitempty"`
}

func (s *ServiceSlot) key() directory.ServiceKey {
	return directory.ServiceKey{Namespace: s.Namespace, Name: s.Name}
}

func (s *ServiceSlot) living() bool { return s != nil && s.RetiredIndex == 0 }

var serviceSlots = declare(&Table[ServiceSlot]{
	name: "service_slots", frame: 60, level: feature.Directory, topic: DirectoryTopic, keyedBy: namespaceAndName,
	identify: func(s *ServiceSlot) (string, string) { return s.Namespace, s.Name },
	indexes: table.Indexes[ServiceSlot]{
		bySlot: func(s *ServiceSlot) []byte {
			if s.Slot == 0 {
				return nil
			}
			return slotKey(s.Slot)
		},
		byRetirement: func(s *ServiceSlot) []byte {
			if s.living() {
				return nil
			}
			return append(binary.BigEndian.AppendUint64(nil, s.RetiredIndex), slotKey(s.Slot)...)
		},
		withoutSlot: func(s *ServiceSlot) []byte {
			if s.Slot != 0 {
				return nil
			}
			return serviceKey(s.Namespace, s.Name)
		},
	},
})

func slotKey(slot uint32) []byte { return binary.BigEndian.AppendUint32(nil, slot) }

func slotOf(txn *table.Txn, key directory.ServiceKey) *ServiceSlot {
	return serviceSlots.lookup(txn, key.Namespace, key.Name)
}

var defaultRanges = directory.DefaultRanges()

func (m *Marks) virtualRanges() directory.Ranges {
	if m.VirtualRanges == nil {
		return defaultRanges
	}
	return *m.VirtualRanges
}

// VirtualRanges returns the ranges of the services' virtual addresses.
func (s *Snapshot) VirtualRanges() directory.Ranges { return s.marks.virtualRanges() }

// VirtualService returns a service that a job declares or that has an instance, in upper or lower case.
func (s *Snapshot) VirtualService(namespace, name string) *directory.Service {
	return s.listedService(slotOf(s.txn, directory.KeyOf(namespace, name)))
}

func (s *Snapshot) listedService(row *ServiceSlot) *directory.Service {
	if !row.living() {
		return nil
	}
	return &directory.Service{Namespace: row.Namespace, Name: row.Name, Virtual: s.VirtualRanges().Addresses(row.Slot)}
}

// declaredServices returns those whose names are known before a task runs. job may be nil.
// A dispatched or launched job declares none: it would hold their addresses long after it has ended.
func declaredServices(job *structs.Job) (declared Set[directory.ServiceKey]) {
	if job == nil || job.ParentID != "" {
		return nil
	}
	for _, group := range job.TaskGroups {
		for task, service := range group.AllServices() {
			owner := ""
			if task != nil {
				owner = task.Name
			}
			if name := service.NameIn(job.Name, group.Name, owner); !strings.Contains(name, "${") {
				declared.Add(directory.KeyOf(job.Namespace, name))
			}
		}
	}
	return declared
}

// redeclareServices is called before a job's current version is replaced. Either may be nil.
func (t *tx) redeclareServices(record *JobRecord, next *structs.Job) {
	if record != nil && len(record.Versions) > 0 {
		t.countDeclarations(record.Job(), -1)
	}
	t.countDeclarations(next, +1)
}

func (t *tx) countDeclarations(job *structs.Job, change int) {
	if !t.has(feature.Directory) {
		return
	}
	for key := range declaredServices(job) {
		t.reviewService(key, change)
	}
}

// reviewService has settleSlots look at a service, which has gained or lost some jobs.
func (t *tx) reviewService(key directory.ServiceKey, jobs int) {
	if t.directory.reviewed == nil {
		t.directory.reviewed = map[directory.ServiceKey]int{}
	}
	t.directory.reviewed[key] += jobs
}

// reviewAllServices gives slots to the services of a cluster whose level has risen.
func (t *tx) reviewAllServices() {
	for _, record := range t.jobs { // the table must be current before it is scanned
		jobs.Insert(t.txn, record)
	}
	for record := range jobs.Scan(t.txn, byID, nil) {
		t.countDeclarations(record.Job(), +1)
	}
	for mark := range serviceMarks.Scan(t.txn, byID, nil) {
		t.reviewService(directory.KeyOf(mark.Namespace, mark.Name), 0)
	}
}

// settleSlots ends an entry: services that it has made get slots, and those that it has ended retire.
func (t *tx) settleSlots() {
	reviewed := t.directory.reviewed
	if len(reviewed) == 0 {
		return
	}
	t.directory.reviewed = nil
	for _, key := range slices.SortedFunc(maps.Keys(reviewed), compareServices) {
		t.settleSlot(key, reviewed[key])
	}
	t.serveWaitingServices()
	for serviceSlots.Len(t.txn, byRetirement) > keptRetired {
		serviceSlots.Remove(t.txn, t.firstSlot(byRetirement))
	}
}

func compareServices(a, b directory.ServiceKey) int {
	return bytes.Compare(serviceKey(a.Namespace, a.Name), serviceKey(b.Namespace, b.Name))
}

func (t *tx) firstSlot(index string) *ServiceSlot {
	for row := range serviceSlots.Scan(t.txn, index, nil) {
		return row
	}
	return nil
}

func (t *tx) settleSlot(key directory.ServiceKey, gainedJobs int) {
	old := slotOf(t.txn, key)
	row := &ServiceSlot{Namespace: key.Namespace, Name: key.Name, Jobs: gainedJobs}
	if old != nil {
		row.Slot = old.Slot
		row.Jobs += old.Jobs
	}
	lives := row.Jobs > 0 || serviceMarks.Get(t.txn, serviceKey(key.Namespace, key.Name)) != nil
	if lives != old.living() {
		t.directory.keys.services.Add(key)
	}
	switch {
	case lives && (old == nil || *old != *row):
		serviceSlots.Insert(t.txn, row)
	case lives || !old.living():
	case old.Slot == 0:
		serviceSlots.Remove(t.txn, old)
	default:
		row.RetiredIndex = t.index
		serviceSlots.Insert(t.txn, row)
	}
}

// serveWaitingServices gives out slots in turn, so that one that is given up waits for as long as can be.
func (t *tx) serveWaitingServices() {
	slots := t.marks.virtualRanges().Slots()
	for serviceSlots.Len(t.txn, withoutSlot) > 0 &&
		serviceSlots.Len(t.txn, bySlot)-serviceSlots.Len(t.txn, byRetirement) < int(slots) {
		t.marks.LastSlot = t.marks.LastSlot%slots + 1
		holder := serviceSlots.Find(t.txn, bySlot, slotKey(t.marks.LastSlot))
		if holder.living() {
			continue
		}
		if holder != nil {
			serviceSlots.Remove(t.txn, holder)
		}
		row := new(*t.firstSlot(withoutSlot))
		row.Slot = t.marks.LastSlot
		serviceSlots.Insert(t.txn, row)
		t.directory.keys.services.Add(row.key())
	}
}

// SetVirtualRanges moves the virtual addresses. A service keeps its offset, if the new ranges have it.
type SetVirtualRanges struct{ Ranges directory.Ranges }

func (c *SetVirtualRanges) apply(t *tx) error {
	if err := c.Ranges.Check(); err != nil {
		return errkind.New(errkind.Invalid, "%w", err)
	}
	if address, overlaps := spanOf(c.Ranges).Shared(ipam.Span(t.marks.Network)); overlaps {
		return errkind.New(errkind.Conflict, "it overlaps the cluster network at %s: change one of them", address)
	}
	if pool, address := t.poolOverlapping(spanOf(c.Ranges), ""); pool != nil {
		return errkind.New(errkind.Conflict, "it overlaps pool %q at %s: change one of them", pool.Name, address)
	}
	slots := c.Ranges.Slots()
	if held := serviceSlots.Len(t.txn, bySlot) - serviceSlots.Len(t.txn, byRetirement); held > int(slots) {
		return errkind.New(errkind.Conflict, "it holds %d services, and %d have addresses: widen it", slots, held)
	}
	t.marks.VirtualRanges = &c.Ranges
	for _, old := range slices.Collect(serviceSlots.From(t.txn, bySlot, slotKey(slots+1), false)) {
		serviceSlots.Remove(t.txn, old)
		if old.living() {
			serviceSlots.Insert(t.txn, &ServiceSlot{Namespace: old.Namespace, Name: old.Name, Jobs: old.Jobs})
		}
	}
	t.serveWaitingServices()
	t.directory.restart = true
	return nil
}

func spanOf(ranges directory.Ranges) (span ipam.Set) {
	for _, prefix := range ranges.Prefixes() {
		span.Add(netipx.RangeOfPrefix(prefix))
	}
	return span
}
