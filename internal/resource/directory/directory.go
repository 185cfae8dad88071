package directory

import (
	"maps"
	"slices"
)

//msgp:ignore Directory Update

// Entries is a part of a directory, in no order.
type Entries struct {
	Services  []*Service  `msg:",omitempty"`
	Instances []*Instance `msg:",omitempty"`
	Workloads []*Workload `msg:",omitempty"`
}

// Removals names entries that are gone. It may name some that the directory never had.
type Removals struct {
	Services  []ServiceKey  `msg:",omitempty"`
	Instances []InstanceKey `msg:",omitempty"`
	Workloads []string      `msg:",omitempty"` // by AllocID
	Policies  []PolicyKey   `msg:",omitempty"`
}

// Change takes a directory to the state at a Raft index. No entry is both put and removed.
type Change struct {
	Index uint64
	// Complete is set if Put is the whole directory, so that all else is gone.
	Complete bool `msg:",omitempty"`
	// Settings is nil if they are unchanged. A complete change has them.
	Settings *Settings `msg:",omitempty"`
	Put      Entries
	Removed  Removals
}

// Directory is the sum of changes. It is not safe for concurrent use, and only Apply changes it.
type Directory struct {
	Index     uint64
	Settings  Settings
	Services  map[ServiceKey]*Service
	Instances map[ServiceKey]map[string]*Instance // by ID; no inner map is empty
	Workloads map[string]*Workload                // by AllocID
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
	}
}

// Apply makes a change, at a cost that follows its size.
func (d *Directory) Apply(change *Change) *Update {
	if change.Complete {
		*d = *New()
	}
	d.Index = change.Index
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
	return update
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
	whole := &Change{Index: d.Index, Complete: true, Settings: new(d.Settings)}
	whole.Put.Services = slices.Collect(maps.Values(d.Services))
	for _, instances := range d.Instances {
		whole.Put.Instances = slices.AppendSeq(whole.Put.Instances, maps.Values(instances))
	}
	whole.Put.Workloads = slices.Collect(maps.Values(d.Workloads))
	return whole
}
