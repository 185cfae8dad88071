package state

import (
	"strconv"

	"github.com/berth-scheduler/berth/internal/resource/directory"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// DirectoryPosition names the state of the directory. Its Index is 0 below feature.Directory.
func (s *Snapshot) DirectoryPosition() directory.Position {
	history := s.marks.Cluster.Origin() + "/" + strconv.FormatUint(s.marks.Restored, 10)
	return directory.Position{History: history, Index: s.marks.Directory, Term: s.marks.DirectoryTerm}
}

// HasWorkloads reports whether any allocation has addresses of its own.
func (s *Snapshot) HasWorkloads() bool { return workloads.Len(s.txn, byID) > 0 }

// WholeDirectory returns the complete change.
func (s *Snapshot) WholeDirectory() *directory.Change {
	change := &directory.Change{Position: s.DirectoryPosition(), Complete: true}
	for row := range serviceSlots.Scan(s.txn, byID, nil) {
		if service := s.listedService(row); service != nil {
			change.Put.Services = append(change.Put.Services, service)
		}
	}
	for r := range s.Services(AllNamespaces) {
		change.Put.Instances = append(change.Put.Instances, s.listedInstance(r))
	}
	for policy := range NetworkPolicies.Scan(s.txn, byID, nil) {
		change.Put.Policies = append(change.Put.Policies, policy)
	}
	s.addSettingsAndWorkloads(change)
	return change
}

func (s *Snapshot) addSettingsAndWorkloads(change *directory.Change) {
	change.Settings = &directory.Settings{VirtualRanges: s.VirtualRanges().Prefixes(), Segmented: isSegmented(s.txn)}
	if network := s.marks.Network; network != nil {
		change.Settings.ClusterCIDRs = network.CIDRs
		change.Settings.Encrypted = s.ClusterNetworkEncrypted()
	}
	if !change.Settings.Segmented {
		return
	}
	for row := range workloads.Scan(s.txn, byID, nil) {
		change.Put.Workloads = append(change.Put.Workloads, s.placementOf(s.Alloc(row.allocID)).Workload())
	}
}

func (s *Snapshot) placementOf(alloc *structs.Allocation) directory.Placement {
	return directory.Placement{Alloc: alloc, Node: s.Node(alloc.NodeID), Network: s.marks.Network}
}

func (s *Snapshot) listedInstance(r *structs.ServiceRegistration) *directory.Instance {
	var placement directory.Placement
	if r.Route != nil && len(r.Route.Own) > 0 {
		placement = s.placementOf(s.Alloc(r.AllocID))
	}
	return placement.Instance(r)
}

func (s *Snapshot) stepsSince(from directory.Position) []directoryStep {
	if from.History != s.DirectoryPosition().History {
		return nil
	}
	return s.directoryLog.find(from)
}

// RemembersDirectory reports whether DirectorySince has an answer for a position.
func (s *Snapshot) RemembersDirectory(from directory.Position) bool { return s.stepsSince(from) != nil }

// DirectorySince returns the change from an earlier position, or nil if this server does not remember that.
func (s *Snapshot) DirectorySince(from directory.Position) *directory.Change {
	steps := s.stepsSince(from)
	if steps == nil {
		return nil
	}
	keys := keysOf(steps)
	change := &directory.Change{Position: s.DirectoryPosition(), AllWorkloads: keys.resegmented}
	put, removed := &change.Put, &change.Removed
	put.Services, removed.Services = sortOut(keys.services, func(key directory.ServiceKey) *directory.Service {
		return s.listedService(slotOf(s.txn, key))
	})
	put.Instances, removed.Instances = sortOut(keys.instances, func(key directory.InstanceKey) *directory.Instance {
		if r := s.Registration(key); r != nil {
			return s.listedInstance(r)
		}
		return nil
	})
	put.Policies, removed.Policies = sortOut(keys.policies, func(key directory.PolicyKey) *structs.NetworkPolicy {
		return NetworkPolicies.Lookup(s, key.Namespace, key.Name)
	})
	if keys.resegmented {
		s.addSettingsAndWorkloads(change)
		return change
	}
	put.Workloads, removed.Workloads = sortOut(keys.workloads, func(id string) *directory.Workload {
		if alloc := s.Alloc(id); directory.IsWorkload(alloc) {
			return s.placementOf(alloc).Workload()
		}
		return nil
	})
	return change
}

// sortOut returns the entries that exist, and the keys of the others.
func sortOut[K comparable, T any](keys Set[K], lookup func(K) *T) (present []*T, absent []K) {
	for key := range keys {
		if entry := lookup(key); entry != nil {
			present = append(present, entry)
		} else {
			absent = append(absent, key)
		}
	}
	return present, absent
}

// Registration returns an instance of a service.
func (s *Snapshot) Registration(key directory.InstanceKey) *structs.ServiceRegistration {
	return registrations.Get(s.txn, append(serviceKey(key.Service.Namespace, key.Service.Name), nameKey(key.ID)...))
}
