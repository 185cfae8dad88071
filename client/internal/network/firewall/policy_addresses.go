package firewall

import (
	"net/netip"
	"slices"

	"github.com/berth-scheduler/berth/internal/resource/directory"
	"github.com/berth-scheduler/berth/internal/resource/netpolicy"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// use is a workload's word that an address, or a mapped port, is its own. An address has port 0.
type use struct {
	workload *directory.Workload
	where    netip.AddrPort
	// to is set for a mapped port.
	to uint16
	// doubtful is set for an address that a task or a router has added, or that is from another node's
	// own range of a CNI network. Whether such a range is routed, or the same on every node, is not known.
	doubtful bool
}

func (u use) identity() netpolicy.Identity { return netpolicy.Identity(u.workload.Identity) }

// knownWorkload has its kinds even if it has no address here, since it may call from behind its node's.
type knownWorkload struct {
	*directory.Workload
	class, group *kind
}

// binding is the use that decides whose an address or a mapped port is.
type binding struct {
	use
	class, group *kind
}

func (e *enforcer) usesOf(w *directory.Workload) (uses []use) {
	for i, address := range w.Addresses {
		gained := slices.ContainsFunc(w.Addresses[:i], func(earlier directory.Address) bool {
			return earlier.Mode == address.Mode && earlier.Addr.Is4() == address.Addr.Is4()
		})
		// On the bridge, an address without a lease is forged.
		private := address.Local && w.NodeID != e.nodeID
		if address.Mode != structs.NetworkModeBridge || !gained && !private {
			uses = append(uses, use{workload: w, where: netip.AddrPortFrom(address.Addr, 0), doubtful: gained || private})
		}
	}
	for _, mapping := range w.Mapped {
		if host := mapping.Host.Addr(); !host.IsLoopback() || w.NodeID == e.nodeID {
			uses = append(uses, use{workload: w, where: mapping.Host, to: mapping.To})
		}
	}
	return uses
}

// setWorkload puts a workload in the place of the one with its ID, or removes that with nil. Putting it again follows a change of policy.
func (e *enforcer) setWorkload(allocID string, w *directory.Workload) {
	var old, current []use
	former := e.workloads[allocID]
	if former.Workload != nil {
		delete(e.workloads, allocID)
		delete(former.group.workloads, allocID)
	}
	if w != nil {
		current = e.usesOf(w)
		id := netpolicy.Identity(w.Identity)
		known := knownWorkload{w, e.join(e.classOf(id, 0)), e.join(kindKey{Identity: id})}
		e.workloads[allocID] = known
		known.group.workloads[allocID] = true
		e.countBehind(known, 1)
	}
	if former.Workload != nil {
		old = e.usesOf(former.Workload)
		e.countBehind(former, -1)
		defer e.leave(former.class, former.group)
	}
	// A workload keeps its place among the users of an address, since the latest to come has it.
	for _, u := range current {
		users := e.uses[u.where]
		if i := slices.IndexFunc(users, func(other use) bool { return other.workload.AllocID == allocID }); i >= 0 {
			users[i] = u
		} else {
			e.uses[u.where] = append(users, u)
		}
	}
	for _, u := range old {
		isOutdated := func(other use) bool { return other.workload == former.Workload && other.workload != w }
		e.uses[u.where] = slices.DeleteFunc(e.uses[u.where], isOutdated)
		if len(e.uses[u.where]) == 0 {
			delete(e.uses, u.where)
		}
	}
	for _, u := range slices.Concat(current, old) {
		e.bind(u.where)
	}
	e.reviewAttached(allocID)
}

// rank says how far a use is believed. A workload that has ended is listed for a moment after its address has another holder.
func (e *enforcer) rank(u use) int {
	switch {
	case e.attached[u.workload.AllocID].has(u.where.Addr()):
		return 3
	case !u.doubtful:
		return 2
	}
	return 1
}

// bind gives an address or a mapped port to the use that ranks highest.
func (e *enforcer) bind(where netip.AddrPort) {
	var best use
	for _, u := range e.uses[where] {
		if best.workload == nil || e.rank(u) >= e.rank(best) {
			best = u
		}
	}
	old, bound := e.bindings[where]
	if bound {
		// The kinds keep their numbers if the next use is of them too.
		defer e.leave(old.class, old.group)
	}
	wasLocal, isLocal := e.isLocal(old.use), e.isLocal(best)
	stays := wasLocal && isLocal && old.workload.AllocID == best.workload.AllocID && old.identity() == best.identity()
	if wasLocal && !stays {
		e.putLocal(old.workload.AllocID, bytesOf(where.Addr()), nil)
		e.removeLocal(old.identity(), where.Addr())
	}
	if best.workload == nil {
		delete(e.bindings, where)
		e.share(targetBytes(where), nil)
		return
	}
	hidden := best.to
	if hidden == where.Port() {
		hidden = 0
	}
	id := best.identity()
	b := binding{best, e.join(e.classOf(id, hidden)), e.join(kindKey{Identity: id, to: hidden})}
	e.bindings[where] = b
	e.share(targetBytes(where), b.members())
	if isLocal {
		e.putLocal(b.workload.AllocID, bytesOf(where.Addr()), e.localMembers(b.workload.AllocID, where.Addr()))
	}
	if isLocal && !stays {
		e.addLocal(id, where.Addr(), b.workload.AllocID)
	}
}

// isLocal reports whether a use is of an address on this node.
func (e *enforcer) isLocal(u use) bool {
	return u.workload != nil && u.workload.NodeID == e.nodeID && u.to == 0
}

func (b binding) members() []element {
	v, key := familyOf(b.where.Addr()), bytesOf(b.where.Addr())
	classes, groups, limited := classesMap, groupsMap, limitedInSet
	if b.to != 0 {
		key = targetBytes(b.where)
		classes, groups, limited = mappedClassesMap, mappedGroupsMap, mappedLimitedSet
	}
	all := []element{
		{slot: slot{classes, v, key}, value: numberField(b.class.number)},
		{slot: slot{groups, v, key}, value: numberField(b.group.number)},
	}
	if b.class.limitedIn {
		all = append(all, member(limited, v, key))
	}
	if b.to != 0 {
		return all
	}
	if b.class.limitedOut {
		all = append(all, member(limitedOutSet, v, key))
	}
	if !b.class.limitedIn {
		for _, port := range b.workload.Declared {
			all = append(all, member(declaredSet, v, key+portBytes(port)))
		}
	}
	return all
}

func (e *enforcer) localMembers(allocID string, address netip.Addr) []element {
	v, key := familyOf(address), bytesOf(address)
	all := []element{
		member(localSet, v, key),
		{slot: slot{droppedInSet, v, key}, comment: allocID}, {slot: slot{droppedOutSet, v, key}, comment: allocID},
	}
	for _, link := range e.attached[allocID] {
		if link.Leased {
			all = append(all, member(leasedSet, v, key))
		}
		for _, server := range link.NameServers {
			if familyOf(server) == v {
				all = append(all, member(resolversSet, v, key+bytesOf(server)))
			}
		}
	}
	return all
}
