package eni

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/berth-scheduler/berth/internal/base/uuid"
	"github.com/berth-scheduler/berth/internal/cloud"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// trunkOrder is a trunk on its way to an instance.
type trunkOrder struct {
	// generation counts the trunks that came to nothing. Tokens follow from it, so a
	// new leader, which starts at 0, is given the trunk that the last one created.
	generation int
	id         string
	missing    grace
	problem    string
}

// trunkOf returns Berth's trunk on an instance, or nil. After a recovery from a
// snapshot it has the tag of the cluster that was lost.
func (p *listing) trunkOf(instance string) *cloud.Interface {
	attached := p.attached[instance]
	if i := slices.IndexFunc(attached, func(found cloud.Interface) bool { return found.IsTrunk && found.Owner.Cluster != "" }); i >= 0 {
		return &attached[i]
	}
	return nil
}

// keepTrunks gives each managed node that uses branches its trunk. That then stays
// for as long as the instance.
func (s *surveyor) keepTrunks(ctx context.Context, p *listing) (err error) {
	open := map[string]bool{}
	for _, node := range p.nodes {
		id := node.Cloud.InstanceID
		instance, listed := p.instances[id]
		if wayOf(node) != structs.ENIBranch || !listed || instance.Ending || node.Unheard || open[id] {
			continue
		}
		switch trunk := p.trunkOf(id); {
		case trunk == nil && node.Managed && node.Status != structs.NodeStatusDown && s.takesBranches(node):
			open[id] = true
			err = errors.Join(err, s.orderTrunk(ctx, p, node))
		case trunk == nil:
		case !trunk.Attachment.Settled:
			err = errors.Join(err, errNotYet)
		case !trunk.Attachment.DeletedWithInstance:
			err = errors.Join(err, s.Cloud.DeleteWithInstance(ctx, trunk.ID, trunk.Attachment.ID))
		}
	}
	maps.DeleteFunc(s.trunks, func(id string, _ *trunkOrder) bool { return !open[id] })
	return err
}

func (s *surveyor) orderTrunk(ctx context.Context, p *listing, node *structs.Node) error {
	id := node.Cloud.InstanceID
	if s.trunks[id] == nil {
		s.trunks[id] = new(trunkOrder)
	}
	order := s.trunks[id]
	err := s.advanceTrunk(ctx, p, node, order)
	switch fault := cloud.FaultOf(err); {
	case fault == cloud.TokenReused, fault == cloud.NotFound && order.missing.spent(s.Settings.RefreshPeriod):
		*order = trunkOrder{generation: order.generation + 1}
		return errNotYet
	case err == nil, fault == cloud.NotFound, fault == cloud.InUse, fault == cloud.PlaceTaken:
		order.problem = ""
		return errNotYet
	case fault == cloud.Throttled:
		return err
	case fault == cloud.Invalid:
		order.problem = fmt.Sprintf("%v: "+
			"trunks need an account that AWS has allowed to use them; otherwise set trunk = false in the client's eni block", err)
		return nil // Asking sooner than usual would not help.
	case fault == cloud.InstanceFull:
		order.problem = fmt.Sprintf("%v: detach an interface or a volume, to make room for the trunk", err)
		return nil
	}
	order.problem = problemOf(err)
	return fmt.Errorf("give instance %s a trunk: %w", id, err)
}

func (s *surveyor) advanceTrunk(ctx context.Context, p *listing, node *structs.Node, order *trunkOrder) error {
	id := node.Cloud.InstanceID
	// A trunk goes to the last device index, out of the way of whatever counts upwards.
	index, taken := int(s.limits[node.Cloud.InstanceType].Interfaces)-1, deviceIndexes(p.attached[id])
	for taken[index] && index > 0 {
		index--
	}
	if index < 1 {
		return &cloud.Error{Fault: cloud.InstanceFull, Message: "the instance has all the interfaces that its type allows"}
	}
	if order.id == "" {
		created, err := s.Cloud.Create(ctx, cloud.Request{
			Token: uuid.Derive(s.cluster+id, order.generation), IsTrunk: true,
			Subnet: node.Cloud.Subnet, SecurityGroups: node.Cloud.SecurityGroups,
			Owner: cloud.Owner{Cluster: s.cluster, Node: node.ID, Instance: id},
		})
		if err == nil {
			err = s.Cloud.PermitTrunking(ctx, created)
		}
		if err != nil {
			return err
		}
		order.id = created.ID
	}
	return s.Cloud.Attach(ctx, order.id, id, index)
}
