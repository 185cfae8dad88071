package state

import (
	"cmp"
	"maps"
	"slices"

	"github.com/berth-scheduler/berth/internal/feature"
	"github.com/berth-scheduler/berth/internal/resource/directory"
	"github.com/berth-scheduler/berth/internal/server/state/table"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

//msgp:ignore directoryKeys directoryStep directoryLog directoryEdits workloadRow

// The service network's directory is not stored: it follows from the tables. The state machine
// only notes which of its entries each Raft entry has changed.

// loggedKeys bounds the log. A listener that is further behind gets the whole directory.
const loggedKeys = 1 << 16

// DirectoryTopic covers the service network's directory.
var DirectoryTopic = fieldTopic(func(m *Marks) *uint64 { return &m.Directory })

// directoryKeys names entries of the directory that have changed.
type directoryKeys struct {
	services  Set[directory.ServiceKey]
	instances Set[directory.InstanceKey]
	workloads Set[string]
	policies  Set[directory.PolicyKey]
	// resegmented is set if the cluster has begun or ceased to be segmented.
	resegmented bool
}

func (k *directoryKeys) count() int {
	count := len(k.services) + len(k.instances) + len(k.workloads) + len(k.policies)
	if k.resegmented {
		count++
	}
	return count
}

// directoryStep is what one Raft entry changed, from the position at index and term. Its keys are
// in slices, since a map of one key is ten times as large.
type directoryStep struct {
	index, term uint64
	services    []directory.ServiceKey
	instances   []directory.InstanceKey
	workloads   []string
	policies    []directory.PolicyKey
	resegmented bool
	size        int
}

// directoryLog has the latest steps, oldest first. Snapshots share its array, which is only appended to.
type directoryLog struct {
	steps []directoryStep
	size  int
}

func (l *directoryLog) add(from *Marks, k *directoryKeys) {
	l.steps = append(l.steps, directoryStep{
		index: from.Directory, term: from.DirectoryTerm, resegmented: k.resegmented, size: k.count(),
		services: slices.Collect(maps.Keys(k.services)), instances: slices.Collect(maps.Keys(k.instances)),
		workloads: slices.Collect(maps.Keys(k.workloads)), policies: slices.Collect(maps.Keys(k.policies)),
	})
	l.size += k.count()
	for l.size > loggedKeys {
		l.size -= l.steps[0].size
		l.steps = l.steps[1:]
	}
}

// find returns the steps from a position on, or nil if the log lacks it.
func (l *directoryLog) find(from directory.Position) []directoryStep {
	i, found := slices.BinarySearchFunc(l.steps, from.Index, func(s directoryStep, index uint64) int { return cmp.Compare(s.index, index) })
	if !found || l.steps[i].term != from.Term {
		return nil
	}
	return l.steps[i:]
}

func keysOf(steps []directoryStep) (keys directoryKeys) {
	for i := range steps {
		step := &steps[i]
		addAll(&keys.services, step.services)
		addAll(&keys.instances, step.instances)
		addAll(&keys.workloads, step.workloads)
		addAll(&keys.policies, step.policies)
		keys.resegmented = keys.resegmented || step.resegmented
	}
	return keys
}

func addAll[T comparable](set *Set[T], values []T) {
	for _, value := range values {
		set.Add(value)
	}
}

// directoryEdits is a transaction's part in the directory.
type directoryEdits struct {
	log directoryLog
	// These are as the last entry left them.
	exists, segmented bool
	network           *structs.ClusterNetwork

	// The rest is of the current entry.
	keys     directoryKeys
	reviewed map[directory.ServiceKey]int
	// restart is set if any entry of the directory may have changed.
	restart bool
}

func (s *Snapshot) editDirectory() directoryEdits {
	return directoryEdits{log: s.directoryLog, exists: s.Has(feature.Directory), segmented: isSegmented(s.txn), network: s.marks.Network}
}

// settleDirectory ends each entry.
func (t *tx) settleDirectory() {
	d := &t.directory
	if !t.has(feature.Directory) {
		d.keys = directoryKeys{}
		return
	}
	if !d.exists {
		t.reviewAllServices()
	}
	t.settleSlots()
	d.restart = d.restart || !d.exists || d.network != t.marks.Network || t.marks.Restored == t.index
	if d.restart || len(d.keys.workloads)+len(d.keys.policies) > 0 {
		segmented := isSegmented(t.txn)
		d.keys.resegmented = segmented != d.segmented
		d.segmented = segmented
	}
	if !d.segmented {
		d.keys.workloads = nil
	}
	switch {
	case d.restart:
		d.log = directoryLog{}
	case d.keys.count() > 0:
		d.log.add(&t.marks, &d.keys)
	default:
		return
	}
	t.marks.Directory, t.marks.DirectoryTerm = t.index, t.term
	*d = directoryEdits{log: d.log, exists: true, segmented: d.segmented, network: t.marks.Network}
}

func (t *tx) instanceChanged(r *structs.ServiceRegistration) {
	if t.has(feature.Directory) {
		key := directory.KeyOf(r.Namespace, r.ServiceName)
		t.directory.keys.instances.Add(directory.InstanceKey{Service: key, ID: r.ID})
		t.reviewService(key, 0)
	}
}

func (t *tx) policyChanged(policy *structs.NetworkPolicy) {
	t.directory.keys.policies.Add(directory.PolicyKey{Namespace: policy.Namespace, Name: policy.Name})
}

// workloadRow stands for an allocation that has addresses of its own. Snapshots leave these out and recount.
type workloadRow struct{ namespace, allocID string }

var workloads = declare(&Table[workloadRow]{
	name: "workloads", keyedBy: namespaceAndName,
	identify: func(w *workloadRow) (string, string) { return w.namespace, w.allocID },
})

// isSegmented reports whether any call between workloads may be forbidden.
func isSegmented(txn *table.Txn) bool {
	if NetworkPolicies.Len(txn, byID) > 0 {
		return true
	}
	for first := range workloads.Scan(txn, byID, nil) {
		for range workloads.From(txn, byID, append([]byte(first.namespace), 1), false) {
			return true
		}
		break
	}
	return false
}

// followWorkload is called when an allocation is stored in place of old, which may be nil.
func (t *tx) followWorkload(old, alloc *structs.Allocation) {
	was, is := directory.IsWorkload(old), directory.IsWorkload(alloc)
	switch {
	case !was && !is:
		return
	case !is:
		workloads.Remove(t.txn, &workloadRow{old.Namespace, old.ID})
	case !was:
		workloads.Insert(t.txn, &workloadRow{alloc.Namespace, alloc.ID})
	case old.JobModifyIndex == alloc.JobModifyIndex && structs.SameHostIPs(old.Ports, alloc.Ports) &&
		directory.SameAddresses(old.Networks, alloc.Networks):
		return
	}
	t.directory.keys.workloads.Add(alloc.ID)
}

func recountWorkloads(txn *table.Txn, all []*structs.Allocation) {
	for _, alloc := range all {
		if directory.IsWorkload(alloc) {
			workloads.Insert(txn, &workloadRow{alloc.Namespace, alloc.ID})
		}
	}
}

// relistNode follows a registration. old has no ID if the node is new.
func (t *tx) relistNode(old, node *structs.Node) {
	if old.ID != "" && directory.SameNode(old, node) {
		return
	}
	for alloc := range holders(t.txn, node.ID) {
		if !directory.IsWorkload(alloc) {
			continue
		}
		t.directory.keys.workloads.Add(alloc.ID)
		for r := range registrationsOf(t.txn, alloc.ID) {
			t.instanceChanged(r)
		}
	}
}
