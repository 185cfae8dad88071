package netpolicy

import (
	"cmp"
	"iter"
	"net/netip"
	"slices"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Direction is the way that a call passes the allocation whose policies are asked.
type Direction string

// The directions.
const (
	Ingress Direction = "ingress"
	Egress  Direction = "egress"
)

// Rules returns a policy's rules for the direction.
func (d Direction) Rules(policy *structs.NetworkPolicy) []structs.NetworkRule {
	if d == Ingress {
		return policy.Ingress
	}
	return policy.Egress
}

// Covers reports whether a policy applies to the allocations of that identity.
func Covers(policy *structs.NetworkPolicy, id Identity) bool {
	return id.Namespace == policy.Namespace && selects(policy.Job, policy.Group, id)
}

func selects(job, group string, id Identity) bool {
	return (job == "" || job == id.Job) && (group == "" || group == id.Group)
}

// Names reports whether a rule of a policy names the other end of a call, on some port.
func Names(policy *structs.NetworkPolicy, rule *structs.NetworkRule, peer End) bool {
	switch {
	case !rule.NamesAllocations() && len(rule.CIDRs) == 0:
		return len(rule.Ports) > 0
	case peer.IsOutsider():
		return slices.ContainsFunc(rule.CIDRs, func(cidr netip.Prefix) bool { return cidr.Contains(peer.Addr.Unmap()) })
	case !rule.NamesAllocations():
		return false
	}
	namespace := cmp.Or(rule.Namespace, policy.Namespace)
	return (namespace == structs.AnyNamespace || namespace == peer.Namespace) && selects(rule.Job, rule.Group, peer.Identity)
}

// A Set is some policies, indexed by whom they cover. It is never changed, and a nil Set is empty.
// Only the policies of its two ends' namespaces bear on a call.
type Set struct {
	byJob map[jobKey][]*structs.NetworkPolicy // by name; under an empty job are those for a whole namespace
}

type jobKey struct{ namespace, job string }

// NewSet indexes policies, which must not change afterwards.
func NewSet(policies iter.Seq[*structs.NetworkPolicy]) *Set {
	s := &Set{byJob: map[jobKey][]*structs.NetworkPolicy{}}
	byName := func(a, b *structs.NetworkPolicy) int { return cmp.Compare(a.Name, b.Name) }
	for _, policy := range slices.SortedFunc(policies, byName) {
		key := jobKey{policy.Namespace, policy.Job}
		s.byJob[key] = append(s.byJob[key], policy)
	}
	return s
}

// Empty reports whether there is no policy.
func (s *Set) Empty() bool { return s == nil || len(s.byJob) == 0 }

// Covering yields the policies that cover an identity: those for its job, and then those for its namespace.
func (s *Set) Covering(id Identity) iter.Seq[*structs.NetworkPolicy] {
	return func(yield func(*structs.NetworkPolicy) bool) {
		if s.Empty() || id.Job == "" {
			return
		}
		for _, job := range [...]string{id.Job, ""} {
			for _, policy := range s.byJob[jobKey{id.Namespace, job}] {
				if Covers(policy, id) && !yield(policy) {
					return
				}
			}
		}
	}
}

// Limits reports whether a policy that covers the identity has a rule for the direction.
func (s *Set) Limits(direction Direction, id Identity) bool {
	for policy := range s.Covering(id) {
		if len(direction.Rules(policy)) > 0 {
			return true
		}
	}
	return false
}

// A Grant is a rule that names a peer, or the default that holds while no policy limits a direction.
type Grant struct {
	Policy *structs.NetworkPolicy // nil for the default
	Rule   int                    // its place among the policy's rules for the direction, from 0
	Ports  Ports
}

// grants yields all that lets a call pass one of its ends, own. Every answer of a Set follows from it.
func (s *Set) grants(direction Direction, own, peer End) iter.Seq[Grant] {
	return func(yield func(Grant) bool) {
		if !s.Limits(direction, own.Identity) {
			yield(Grant{Ports: byDefault(direction, own, peer)})
			return
		}
		for policy := range s.Covering(own.Identity) {
			rules := direction.Rules(policy)
			for i := range rules {
				if Names(policy, &rules[i], peer) && !yield(Grant{policy, i, portsOf(&rules[i])}) {
					return
				}
			}
		}
	}
}

func byDefault(direction Direction, own, peer End) Ports {
	if direction == Egress || own.IsOutsider() || peer.IsOutsider() || own.Namespace == peer.Namespace {
		return Ports{All: true}
	}
	return Ports{List: own.Declared}
}

func portsOf(rule *structs.NetworkRule) Ports {
	if len(rule.Ports) == 0 {
		return Ports{All: true}
	}
	return Ports{List: rule.Ports}
}

// Passes returns the callee's ports that one end of a call, own, lets pass. The other end has its say too.
func (s *Set) Passes(direction Direction, own, peer End) Ports {
	var ports Ports
	for grant := range s.grants(direction, own, peer) {
		ports = ports.Union(grant.Ports)
	}
	return ports
}

// Allowed returns the callee's own ports that the caller may call: those that its egress and the callee's ingress let pass.
func (s *Set) Allowed(from, to End) Ports {
	return s.Passes(Egress, from, to).Intersect(s.Passes(Ingress, to, from))
}

// A Verdict says what lets a call pass each of its ends. Nil means that nothing does.
type Verdict struct{ Egress, Ingress *Grant }

// Allowed reports whether the call passes both ends.
func (v Verdict) Allowed() bool { return v.Egress != nil && v.Ingress != nil }

// Check explains Allowed for one port.
func (s *Set) Check(from, to End, port uint16) Verdict {
	first := func(direction Direction, own, peer End) *Grant {
		for grant := range s.grants(direction, own, peer) {
			if grant.Ports.Has(port) {
				return &grant
			}
		}
		return nil
	}
	return Verdict{Egress: first(Egress, from, to), Ingress: first(Ingress, to, from)}
}

// An Opening lets outsiders in a range call, or be called, on some ports.
type Opening struct {
	CIDR  netip.Prefix
	Ports Ports
}

var everywhere = []netip.Prefix{netip.PrefixFrom(netip.IPv4Unspecified(), 0), netip.PrefixFrom(netip.IPv6Unspecified(), 0)}

// Openings is Passes for all outsiders at once. The ranges may overlap: a call passes if any opening lets it.
func (s *Set) Openings(direction Direction, id Identity) []Opening {
	var openings []Opening
	open := func(cidrs []netip.Prefix, ports Ports) {
		for _, cidr := range cidrs {
			openings = append(openings, Opening{cidr, ports})
		}
	}
	// An outsider without an address gets what all of them get.
	if ports := s.Passes(direction, End{Identity: id}, End{}); !ports.None() {
		open(everywhere, ports)
	}
	for policy := range s.Covering(id) {
		for _, rule := range direction.Rules(policy) {
			open(rule.CIDRs, portsOf(&rule))
		}
	}
	return openings
}
