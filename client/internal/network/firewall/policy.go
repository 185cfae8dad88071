package firewall

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"reflect"
	"slices"

	"github.com/berth-scheduler/berth/internal/resource/directory"
	"github.com/berth-scheduler/berth/internal/resource/netpolicy"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const policyFeature = "policy"

// Link is one network of an allocation.
type Link struct {
	// Port names the host's end, on the built-in bridge only.
	Port string
	// Addresses are those that it was given.
	Addresses   []netip.Addr
	NameServers []netip.Addr
	// Leased is set if the addresses come from DHCP.
	Leased bool
}

// links are by the name of the interface in the allocation's namespace.
type links map[string]Link

func (l links) has(address netip.Addr) bool {
	for _, link := range l {
		if slices.Contains(link.Addresses, address) {
			return true
		}
	}
	return false
}

// hostPolicy judges, in the host's table, the packets that the host receives, sends or forwards.
type hostPolicy struct{ device string }

// insidePolicy judges, in an allocation's namespace, the packets of networks that may bypass the host.
type insidePolicy struct {
	// bridged names its interface on the built-in bridge, if it has one.
	bridged string
	// openClass is the number of its class if no policy limits its ingress, and else 0.
	openClass uint32
}

// bridgeGuard drops forged sources at the bridge's ports, and has the host route between them, so that hostPolicy sees every call.
type bridgeGuard struct{ mac string }

// enforcer turns the directory into elements. The Firewall's lock guards it.
type enforcer struct {
	firewall *Firewall
	nodeID   string
	// attached is by allocation, and is kept even while the cluster is not segmented.
	attached map[string]links
	// needed is set once the node has had an allocation with a network. Until then the host is left alone.
	needed, segmented bool
	policies          policyIndex

	workloads  map[string]knownWorkload
	uses       map[netip.AddrPort][]use
	bindings   map[netip.AddrPort]binding
	kinds      map[kindKey]*kind
	kindsIn    byScope[*kind]
	lastNumber uint32
	locals     map[netpolicy.Identity]*localGroup
	// nodes counts the workloads behind each address of another node.
	nodes map[netip.Addr]int

	// shared are the elements that the host's table and those in namespaces have alike.
	shared elements
	// insides has the allocations whose namespaces have a part, with true, or are to lose it at the next write.
	insides map[string]bool
	guard   rulebook
	// guarding is set while the kernel has the guard's table.
	guarding bool
	// hostAddresses are as last read.
	hostAddresses []element
	// failed is set while the guard cannot be written.
	failed bool
}

func newEnforcer(f *Firewall) *enforcer {
	e := &enforcer{
		firewall: f, attached: map[string]links{}, workloads: map[string]knownWorkload{},
		uses: map[netip.AddrPort][]use{}, bindings: map[netip.AddrPort]binding{}, kinds: map[kindKey]*kind{},
		policies: newPolicyIndex(), kindsIn: byScope[*kind]{},
		locals: map[netpolicy.Identity]*localGroup{}, nodes: map[netip.Addr]int{},
		shared: newElements(), insides: map[string]bool{}, guard: newRulebook(table{name: f.table.name, onBridges: true}),
	}
	f.table.sibling, e.guard.table.sibling = &e.guard.table, &f.table
	e.share("protocols", portedMembers())
	return e
}

// Enforce puts a change of the directory in force, in one transaction for each table.
func (f *Firewall) Enforce(nodeID string, update *directory.Update) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	e, all := f.enforcer, update.All
	policies := slices.Concat(update.Put.Policies, update.Former.Policies)
	whole := update.Complete || e.segmented != all.Settings.Segmented
	if !whole && len(policies)+len(update.Put.Workloads)+len(update.Former.Workloads) == 0 {
		return nil
	}
	e.nodeID, e.segmented = nodeID, all.Settings.Segmented
	if whole {
		policies = slices.AppendSeq(e.policies.covering.within(scope{namespace: structs.AnyNamespace}), maps.Values(all.Policies))
		e.policies = newPolicyIndex()
		e.policies.change(nil, slices.Collect(maps.Values(all.Policies)))
	} else {
		e.policies.change(update.Former.Policies, update.Put.Policies)
	}
	e.review(policies)
	gone, put := update.Removed.Workloads, update.Put.Workloads
	if whole {
		gone, put = slices.Collect(maps.Keys(e.workloads)), slices.Collect(maps.Values(all.Workloads))
	}
	for _, w := range put {
		if e.segmented && !reflect.DeepEqual(w, e.workloads[w.AllocID].Workload) {
			e.setWorkload(w.AllocID, w)
		}
	}
	for _, allocID := range gone {
		if !e.segmented || all.Workloads[allocID] == nil {
			e.setWorkload(allocID, nil)
		}
	}
	if whole {
		for allocID := range e.attached {
			e.reviewAttached(allocID)
		}
	}
	return e.write()
}

// review follows a change in some policies.
func (e *enforcer) review(changed []*structs.NetworkPolicy) {
	covered := map[*kind]bool{}
	for _, policy := range changed {
		for _, k := range e.kindsIn.within(coveredBy(policy)) {
			if netpolicy.Covers(policy, k.Identity) {
				covered[k] = true
			}
		}
	}
	var reclassed []string
	for k := range covered {
		e.reviewKind(k)
		if group := e.locals[k.Identity]; group != nil && k.to == 0 {
			e.reviewLocal(group)
		}
		for allocID := range k.workloads {
			if e.workloads[allocID].class.kindKey != e.classOf(k.Identity, 0) {
				reclassed = append(reclassed, allocID)
			}
		}
	}
	for _, allocID := range reclassed {
		e.setWorkload(allocID, e.workloads[allocID].Workload)
	}
}

// Attach tells of a network that an allocation has been given. It counts until Leave, so also while it is attached anew.
func (f *Firewall) Attach(network Owner, link Link) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	e, allocID := f.enforcer, network.AllocID
	if e.attached[allocID] == nil {
		e.attached[allocID] = links{}
	}
	e.attached[allocID][network.Interface] = link
	e.needed = true
	return e.followLinks(allocID)
}

// detach forgets an allocation's networks. A failure to write is left to Run.
func (e *enforcer) detach(allocID string) {
	if e.attached[allocID] == nil {
		return
	}
	delete(e.attached, allocID)
	_ = e.followLinks(allocID)
	delete(e.firewall.table.earlier, allocID)
	delete(e.guard.table.earlier, allocID)
}

// followLinks follows a change in an allocation's networks.
func (e *enforcer) followLinks(allocID string) error {
	if !e.segmented {
		return nil
	}
	e.setWorkload(allocID, e.workloads[allocID].Workload)
	return e.write()
}

// reviewAttached gives a local allocation its elements in the guard, and the part in its namespace if it needs one.
// Nothing can be judged for an address that the directory does not list as the allocation's, so these let nothing pass for it.
func (e *enforcer) reviewAttached(allocID string) {
	w := e.workloads[allocID]
	var guarded []element
	var part insidePolicy
	bypasses := false
	for name, link := range e.attached[allocID] {
		if link.Port == "" {
			bypasses = true
		} else if e.segmented {
			part.bridged = name
			guarded = link.guardMembers(allocID, w)
		}
	}
	e.guard.put(policyFeature, allocID, guarded)
	if !bypasses || !e.segmented {
		if e.insides[allocID] {
			e.insides[allocID] = false
			in := e.firewall.insideOf(allocID)
			in.withdraw(policyFeature)
			in.shared = nil
		}
		return
	}
	if w.class != nil && !w.class.limitedIn {
		part.openClass = w.class.number
	}
	in := e.firewall.insideOf(allocID)
	in.use(policyFeature, part)
	if e.insides[allocID] {
		return
	}
	e.insides[allocID], in.shared = true, &e.shared
	e.readHostAddresses()
	in.put(policyFeature, hostSet, e.hostAddresses)
	in.put(policyFeature, strayedSet, strayedMembers(allocID))
	if w.Workload == nil {
		return
	}
	for _, u := range e.usesOf(w.Workload) {
		if b := e.bindings[u.where]; e.isLocal(b.use) && b.workload.AllocID == allocID {
			e.putLocal(allocID, bytesOf(u.where.Addr()), e.localMembers(allocID, u.where.Addr()))
			e.addLocal(u.identity(), u.where.Addr(), allocID)
		}
	}
}

// guardMembers takes the zero workload for an allocation that is not in the directory.
func (l Link) guardMembers(allocID string, w knownWorkload) []element {
	port := deviceField(l.Port)
	all := []element{member(guardedSet, noFamily, port), {slot: slot{strayedSet, noFamily, port}, comment: allocID}}
	all = append(all, addressMembers(localSet, l.Addresses...)...)
	if w.Workload == nil {
		return all
	}
	for _, listed := range w.Addresses {
		if slices.Contains(l.Addresses, listed.Addr) {
			all = append(all, member(sourcesSet, familyOf(listed.Addr), port+bytesOf(listed.Addr)))
		}
	}
	if !w.class.limitedIn && !w.class.limitedOut {
		number := numberField(w.class.number)
		all = append(all, element{slot: slot{openMap, noFamily, port}, value: number}, member(openSet, noFamily, number+port))
	}
	return all
}

func (e *enforcer) share(name string, held []element) {
	e.shared.replace(owner{feature: policyFeature, Owner: Owner{AllocID: name}}, held)
}

// putLocal puts elements that concern one local allocation in the tables that judge its packets.
func (e *enforcer) putLocal(allocID, name string, held []element) {
	e.needed = true
	e.firewall.put(policyFeature, name, held)
	if e.insides[allocID] {
		e.firewall.insideOf(allocID).put(policyFeature, name, held)
	}
}

// write puts the elements in force. A table that cannot be written is left to Run.
func (e *enforcer) write() error {
	f := e.firewall
	defer e.shared.settle()
	if e.segmented && e.needed {
		f.active, f.shared = true, &e.shared
		f.use(policyFeature, hostPolicy{f.shape.device})
	} else {
		f.shared = nil
		f.use(policyFeature, nil)
	}
	err := errors.Join(f.write(), e.writeGuard())
	for allocID, stays := range e.insides {
		err = errors.Join(err, f.writeInside(allocID))
		if !stays {
			delete(e.insides, allocID)
			f.prune(allocID)
		}
	}
	return err
}

func (e *enforcer) writeGuard() error {
	if len(e.guard.elements.byOwner) == 0 {
		e.guard.use(policyFeature, nil)
	} else {
		e.guard.use(policyFeature, bridgeGuard{macOf(e.firewall.shape.device)})
	}
	if e.firewall.resuming || len(e.guard.parts) == 0 && !e.guarding {
		return nil
	}
	if _, ok := e.guard.patch(); !ok {
		if err := e.guard.replace(); err != nil {
			return fmt.Errorf("cannot write nftables table bridge %s: %w", e.guard.table.name, err)
		}
	}
	e.guarding = len(e.guard.parts) > 0
	return nil
}

// checkGuard repairs the guard, and follows the addresses of the bridge and the host.
func (f *Firewall) checkGuard() {
	f.mu.Lock()
	defer f.mu.Unlock()
	e := f.enforcer
	if len(e.insides) > 0 {
		e.readHostAddresses()
	}
	if e.guarding {
		if _, damaged := e.guard.inspect(); damaged {
			f.log.Warn("the bridge's table was changed by something else; restoring it", "table", e.guard.table.name)
		}
	}
	err := e.writeGuard()
	if err != nil && !e.failed {
		f.log.Error("cannot restore the firewall; will try again", "error", err)
	}
	e.failed = err != nil
}

func (e *enforcer) readHostAddresses() {
	found := slices.DeleteFunc(hostAddresses(), func(a netip.Addr) bool { return !a.IsGlobalUnicast() })
	members := addressMembers(hostSet, found...)
	if slices.Equal(members, e.hostAddresses) {
		return
	}
	e.hostAddresses = members
	for allocID := range e.insides {
		if e.insides[allocID] {
			e.firewall.insideOf(allocID).put(policyFeature, hostSet, members)
		}
	}
}
