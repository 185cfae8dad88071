package eni

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/berth-scheduler/berth/internal/cloud"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// sweep deletes the interfaces that have been leftovers in every survey for a whole refresh period.
func (s *surveyor) sweep(ctx context.Context, p *listing) (err error) {
	before := s.leftovers
	s.leftovers = map[string]*grace{}
	for _, id := range slices.Sorted(maps.Keys(p.interfaces)) {
		found := p.interfaces[id]
		if !s.isLeftover(p, found) {
			continue
		}
		s.leftovers[id] = before[id]
		if before[id] == nil {
			s.leftovers[id] = new(grace)
		}
		if !s.leftovers[id].spent(s.Settings.RefreshPeriod) {
			continue
		}
		failure := s.remove(ctx, &found, "")
		err = errors.Join(err, failure)
		if failure == nil {
			s.Log.Info("deleted an interface that no allocation holds", "interface", id, "alloc_id", found.Owner.Alloc)
		}
	}
	return err
}

// isLeftover reports whether an interface is this cluster's, and nothing can be using it.
func (s *surveyor) isLeftover(p *listing, found cloud.Interface) bool {
	switch {
	case found.Owner.Cluster != s.cluster:
		return false
	case found.IsTrunk:
		order := s.trunks[found.Owner.Instance]
		return found.Idle && (order == nil || order.id != "" && order.id != found.ID)
	case found.Owner.Alloc == "" || p.holder(found) != nil:
		return false
	case found.Idle:
		return true
	}
	// A restored state lacks the allocations that came after its snapshot, and they
	// may still run. Their node is ready again only once it has stopped them.
	node := p.after.Node(found.Owner.Node)
	return node != nil && node.Status == structs.NodeStatusReady && !node.Unheard &&
		(found.Attachment.ID == "" || found.Attachment.Instance == found.Owner.Instance)
}
