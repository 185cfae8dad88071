package eni

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/berth-scheduler/berth/internal/base/notify"
	"github.com/berth-scheduler/berth/internal/base/retry"
	"github.com/berth-scheduler/berth/internal/cloud"
	"github.com/berth-scheduler/berth/internal/server/controller"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const (
	nodeWatchPause = 200 * time.Millisecond
	// surveyPause is the least time between two surveys.
	surveyPause = 500 * time.Millisecond
)

// surveyor compares the whole cloud with the state, again and again.
type surveyor struct {
	*manager
	limits map[string]cloud.Limits // by instance type
	trunks map[string]*trunkOrder  // by instance
	// leftovers has the interfaces that the last survey found without an allocation.
	leftovers map[string]*grace
}

// listing is everything that the cloud listed in one survey, with the state before
// and after. An allocation whose interface it lists is in one of the two.
type listing struct {
	before, after *state.Snapshot
	nodes         []*structs.Node // those in the cloud, from before
	instances     map[string]cloud.Instance
	// vpcs has those whose subnets are pools.
	vpcs       map[string]bool
	subnets    []cloud.Subnet
	interfaces map[string]cloud.Interface
	// attached has the interfaces by instance, and branches by trunk.
	attached, branches map[string][]cloud.Interface
}

// watchNodes asks for a survey when a node has changed in a way that one would act on.
func (c *manager) watchNodes(ctx context.Context) {
	type nodeFacts struct {
		instance, instanceType, way string
		managed, down, unmeasured   bool
	}
	var known map[string]nodeFacts
	c.follow(ctx, state.NodesTopic, nodeWatchPause, func(snapshot *state.Snapshot) {
		now, changed := map[string]nodeFacts{}, false
		for _, node := range c.cloudNodes(snapshot) {
			is := nodeFacts{
				instance: node.Cloud.InstanceID, instanceType: node.Cloud.InstanceType, way: wayOf(node),
				managed: node.Managed, down: node.Status == structs.NodeStatusDown, unmeasured: node.CloudCapacity == nil,
			}
			was := known[node.ID]
			was.unmeasured = was.unmeasured && is.unmeasured // A survey's own result is no change.
			now[node.ID] = is
			changed = changed || is != was
		}
		known = now
		if changed {
			notify.Send(c.resurvey)
		}
	})
}

func (c *manager) cloudNodes(snapshot *state.Snapshot) (nodes []*structs.Node) {
	for node := range snapshot.Nodes("") {
		if node.Cloud != nil && node.Cloud.Provider == c.Settings.Provider {
			nodes = append(nodes, node)
		}
	}
	return nodes
}

// wayOf returns how the cloud gives the node interfaces, or "" if it does not.
func wayOf(node *structs.Node) string {
	if node.ENI == nil || node.ENI.Way == structs.ENIDevice {
		return ""
	}
	return node.ENI.Way
}

func (c *manager) keepSurveying(ctx context.Context) {
	s := &surveyor{manager: c, limits: map[string]cloud.Limits{}, trunks: map[string]*trunkOrder{}}
	loop := controller.Loop{
		Wake: c.resurvey, Period: c.Settings.RefreshPeriod, Gap: surveyPause,
		Backoff: retry.Backoff{First: surveyPause, Limit: c.Settings.RefreshPeriod, Key: "survey " + c.cluster},
	}
	loop.Run(ctx, func(ctx context.Context) (time.Time, error) {
		err := s.survey(ctx)
		if err != nil && ctx.Err() == nil && !onlyNotYet(err) {
			c.Log.Log(levelOf(err), "the survey of the cloud is incomplete; trying again", "error", err)
		}
		return time.Time{}, err
	})
}

func onlyNotYet(err error) bool {
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		return !slices.ContainsFunc(joined.Unwrap(), func(err error) bool { return !onlyNotYet(err) })
	}
	return errors.Is(err, errNotYet)
}

// survey acts only on a whole listing. Pools come before capacities, so that the
// address of a trunk is excluded by the time that its node takes work.
func (s *surveyor) survey(ctx context.Context) error {
	p, err := s.look(ctx)
	if err != nil {
		return err
	}
	return errors.Join(s.vacateTerminated(ctx, p), s.keepPools(ctx, p), s.keepTrunks(ctx, p), s.keepCapacities(ctx, p), s.sweep(ctx, p))
}

func (s *surveyor) look(ctx context.Context) (*listing, error) {
	started := time.Now()
	p := &listing{
		before: s.Store.Snapshot(), instances: map[string]cloud.Instance{}, vpcs: map[string]bool{},
		interfaces: map[string]cloud.Interface{}, attached: map[string][]cloud.Interface{}, branches: map[string][]cloud.Interface{},
	}
	p.nodes = s.cloudNodes(p.before)
	if err := errors.Join(s.lookAtInstances(ctx, p), s.lookAtNetworks(ctx, p)); err != nil {
		return nil, err
	}
	// A deposed leader would not know the allocations of what its successor has created.
	if err := s.ConfirmLeading(ctx); err != nil {
		return nil, err
	}
	p.after = s.Store.Snapshot()
	for id := range s.deleted.since(started) {
		delete(p.interfaces, id)
	}
	for _, id := range slices.Sorted(maps.Keys(p.interfaces)) {
		if found := p.interfaces[id]; found.Owner.Trunk != "" && !found.Idle {
			p.branches[found.Owner.Trunk] = append(p.branches[found.Owner.Trunk], found)
		} else if on := found.Attachment.Instance; on != "" {
			p.attached[on] = append(p.attached[on], found)
		}
	}
	return p, nil
}

func (s *surveyor) lookAtInstances(ctx context.Context, p *listing) error {
	ids, types := map[string]bool{}, map[string]bool{}
	for _, node := range p.nodes {
		ids[node.Cloud.InstanceID] = true
		types[node.Cloud.InstanceType] = true
	}
	instances, err := s.Cloud.Instances(ctx, slices.Sorted(maps.Keys(ids)))
	if err != nil {
		return fmt.Errorf("list the instances: %w", err)
	}
	for _, instance := range instances {
		p.instances[instance.ID] = instance
	}
	for _, name := range slices.Sorted(maps.Keys(types)) {
		if _, known := s.limits[name]; known {
			continue
		}
		if limits, err := s.Cloud.Limits(ctx, name); err == nil {
			s.limits[name] = limits
		} else if cloud.FaultOf(err) != cloud.Invalid { // One odd node must not hold up the others.
			return fmt.Errorf("read the limits of %s: %w", name, err)
		}
	}
	return nil
}

func (s *surveyor) lookAtNetworks(ctx context.Context, p *listing) error {
	pooled := map[string]bool{}
	for pool := range p.before.IPPools("") {
		pooled[pool.VPC] = true
	}
	filters := []cloud.Filter{{Cluster: s.cluster}}
	for _, node := range p.nodes {
		if vpc := node.Cloud.VPC; vpc != "" {
			if filter := (cloud.Filter{VPC: vpc}); !slices.Contains(filters, filter) {
				filters = append(filters, filter)
			}
			if wayOf(node) != "" && (node.Managed || pooled[vpc]) {
				p.vpcs[vpc] = true
			}
		}
	}
	for _, vpc := range slices.Sorted(maps.Keys(p.vpcs)) {
		subnets, err := s.Cloud.Subnets(ctx, vpc)
		if err != nil {
			return fmt.Errorf("list the subnets of %s: %w", vpc, err)
		}
		p.subnets = append(p.subnets, subnets...)
	}
	for _, filter := range filters {
		listed, err := s.Cloud.Interfaces(ctx, filter)
		if err != nil {
			return fmt.Errorf("list the interfaces: %w", err)
		}
		for _, found := range listed {
			p.interfaces[found.ID] = found
		}
	}
	return nil
}

// holder returns the allocation that an interface belongs to, or nil.
func (p *listing) holder(found cloud.Interface) *structs.Allocation {
	if found.Owner.Alloc == "" {
		return nil
	}
	for _, snapshot := range []*state.Snapshot{p.after, p.before} {
		if alloc := snapshot.Alloc(found.Owner.Alloc); hasInterface(alloc) && (alloc.ENI.ID == "" || alloc.ENI.ID == found.ID) {
			return alloc
		}
	}
	return nil
}

// vacateTerminated frees what a silent node held once the cloud says that it is
// gone. An instance that is merely not listed may be in another account or region.
func (s *surveyor) vacateTerminated(ctx context.Context, p *listing) (err error) {
	for _, asked := range p.nodes {
		node, instance := p.after.Node(asked.ID), p.instances[asked.Cloud.InstanceID]
		sameInstance := node != nil && node.Cloud != nil && node.Cloud.InstanceID == instance.ID
		if !sameInstance || node.Status != structs.NodeStatusDown || !instance.Ending {
			continue
		}
		occupied := slices.ContainsFunc(slices.Collect(p.after.Holders(node.ID)), func(a *structs.Allocation) bool { return !a.Vacated })
		switch {
		case occupied && instance.Terminated:
			s.Log.Info("freeing what a terminated instance held", "node_id", node.ID, "instance", instance.ID)
			err = errors.Join(err, s.Write(ctx, &state.VacateNode{Stamp: newStamp(), NodeID: node.ID}))
		case occupied:
			err = errors.Join(err, errNotYet)
		}
	}
	return err
}
