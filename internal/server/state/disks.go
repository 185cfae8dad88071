package state

import (
	"github.com/berth-scheduler/berth/internal/feature"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Where a replica's data is follows from its allocations: it is with the latest that
// HoldsData. Successors that ended before they had it form a chain that leads there.

//msgp:ignore keptData replicaKey DataSource

// keptData is the data of one replica that a successor may take.
type keptData struct {
	// chain runs from the replica's latest allocation back to the one with the data.
	chain []*structs.Allocation
	claim structs.DataClaim
	// leaves is set if it is awaited, and may be copied to another node.
	leaves bool
}

func (d keptData) holder() *structs.Allocation { return d.chain[len(d.chain)-1] }

// chainFrom follows an allocation's predecessors up to the first that holds data. It is nil if none does.
func (s *Snapshot) chainFrom(alloc *structs.Allocation) (chain []*structs.Allocation) {
	for next := alloc; next != nil && next.Job.CreateIndex == alloc.Job.CreateIndex; next = s.Alloc(next.PreviousAllocation) {
		chain = append(chain, next)
		if next.HoldsData() {
			return chain
		}
	}
	return nil
}

func keepsDisks(record *JobRecord) bool {
	for _, version := range record.Versions {
		for _, group := range version.Job.TaskGroups {
			if group.KeepsDisk() {
				return true
			}
		}
	}
	return false
}

type replicaKey struct {
	group, nodeID string
	index         int
}

// heirs returns the allocations of a job that are meant to run and, for each replica
// without one, its last. The scheduler gives no other allocation a successor.
func (s *Snapshot) heirs(record *JobRecord) (heirs []*structs.Allocation) {
	last := map[replicaKey]*structs.Allocation{}
	var running Set[replicaKey]
	for alloc := range s.JobAllocs(record.Key()) {
		key := replicaKey{group: alloc.TaskGroup, index: alloc.Index}
		if runsEverywhere(alloc.Job) {
			key.nodeID = alloc.NodeID
		}
		switch canary := alloc.Rollout != nil && alloc.Rollout.Canary; {
		case alloc.Job.CreateIndex != record.Job().CreateIndex:
		case !alloc.ToldToStop() && (alloc.NextAllocation == "" || alloc.ClientStatus != structs.AllocClientComplete):
			heirs = append(heirs, alloc)
			if !canary {
				running.Add(key)
			}
		case canary || alloc.NextAllocation != "":
		case last[key] == nil || last[key].CreateIndex < alloc.CreateIndex:
			last[key] = alloc
		}
	}
	for key, alloc := range last {
		if _, runs := running[key]; !runs {
			heirs = append(heirs, alloc)
		}
	}
	return heirs
}

// keptData returns the data of a job's replicas that successors may take.
func (s *Snapshot) keptData(record *JobRecord) (kept []keptData) {
	if record == nil || !keepsDisks(record) {
		return nil
	}
	job := record.Job()
	for _, heir := range s.heirs(record) {
		live := heir.Live()
		group := job.LookupTaskGroup(heir.TaskGroup)
		if live || !heir.ToldToStop() && !group.KeepsDisk() { // its version may be retained
			group = heir.Group()
		}
		if !group.KeepsDisk() || live && heir.HoldsData() {
			continue
		}
		data := keptData{chain: s.chainFrom(heir)}
		if data.chain == nil || s.Node(data.holder().NodeID) == nil {
			continue
		}
		finished := isBatch(job.Type) && heir.ClientStatus == structs.AllocClientComplete && !heir.ToldToStop()
		switch {
		case live:
			data.claim = structs.DataAwaited
		case isScaledAway(record, group, heir):
			continue
		case job.Stop || *group.Count == 0 || finished:
			data.claim = structs.DataSpare
		case record.OpenEvals > 0 || heir != data.holder():
			data.claim = structs.DataAwaited
		default:
			data.claim = structs.DataSpare
		}
		stays := runsEverywhere(job) || live && heir.NodeID == data.holder().NodeID
		data.leaves = data.claim == structs.DataAwaited && group.MigratesDisk() && !stays
		kept = append(kept, data)
	}
	return kept
}

// isScaledAway reports whether a replica that does not run is beyond its group's count for good.
// While a lower count is deferred, such a replica is still replaced after a failure or a drain.
func isScaledAway(record *JobRecord, group *structs.TaskGroup, last *structs.Allocation) bool {
	interrupted := !last.ToldToStop() || last.WhyStopped() == structs.StopMigrated
	return *group.Count > 0 && last.Index >= *group.Count && (!interrupted || record.OpenEvals == 0)
}

// keptDataOn returns, by the ID of its holder, the data of some allocations that successors may take.
func (s *Snapshot) keptDataOn(held []*structs.Allocation) map[string]keptData {
	byHolder := map[string]keptData{}
	var seen Set[JobKey]
	for _, alloc := range held {
		key := AllocJob(alloc)
		if _, done := seen[key]; done {
			continue
		}
		seen.Add(key)
		for _, data := range s.keptData(s.Job(key)) {
			if id := data.holder().ID; data.claim > byHolder[id].claim {
				byHolder[id] = data
			}
		}
	}
	return byHolder
}

// DataClaims says who wants the data of those of a node's ended allocations that are still listed.
func (s *Snapshot) DataClaims(nodeID string, ids []string) map[string]structs.DataClaim {
	var listed []*structs.Allocation
	for _, id := range ids {
		if alloc := s.Alloc(id); alloc != nil && alloc.NodeID == nodeID {
			listed = append(listed, alloc)
		}
	}
	kept := s.keptDataOn(listed)
	claims := make(map[string]structs.DataClaim, len(listed))
	for _, alloc := range listed {
		claims[alloc.ID] = kept[alloc.ID].claim
		if claims[alloc.ID] == structs.DataUnclaimed && s.wasCopied(alloc) {
			claims[alloc.ID] = structs.DataCopied
		}
	}
	return claims
}

func (s *Snapshot) wasCopied(alloc *structs.Allocation) bool {
	for next := s.Alloc(alloc.NextAllocation); next != nil; next = s.Alloc(next.NextAllocation) {
		if next.HoldsData() {
			disk := next.Disk
			return disk != nil && disk.Stage == structs.DiskTaken && disk.FromAlloc == alloc.ID && next.NodeID != alloc.NodeID
		}
	}
	return false
}

// countCopyAsProgress starts a deployment's progress deadline afresh while data arrives,
// so that it measures the new version and not the size of the disk. A copy that stalls still runs it out.
func (t *tx) countCopyAsProgress(old, alloc *structs.Allocation) {
	if !t.has(feature.DiskMigration) || alloc.Rollout == nil || alloc.Disk == nil || !old.Disk.Copying() {
		return
	}
	if alloc.Disk.Bytes <= old.Disk.Bytes && !alloc.HoldsData() {
		return
	}
	d := t.deployment(alloc.Rollout.DeploymentID)
	if d == nil || !d.Active() {
		return
	}
	d = t.editDeployment(d, alloc.ModifyTime)
	part := d.TaskGroups[alloc.TaskGroup]
	part.RequireProgressBy = 0
	d.TaskGroups[alloc.TaskGroup] = part
}
