package place

import structs "github.com/berth-scheduler/berth/nomad-structs"

// followsData reports whether a replica should return to the node of its last allocation for its ephemeral disk.
func followsData(group *structs.TaskGroup, last *structs.Allocation) bool {
	if !group.KeepsDisk() || last.ClientStatus != structs.AllocClientFailed {
		return group.KeepsDisk()
	}
	// A disk that migrates can leave a node that is at fault. A sticky one would be lost.
	atFault := last.NodeFault || last.NetworkError != ""
	return last.HoldsData() && (!atFault || !group.MigratesDisk())
}
