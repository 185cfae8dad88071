package state

import (
	"cmp"
	"iter"
	"net/netip"
	"slices"
	"strings"

	"github.com/berth-scheduler/berth/internal/feature"
	"github.com/berth-scheduler/berth/internal/resource/ipam"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

//msgp:ignore AddressConflict AddressUser linkAddress

// AddressConflict is an address that more than one live user has on one link.
type AddressConflict struct {
	Address netip.Addr
	Users   []AddressUser
}

// AddressUser is an allocation that reports an address or, without an AllocID, a node that has it.
type AddressUser struct{ AllocID, NodeID, Network string }

// linkAddress has no node for an address on a shared link.
type linkAddress struct {
	nodeID  string
	address netip.Addr
}

// AddressConflicts returns all conflicts, by address.
func (s *Snapshot) AddressConflicts() []AddressConflict { return s.conflictsAmong(s.Nodes("")) }

// AddressConflictsOn returns the conflicts in which one of a node's allocations takes part.
func (s *Snapshot) AddressConflictsOn(node *structs.Node) []AddressConflict {
	among := slices.Values([]*structs.Node{node})
	mayShare := func(network structs.NodeNetwork) bool {
		return network.SharedLink || isReleasedClient(node) && strings.HasPrefix(network.Mode, structs.NetworkModeCNIPrefix)
	}
	if slices.ContainsFunc(node.NodeResources.Networks, mayShare) {
		among = s.Nodes("")
	}
	return slices.DeleteFunc(s.conflictsAmong(among), func(conflict AddressConflict) bool {
		return !slices.ContainsFunc(conflict.Users, func(u AddressUser) bool { return u.NodeID == node.ID && u.AllocID != "" })
	})
}

func isReleasedClient(node *structs.Node) bool { return node.FeatureLevel < feature.SharedRanges }

func (s *Snapshot) conflictsAmong(nodes iter.Seq[*structs.Node]) []AddressConflict {
	// A client that does not describe its links is taken to share those that the others do.
	sharedModes := map[string]bool{}
	for node := range nodes {
		for _, network := range node.NodeResources.Networks {
			sharedModes[network.Mode] = sharedModes[network.Mode] || network.SharedLink
		}
	}
	users := map[linkAddress][]AddressUser{}
	for node := range nodes {
		links := map[string]string{} // the nodeID of a linkAddress, by mode
		for _, network := range node.NodeResources.Networks {
			if network.SharedLink || isReleasedClient(node) && sharedModes[network.Mode] {
				links[network.Mode] = ""
			} else if len(network.RangeSets) > 0 {
				links[network.Mode] = node.ID
			}
		}
		if len(links) > 0 {
			s.addUsers(users, node, links)
		}
	}
	if len(users) == 0 {
		return nil
	}
	for node := range nodes {
		for _, address := range ipam.OfNode(node) {
			key := linkAddress{address: address}
			user := AddressUser{NodeID: node.ID}
			if known := users[key]; known != nil && !slices.Contains(known, user) {
				users[key] = append(known, user)
			}
		}
	}
	var conflicts []AddressConflict
	for key, all := range users {
		if len(all) > 1 {
			conflicts = append(conflicts, AddressConflict{key.address, all})
		}
	}
	slices.SortFunc(conflicts, func(a, b AddressConflict) int {
		return cmp.Or(a.Address.Compare(b.Address), strings.Compare(a.Users[0].NodeID, b.Users[0].NodeID))
	})
	return conflicts
}

func (s *Snapshot) addUsers(users map[linkAddress][]AddressUser, node *structs.Node, links map[string]string) {
	for alloc := range s.Holders(node.ID) {
		if alloc.Ended() {
			continue
		}
		for _, network := range alloc.Networks {
			link, watched := links[network.Mode]
			if !watched {
				continue
			}
			for _, prefix := range network.Addresses {
				key := linkAddress{link, prefix.Addr()}
				users[key] = append(users[key], AddressUser{alloc.ID, node.ID, network.Mode})
			}
		}
	}
}
