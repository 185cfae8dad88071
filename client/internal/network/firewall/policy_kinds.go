package firewall

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/berth-scheduler/berth/internal/resource/netpolicy"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// unnamedJob stands for the jobs that no policy names. No job has this ID.
const unnamedJob = "\x00"

// kindKey names workloads that policies cannot tell apart: a group, or a class. A class is those of one
// namespace that are limited in the same directions, and gets what all of them may do. A group gets only
// what it may do beyond that, so that most pairs of groups need no element.
type kindKey struct {
	netpolicy.Identity
	// limitedIn and limitedOut are set only for a class.
	limitedIn, limitedOut bool
	// to is set for a mapped port that leads to another number, which the kernel does not see.
	to uint16
}

func (k kindKey) isClass() bool { return k.Job == unnamedJob }

// kind has a number, by which the kernel knows it, while a workload, an address or a mapped port is of it.
type kind struct {
	kindKey
	number  uint32
	members int
	// workloads has the IDs of a group's.
	workloads map[string]bool
	// nodes counts, for a group, its workloads behind each address of another node.
	nodes map[netip.Addr]int
	// granted has the local groups with which anything passes.
	granted map[*localGroup]bool
}

// localGroup is the allocations of one group on this node.
type localGroup struct {
	identity netpolicy.Identity
	// addresses leads to the allocation's ID.
	addresses map[netip.Addr]string
	passes    map[*kind]passage
	// public is what its policies open to every workload.
	public netpolicy.Ports
}

// passage is what each half of the verdict lets pass between a local group and a kind.
type passage struct{ ownIngress, ownEgress, peerIngress, peerEgress netpolicy.Ports }

func (p *passage) halves() [4]*netpolicy.Ports {
	return [...]*netpolicy.Ports{&p.ownIngress, &p.ownEgress, &p.peerIngress, &p.peerEgress}
}

func (p *passage) isEmpty() bool {
	return p.ownIngress.None() && p.ownEgress.None() && p.peerIngress.None() && p.peerEgress.None()
}

func (e *enforcer) classOf(id netpolicy.Identity, to uint16) kindKey {
	return kindKey{
		Identity:  netpolicy.Identity{Namespace: id.Namespace, Job: unnamedJob},
		limitedIn: e.policies.limits(netpolicy.Ingress, id), limitedOut: e.policies.limits(netpolicy.Egress, id), to: to,
	}
}

// passageOf leaves out the declared ports, which have their own set, and egress that is not limited, which nothing asks for.
func (e *enforcer) passageOf(local netpolicy.Identity, key kindKey) passage {
	own, peer := netpolicy.End{Identity: local}, netpolicy.End{Identity: key.Identity}
	limitedIn, limitedOut := e.policies.limits(netpolicy.Ingress, key.Identity), e.policies.limits(netpolicy.Egress, key.Identity)
	p := passage{ownIngress: e.policies.passes(netpolicy.Ingress, own, peer)}
	if e.policies.limits(netpolicy.Egress, local) {
		p.ownEgress = e.policies.passes(netpolicy.Egress, own, peer)
	}
	if limitedIn || !key.limitedIn {
		p.peerIngress = e.policies.passes(netpolicy.Ingress, peer, own)
	}
	if limitedOut {
		p.peerEgress = e.policies.passes(netpolicy.Egress, peer, own)
	}
	if key.to != 0 {
		p = passage{ownEgress: netpolicy.Ports{All: p.ownEgress.Has(key.to)}, peerIngress: netpolicy.Ports{All: p.peerIngress.Has(key.to)}}
	}
	if key.isClass() {
		return p
	}
	common := e.passageOf(local, e.classOf(key.Identity, key.to))
	for i, half := range p.halves() {
		if half.Equal(*common.halves()[i]) {
			*half = netpolicy.Ports{}
		}
	}
	return p
}

// openingsOf returns nothing for a direction that is not limited, in which the rules let all outsiders pass.
func (e *enforcer) openingsOf(direction netpolicy.Direction, key kindKey) []netpolicy.Opening {
	if !e.policies.limits(direction, key.Identity) || key.to != 0 && direction == netpolicy.Egress {
		return nil
	}
	openings := e.policies.of(key.Identity).Openings(direction, key.Identity)
	if key.to != 0 {
		openings = slices.DeleteFunc(openings, func(o netpolicy.Opening) bool { return !o.Ports.Has(key.to) })
		for i := range openings {
			openings[i].Ports = netpolicy.Ports{All: true}
		}
	}
	same := func(a, b netpolicy.Opening) bool { return a.CIDR == b.CIDR && a.Ports.Equal(b.Ports) }
	if !key.isClass() && slices.EqualFunc(openings, e.openingsOf(direction, e.classOf(key.Identity, key.to)), same) {
		return nil
	}
	return openings
}

// join returns a kind, and counts one more member of it.
func (e *enforcer) join(key kindKey) *kind {
	k := e.kinds[key]
	if k == nil {
		e.lastNumber++
		k = &kind{
			kindKey: key, number: e.lastNumber,
			workloads: map[string]bool{}, nodes: map[netip.Addr]int{}, granted: map[*localGroup]bool{},
		}
		e.kinds[key] = k
		e.kindsIn.add(scope{key.Namespace, key.Job}, k)
		e.reviewKind(k)
	}
	k.members++
	return k
}

// leave undoes join.
func (e *enforcer) leave(kinds ...*kind) {
	for _, k := range kinds {
		k.members--
		if k.members > 0 {
			continue
		}
		delete(e.kinds, k.kindKey)
		e.kindsIn.remove(scope{k.Namespace, k.Job}, k)
		e.share(fmt.Sprint("kind ", k.number), nil)
		for group := range k.granted {
			e.setPassage(group, k, passage{})
		}
	}
}

func (e *enforcer) reviewKind(k *kind) {
	e.share(fmt.Sprint("kind ", k.number), slices.Concat(
		openingMembers(openingsInSet, k.number, e.openingsOf(netpolicy.Ingress, k.kindKey)),
		openingMembers(openingsOutSet, k.number, e.openingsOf(netpolicy.Egress, k.kindKey)),
	))
	for _, group := range e.locals {
		e.setPassage(group, k, e.passageOf(group.identity, k.kindKey))
	}
}

func (e *enforcer) reviewLocal(group *localGroup) {
	kinds := slices.AppendSeq(e.kindsIn.within(scope{structs.AnyNamespace, unnamedJob}), maps.Keys(group.passes))
	for s := range e.policies.singledOut(group.identity) {
		kinds = append(kinds, e.kindsIn.within(s)...)
	}
	for _, k := range kinds {
		e.setPassage(group, k, e.passageOf(group.identity, k.kindKey))
	}
	group.public = netpolicy.Ports{}
	if e.policies.limits(netpolicy.Ingress, group.identity) {
		anybody := netpolicy.End{Identity: netpolicy.Identity{Namespace: unnamedJob, Job: unnamedJob}}
		group.public = e.policies.passes(netpolicy.Ingress, netpolicy.End{Identity: group.identity}, anybody)
	}
	for address := range group.addresses {
		e.putPublic(group, address, group.public)
	}
}

func (e *enforcer) putPublic(group *localGroup, address netip.Addr, ports netpolicy.Ports) {
	e.putLocal(group.addresses[address], "public "+bytesOf(address), grantMembers(fromAnybody, "", address, ports))
}

func (e *enforcer) setPassage(group *localGroup, k *kind, p passage) {
	if !p.isEmpty() {
		group.passes[k], k.granted[group] = p, true
	} else if k.granted[group] {
		delete(group.passes, k)
		delete(k.granted, group)
	} else {
		return
	}
	for address := range group.addresses {
		e.putPassage(group, address, k, p)
	}
}

// putPassage writes a passage for one local address.
func (e *enforcer) putPassage(group *localGroup, address netip.Addr, k *kind, p passage) {
	number := numberField(k.number)
	all := slices.Concat(
		grantMembers(ownIngress, number, address, p.ownIngress), grantMembers(ownEgress, number, address, p.ownEgress),
		grantMembers(peerIngress, number, address, p.peerIngress), grantMembers(peerEgress, number, address, p.peerEgress),
	)
	// A node's NAT hides which of its workloads calls. That node has judged the call, so here it only has to be possible.
	if k.isClass() && e.policies.limits(netpolicy.Ingress, group.identity) {
		all = append(all, grantMembers(fromNodes, "", address, p.ownIngress)...)
	}
	e.putLocal(group.addresses[address], number+bytesOf(address), all)
	for node := range k.nodes {
		e.putNodePassage(group, address, k, node, p.ownIngress)
	}
}

func (e *enforcer) putNodePassage(group *localGroup, address netip.Addr, k *kind, node netip.Addr, ports netpolicy.Ports) {
	if familyOf(node) == familyOf(address) {
		name := "node " + numberField(k.number) + bytesOf(address) + bytesOf(node)
		e.putLocal(group.addresses[address], name, grantMembers(fromNode, bytesOf(node), address, ports))
	}
}

// countBehind counts a workload of another node as behind that node's addresses, with 1, or no longer, with -1.
func (e *enforcer) countBehind(w knownWorkload, change int) {
	if w.NodeID == e.nodeID {
		return
	}
	k := w.group
	for _, node := range w.NodeAddresses {
		e.nodes[node] += change
		if e.nodes[node] == 0 {
			delete(e.nodes, node)
			e.share("node "+bytesOf(node), nil)
		} else {
			e.share("node "+bytesOf(node), addressMembers(nodesSet, node))
		}
		before := k.nodes[node]
		k.nodes[node] += change
		if before > 0 && k.nodes[node] > 0 {
			continue
		}
		for group := range k.granted {
			var ports netpolicy.Ports
			if before == 0 {
				ports = group.passes[k].ownIngress
			}
			for address := range group.addresses {
				e.putNodePassage(group, address, k, node, ports)
			}
		}
		if before > 0 {
			delete(k.nodes, node)
		}
	}
}

func (e *enforcer) addLocal(id netpolicy.Identity, address netip.Addr, allocID string) {
	group := e.locals[id]
	if group == nil {
		group = &localGroup{identity: id, addresses: map[netip.Addr]string{}, passes: map[*kind]passage{}}
		e.locals[id] = group
		e.reviewLocal(group)
	}
	group.addresses[address] = allocID
	e.putPublic(group, address, group.public)
	for k, p := range group.passes {
		e.putPassage(group, address, k, p)
	}
}

func (e *enforcer) removeLocal(id netpolicy.Identity, address netip.Addr) {
	group := e.locals[id]
	for k := range group.passes {
		e.putPassage(group, address, k, passage{})
	}
	e.putPublic(group, address, netpolicy.Ports{})
	delete(group.addresses, address)
	if len(group.addresses) > 0 {
		return
	}
	delete(e.locals, id)
	for k := range group.passes {
		delete(k.granted, group)
	}
}
