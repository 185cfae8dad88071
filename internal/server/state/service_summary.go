package state

import (
	"iter"
	"maps"
	"slices"
	"strings"
	"sync"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

//msgp:ignore ServiceName serviceSummary

// serviceSummary is what readers work out from all of a service's registrations. It belongs to a
// ServiceMark, which every change replaces, and is filled in by the first who asks.
type serviceSummary struct {
	once      sync.Once
	instances []*structs.ServiceRegistration
	names     []ServiceName
}

// ServiceName sums up the registrations that spell a service's name alike. Its tags are sorted.
type ServiceName struct {
	Namespace, Name string
	Tags            []string
	// PassingTags are those of the instances that pass their checks. It is nil only if none does.
	PassingTags []string
}

func (s *Snapshot) summaryOf(mark *ServiceMark) *serviceSummary {
	summary := mark.summary
	summary.once.Do(func() {
		summary.instances = slices.Collect(s.Service(mark.Namespace, mark.Name))
		all, passing := tagsByName{}, tagsByName{}
		for _, r := range summary.instances {
			all.add(r)
			if r.Status == structs.ServicePassing {
				passing.add(r)
			}
		}
		for name := range all {
			summary.names = append(summary.names, ServiceName{mark.Namespace, name, all.sorted(name), passing.sorted(name)})
		}
	})
	return summary
}

type tagsByName map[string]Set[string]

func (t tagsByName) add(r *structs.ServiceRegistration) {
	tags := t[r.ServiceName]
	for _, tag := range r.Tags {
		tags.Add(tag)
	}
	t[r.ServiceName] = tags
}

func (t tagsByName) sorted(name string) []string {
	tags, known := t[name]
	if !known {
		return nil
	}
	list := slices.AppendSeq([]string{}, maps.Keys(tags))
	slices.Sort(list)
	return list
}

// ServiceInstances returns what Service yields. It is the same slice until the service changes.
func (s *Snapshot) ServiceInstances(namespace, name string) []*structs.ServiceRegistration {
	mark := serviceMarks.Get(s.txn, serviceKey(namespace, name))
	if mark == nil {
		return nil
	}
	return s.summaryOf(mark).instances
}

// ServiceNames yields the services whose names start with prefix, by namespace.
func (s *Snapshot) ServiceNames(scope Scope, prefix string) iter.Seq[ServiceName] {
	return func(yield func(ServiceName) bool) {
		for mark := range serviceMarks.inEachNamespace(s.txn, scope, strings.ToLower(prefix), nil, false) {
			for _, name := range s.summaryOf(mark).names {
				if strings.HasPrefix(name.Name, prefix) && !yield(name) {
					return
				}
			}
		}
	}
}
