package directory

import (
	"maps"
	"slices"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

//msgp:ignore Directory Update

// Entries is a part of a directory, in no order.
type Entries struct {
	Services  []*Service               `msg:",omitempty"`
	Instances []*Instance              `msg:",omitempty"`
	Workloads []*Workload              `msg:",omitempty"`
	Policies  []*structs.NetworkPolicy `msg:",omitempty"`
}

// Removals names entries that are gone. It may name some that the directory never had.
type Removals struct {
	Services  []ServiceKey  `msg:",omitempty"`
	Instances []InstanceKey `msg:",omitempty"`
	Workloads []string      `msg:",omitempty"` // by AllocID
	Policies  []PolicyKey   `msg:",omitempty"`
}

// Position names a state of the directory, alike on every server.
type Position struct {
	// History differs between clusters, and before and after a restore. Indexes compare only within one.
	History string
	// Index and Term are those of the last Raft entry that changed the directory.
	Index, Term uint64
}

// Change takes a directory to a position. No entry is both put and removed.
type Change struct {
	Position
	// Complete is set if Put is the whole directory, so that all else is gone.
	Complete bool `msg:",omitempty"`
	// AllWorkloads is Complete for the workloads alone. Apply spells out which are gone.
	AllWorkloads bool `msg:",omitempty"`
	// Settings is nil if they are unchanged. A complete change has them.
	Settings *Settings `msg:",omitempty"`
	Put      Entries
	Removed  Removals
}

// Directory is the sum of changes. It is not safe for concurrent use, and only Apply changes it.
type Directory struct {
	Position
	Settings  Settings
	Services  map[ServiceKey]*Service
	Instances map[ServiceKey]map[string]*Instance // by ID; no inner map is empty
	Workloads map[string]*Workload                // by AllocID
	Policies  map[PolicyKey]*structs.NetworkPolicy
}

// Update is a change that has been applied.
type Update struct {
	*Change
	// All is the directory with the change in it.
	All *Directory
	// Former has the entries that the change replaced or removed. It is empty if the change is complete.
	Former Entries
}

// New returns an empty directory.
func New() *Directory {
	return &Directory{
		Services:  map[ServiceKey]*Service{},
		Instances: map[ServiceKey]map[string]*Instance{},
		Workloads: map[string]*Workload{},
		Policies:  map[PolicyKey]*structs.NetworkPolicy{},
	}
}

// Apply makes a change, at a cost that follows its size.
func (d *Directory) Apply(change *Change) *Update {
	if change.Complete {
		*d = *New()
	}
	if change.AllWorkloads {
		change = d.withWorkloadsRemoved(change)
	}
	d.Position = change.Position
	if change.Settings != nil {
		d.Settings = *change.Settings
	}
	update := &Update{Change: change, All: d}
	former := &update.Former
	for _, key := range change.Removed.Services {
		replace(d.Services, key, nil, &former.Services)
	}
	for _, service := range change.Put.Services {
		replace(d.Services, service.Key(), service, &former.Services)
	}
	for _, key := range change.Removed.Instances {
		d.replaceInstance(key, nil, former)
	}
	for _, instance := range change.Put.Instances {
		d.replaceInstance(instance.Key(), instance, former)
	}
	for _, id := range change.Removed.Workloads {
		replace(d.Workloads, id, nil, &former.Workloads)
	}
	for _, workload := range change.Put.Workloads {
		replace(d.Workloads, workload.AllocID, workload, &former.Workloads)
	}
	for _, key := range change.Removed.Policies {
		replace(d.Policies, key, nil, &former.Policies)
	}
	for _, policy := range change.Put.Policies {
		replace(d.Policies, PolicyKey{policy.Namespace, policy.Name}, policy, &former.Policies)
	}
	return update
}

// withWorkloadsRemoved returns a copy of a change that removes every workload that it does not put.
func (d *Directory) withWorkloadsRemoved(change *Change) *Change {
	gone := maps.Clone(d.Workloads)
	for _, workload := range change.Put.Workloads {
		delete(gone, workload.AllocID)
	}
	change = new(*change)
	change.Removed.Workloads = slices.Collect(maps.Keys(gone))
	return change
}

// replace puts next under key, or removes the key if next is nil. It adds what was there to former.
func replace[K comparable, T any](entries map[K]*T, key K, next *T, former *[]*T) {
	if old := entries[key]; old != nil {
		*former = append(*former, old)
	}
	if next == nil {
		delete(entries, key)
	} else {
		entries[key] = next
	}
}

func (d *Directory) replaceInstance(key InstanceKey, next *Instance, former *Entries) {
	instances := d.Instances[key.Service]
	if instances == nil {
		instances = map[string]*Instance{}
		d.Instances[key.Service] = instances
	}
	replace(instances, key.ID, next, &former.Instances)
	if len(instances) == 0 {
		delete(d.Instances, key.Service)
	}
}

// Whole returns the complete change that makes this directory.
func (d *Directory) Whole() *Change {
	whole := &Change{Position: d.Position, Complete: true, Settings: new(d.Settings)}
	whole.Put.Services = slices.Collect(maps.Values(d.Services))
	for _, instances := range d.Instances {
		whole.Put.Instances = slices.AppendSeq(whole.Put.Instances, maps.Values(instances))
	}
	whole.Put.Workloads = slices.Collect(maps.Values(d.Workloads))
	whole.Put.Policies = slices.Collect(maps.Values(d.Policies))
	return whole
}
