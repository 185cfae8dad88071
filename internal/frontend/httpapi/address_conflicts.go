package httpapi

import (
	"slices"

	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// addressConflicts returns those of a node's allocations or, if allocID is set, of that one. node may be nil.
func addressConflicts(snapshot *state.Snapshot, node *structs.Node, allocID string) (shown []api.AddressConflict) {
	if node == nil {
		return nil
	}
	for _, conflict := range snapshot.AddressConflictsOn(node) {
		own := slices.IndexFunc(conflict.Users, func(user state.AddressUser) bool {
			return user.NodeID == node.ID && user.AllocID != "" && (allocID == "" || user.AllocID == allocID)
		})
		if own < 0 {
			continue
		}
		entry := api.AddressConflict{Network: conflict.Users[own].Network, Address: conflict.Address}
		for i, user := range conflict.Users {
			if i != own {
				entry.OtherNodes = append(entry.OtherNodes, snapshot.Node(user.NodeID).Name)
			}
		}
		shown = append(shown, entry)
	}
	return shown
}
