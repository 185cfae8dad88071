package feature

import structs "github.com/berth-scheduler/berth/nomad-structs"

// SendsDisks reports whether an ephemeral disk can be copied from the node.
func SendsDisks(node *structs.Node) bool { return node.FeatureLevel >= DiskMigration }

// AwaitsUpgrade reports whether the allocation may have data that should migrate, on a node that cannot send it yet.
// A drain leaves it running, also past its deadline: its replacement could not start, and the agent
// might collect the data of an allocation that has ended.
func AwaitsUpgrade(alloc *structs.Allocation, node *structs.Node) bool {
	moves := alloc.Job.Type == structs.JobTypeService || alloc.Job.Type == structs.JobTypeBatch
	return !SendsDisks(node) && node.Status != structs.NodeStatusDown && moves && alloc.Group().MigratesDisk() && !alloc.Withheld()
}
