package policyreport

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/resource/netpolicy"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// maxCalls bounds the answer for two jobs of many groups.
const maxCalls = 1000

// Party is a job that calls or is called, or one of its groups.
type Party struct {
	Job   state.JobKey
	Group string
}

// side is a group as policies see it.
type side struct {
	job   *structs.Job
	group *structs.TaskGroup
	// ends has one End or, for a group in host mode, one for each address of its nodes.
	ends     []netpolicy.End
	declared []uint16
	// held has the ports of its live allocations.
	held []structs.AllocatedPort
}

// Check says whether one party may call a port of another, which is a number or a label.
// The caller must be allowed to read both namespaces.
func (r *Reporter) Check(from, to Party, port string) (*api.NetworkCheck, error) {
	callers, err := r.sides(from, true)
	if err != nil {
		return nil, err
	}
	callees, err := r.sides(to, false)
	if err != nil {
		return nil, err
	}
	targets, err := targetsOf(callees, port)
	if err != nil {
		return nil, err
	}
	if len(callers)*len(targets) > maxCalls {
		return nil, errkind.New(errkind.Invalid, "the jobs have more than %d pairs of groups: name a group of each", maxCalls)
	}
	check := &api.NetworkCheck{Allowed: true}
	var notes warnings
	involved := map[netpolicy.Identity]bool{}
	for _, caller := range callers {
		for _, target := range targets {
			call := r.call(caller, target.side, target.ports)
			check.Calls = append(check.Calls, call)
			check.Allowed = check.Allowed && call.Allowed
			r.noteSide(&notes, netpolicy.Egress, caller, target.side)
			r.noteSide(&notes, netpolicy.Ingress, target.side, caller)
			notes.add(mappedElsewhere(target))
			if target.group.UsesConnect() && !r.Snapshot.ClusterNetworkEncrypted() {
				notes.add(notEncrypted)
			}
			involved[caller.identity()], involved[target.identity()] = true, true
		}
	}
	matters := func(id netpolicy.Identity) bool { return involved[id] && (!check.Allowed || r.limited(id)) }
	r.noteUnenforced(&notes, callers[0].job, matters)
	r.noteUnenforced(&notes, callees[0].job, matters)
	check.Warnings = notes
	return check, nil
}

func (s side) identity() netpolicy.Identity { return netpolicy.IdentityOf(s.job, s.group.Name) }

func (r *Reporter) sides(party Party, calls bool) (sides []side, _ error) {
	record := r.Snapshot.Job(party.Job)
	if record == nil {
		return nil, errkind.New(errkind.NotFound, "job %q not found in namespace %q", party.Job.ID, party.Job.Namespace)
	}
	job := record.Job()
	for _, group := range job.TaskGroups {
		if cmp.Or(party.Group, group.Name) == group.Name {
			sides = append(sides, r.sideOf(job, group, calls))
		}
	}
	if len(sides) == 0 {
		return nil, errkind.New(errkind.NotFound, "job %q has no group %q", job.ID, party.Group)
	}
	return sides, nil
}

func (r *Reporter) sideOf(job *structs.Job, group *structs.TaskGroup, calls bool) side {
	s := side{job: job, group: group, declared: netpolicy.Declared(group, nil)}
	var addresses []netip.Addr
	for alloc := range r.Snapshot.JobAllocs(state.JobKey{Namespace: job.Namespace, ID: job.ID}) {
		if alloc.TaskGroup != group.Name || !alloc.Live() {
			continue
		}
		s.declared = append(s.declared, netpolicy.Declared(alloc.Group(), alloc.Ports)...)
		s.held = append(s.held, alloc.Ports...)
		if node := r.Snapshot.Node(alloc.NodeID); node != nil && group.UsesHostNetwork() {
			addresses = append(addresses, state.Endpoint(node))
			if calls && len(node.CIDRs) > 0 { // a node calls into the cluster network from its bridge's address
				addresses = append(addresses, node.CIDRs[0].Addr().Next())
			}
		}
	}
	slices.Sort(s.declared)
	s.declared = slices.Compact(s.declared)
	slices.SortFunc(addresses, netip.Addr.Compare)
	for _, address := range slices.Compact(addresses) {
		s.ends = append(s.ends, netpolicy.End{Addr: address})
	}
	switch {
	case !group.UsesHostNetwork():
		s.ends = []netpolicy.End{{Identity: s.identity(), Declared: s.declared}}
	case len(s.ends) == 0:
		s.ends = []netpolicy.End{{}}
	}
	return s
}

type target struct {
	side
	// ports has one number or, for a dynamic port without a "to", that of each allocation.
	ports []uint16
}

// mappedElsewhere warns of a number that is not the group's own but the node's for one of its ports, or returns "".
func mappedElsewhere(t target) string {
	if slices.Contains(t.declared, t.ports[0]) {
		return ""
	}
	for _, port := range t.held {
		if port.Value == int(t.ports[0]) && port.To > 0 {
			return fmt.Sprintf("%d is the node's port for %q of %s, and a call to it is judged as one to %d: check that port",
				port.Value, port.Label, groupTitle(t.job, t.group), port.To)
		}
	}
	return ""
}

// numbersOf returns what a port's number is inside the group's allocations, in order.
func (s side) numbersOf(port structs.Port) (numbers []uint16) {
	if number := cmp.Or(max(port.To, 0), port.Value); number != 0 {
		return []uint16{uint16(number)}
	}
	for _, held := range s.held {
		if held.Label == port.Label && held.Task == "" {
			numbers = append(numbers, uint16(cmp.Or(max(held.To, 0), held.Value)))
		}
	}
	slices.Sort(numbers)
	return slices.Compact(numbers)
}

// targetsOf returns the groups that declare a port or, if none does, all of them.
func targetsOf(callees []side, port string) (targets []target, _ error) {
	number, err := strconv.ParseUint(port, 10, 16)
	if err != nil || number == 0 {
		return targetsByLabel(callees, port)
	}
	declares := func(s side) bool { return slices.Contains(s.declared, uint16(number)) }
	someDeclare := slices.ContainsFunc(callees, declares)
	for _, callee := range callees {
		if !someDeclare || declares(callee) {
			targets = append(targets, target{callee, []uint16{uint16(number)}})
		}
	}
	return targets, nil
}

func targetsByLabel(callees []side, label string) (targets []target, _ error) {
	for _, callee := range callees {
		for _, network := range callee.group.Networks {
			for _, port := range slices.Concat(network.ReservedPorts, network.DynamicPorts) {
				if port.Label != label {
					continue
				}
				numbers := callee.numbersOf(port)
				if len(numbers) == 0 {
					return nil, errkind.New(errkind.Invalid, "port %q gets its number with an allocation, and %s has none: check again once it runs",
						label, groupTitle(callee.job, callee.group))
				}
				targets = append(targets, target{callee, numbers})
			}
		}
	}
	if len(targets) == 0 {
		return nil, errkind.New(errkind.Invalid, "%.64q is no number from 1 to 65535, and no label of a port of job %q", label, callees[0].job.ID)
	}
	return targets, nil
}

// call reports the first pair of ends and port that is refused or, if there is none, the last.
func (r *Reporter) call(caller, callee side, ports []uint16) (call api.NetworkCall) {
	froms, tos := caller.ends, callee.ends
	if caller.group.UsesHostNetwork() && callee.group.UsesHostNetwork() { // no policy sees either
		froms, tos = []netpolicy.End{{}}, []netpolicy.End{{}}
	}
	for _, from := range froms {
		for _, to := range tos {
			allowed := r.set.Allowed(from, to)
			refused := slices.IndexFunc(ports, func(port uint16) bool { return !allowed.Has(port) })
			port := ports[max(refused, 0)]
			verdict := r.set.Check(from, to, port)
			call = api.NetworkCall{
				From: caller.show(from), To: callee.show(to), Port: port,
				Egress:  r.decision(netpolicy.Egress, verdict.Egress, caller, from, to),
				Ingress: r.decision(netpolicy.Ingress, verdict.Ingress, callee, to, from),
			}
			call.Allowed = call.Egress.Allowed && call.Ingress.Allowed
			if !call.Allowed {
				return call
			}
		}
	}
	return call
}

func (s side) show(end netpolicy.End) api.NetworkEnd {
	shown := api.NetworkEnd{Namespace: s.job.Namespace, JobID: s.job.ID, TaskGroup: s.group.Name, Mode: modeOf(s.group)}
	if end.Addr.IsValid() {
		shown.Address = end.Addr.String()
	}
	return shown
}

func (r *Reporter) decision(direction netpolicy.Direction, grant *netpolicy.Grant, s side, own, peer netpolicy.End) api.NetworkDecision {
	decision := api.NetworkDecision{Allowed: grant != nil}
	switch {
	case modeOf(s.group) == structs.NetworkModeNone:
		return api.NetworkDecision{Reason: `the group's network mode is "none"`}
	case own.IsOutsider():
		decision.Reason = "the group is in host mode, which policies do not limit"
	case grant != nil && grant.Policy != nil:
		decision.Policy, decision.Rule = grant.Policy.Name, grant.Rule+1
		decision.Reason = fmt.Sprintf("%s rule %d of %s", direction, decision.Rule, netpolicy.Title(grant.Policy))
	case r.set.Limits(direction, own.Identity):
		decision.Reason = r.refusal(direction, own, peer)
	case direction == netpolicy.Egress || peer.IsOutsider():
		decision.Reason = fmt.Sprintf("no policy limits its %s", direction)
	case own.Namespace == peer.Namespace:
		decision.Reason = "no policy limits its ingress, and a namespace is open to itself"
	case grant != nil:
		decision.Reason = "no policy limits its ingress, and it declares the port"
	default:
		decision.Reason = "another namespace reaches only the ports that a port or service block declares: declare it, or add a policy"
	}
	return decision
}

// refusal says why the policies that limit a direction do not let a call pass.
func (r *Reporter) refusal(direction netpolicy.Direction, own, peer netpolicy.End) string {
	var names []string
	for policy := range r.set.Covering(own.Identity) {
		if len(direction.Rules(policy)) > 0 {
			names = append(names, strconv.Quote(policy.Name))
		}
	}
	whom := map[netpolicy.Direction]string{netpolicy.Ingress: "the caller", netpolicy.Egress: "the callee"}[direction]
	if peer.IsOutsider() {
		whom += "'s node"
	}
	rules := fmt.Sprintf("%s rule of policy %s in namespace %q", direction, strings.Join(names, " or "), own.Namespace)
	if ports := r.set.Passes(direction, own, peer); !ports.None() {
		return fmt.Sprintf("no %s names that port for %s, only %v", rules, whom, ports.List)
	}
	return fmt.Sprintf("no %s names %s", rules, whom)
}

// noteSide warns of own's policies that do not hold for it, or that cannot recognize its peer.
func (r *Reporter) noteSide(notes *warnings, direction netpolicy.Direction, own, peer side) {
	for policy := range r.set.Covering(own.identity()) {
		for rule := range rulesOf(policy) {
			if rule.direction != direction {
				continue
			}
			notes.add(notLimited(own.job, own.group, policy))
			if !own.group.UsesHostNetwork() && rule.NamesAllocations() &&
				netpolicy.Names(policy, &rule.NetworkRule, netpolicy.End{Identity: peer.identity()}) {
				notes.add(notRecognized(peer.job, peer.group, policy, rule))
			}
		}
	}
}
