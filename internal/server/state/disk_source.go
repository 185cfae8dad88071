package state

import (
	"fmt"

	"github.com/berth-scheduler/berth/internal/feature"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// DataSource says where an allocation gets its predecessor's data.
type DataSource struct {
	// Holder has the data. It is nil if no predecessor is known to have had any.
	Holder *structs.Allocation
	// Absent says why the data is not to be had, and Wait why not yet. If both are empty, it is ready.
	Absent, Wait string
}

// DataSource finds the data for an allocation that has yet to take it.
func (s *Snapshot) DataSource(alloc *structs.Allocation) DataSource {
	successor := alloc
	for {
		previous := s.Alloc(successor.PreviousAllocation)
		switch {
		case previous == nil && successor.PreviousAllocation != "":
			return DataSource{Absent: "the servers no longer list it"}
		case previous == nil:
			return DataSource{Absent: "it never ran"}
		case previous.Job.CreateIndex != alloc.Job.CreateIndex:
			return DataSource{Absent: "its job was purged"}
		case previous.HoldsData():
			return s.sourceAt(previous, alloc)
		case s.isStopping(previous): // it may have taken the data since its last report
			return DataSource{Wait: fmt.Sprintf("allocation %.8s has yet to stop", previous.ID)}
		}
		successor = previous
	}
}

// isStopping reports whether an allocation's node is about to confirm its end.
func (s *Snapshot) isStopping(alloc *structs.Allocation) bool {
	node := s.Node(alloc.NodeID)
	ending := !alloc.Live()
	return ending && !alloc.Vacated && node != nil && node.Status != structs.NodeStatusDown
}

// sourceAt decides whether alloc can have holder's data.
func (s *Snapshot) sourceAt(holder, alloc *structs.Allocation) DataSource {
	source := DataSource{Holder: holder}
	node := s.Node(holder.NodeID)
	switch {
	case node == nil:
		source.Absent = "its node was purged"
	case holder.Live():
		source.Absent = "it may still be running"
	case node.ID == alloc.NodeID:
	case !alloc.Group().MigratesDisk():
		source.Absent = fmt.Sprintf("it is on node %s, and ephemeral_disk does not have migrate = true", node.Name)
	case node.Status == structs.NodeStatusDown: // to start empty would give up the only copy
		source.Wait = fmt.Sprintf("node %s is down: start its agent, or give the data up with `berth node purge %.8s` "+
			"or by running the job without migrate", node.Name, node.ID)
	case !feature.SendsDisks(node):
		source.Wait = fmt.Sprintf("node %s cannot send it yet: %s", node.Name, s.upgradeRemedy(node))
	case !holder.Vacated:
		source.Wait = fmt.Sprintf("allocation %.8s has yet to stop", holder.ID)
	}
	return source
}

// upgradeRemedy says what to do about data on a node that does not send disks.
func (s *Snapshot) upgradeRemedy(node *structs.Node) string {
	outdated := "the client " + node.Name
	if !s.Has(feature.DiskMigration) { // no node's level is known
		outdated = "all servers and " + outdated
	}
	return fmt.Sprintf("upgrade %s in place, which restarts no task, or give the data up by running the job without migrate", outdated)
}
