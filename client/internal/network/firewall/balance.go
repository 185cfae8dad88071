package firewall

import (
	"math/bits"
	"net/netip"
	"strconv"
	"syscall"
)

// The features of the service network. The first two also start the names of their maps and chains.
const virtualFeature, upstreamFeature, sidecarFeature = "virtual", "upstream", "sidecar"

const (
	// ordersMap leads from a front to its order, the exponent of the least power of two that covers its slots.
	ordersMap = "_orders"
	// slotsMap leads from a front and the number of a slot to an instance.
	slotsMap = "_slots"
	// callersSet has the single addresses among Balancing.Callers.
	callersSet = "sidecar_callers"
	// sidecarsSet has Balancing.Sidecars.
	sidecarsSet = "virtual_sidecars"

	maxOrder = 16
	// MaxSlots is how many slots a front may have.
	MaxSlots = 1 << maxOrder
)

// Balancing is what one table does for the service network. The zero value is nothing.
type Balancing struct {
	// Virtual has the ranges of the virtual addresses, if they are translated in this table.
	Virtual []netip.Prefix
	// Sidecars are the addresses on the bridge that have Inbound rules. Only the host has them, and only with Virtual.
	Sidecars []netip.Addr
	// Upstreams is set if fronts with a port are translated. Only a namespace has them.
	Upstreams bool
	// Inbound leads ports of a namespace to servers that listen elsewhere in it, for the callers that are named.
	Inbound       []Inbound
	CallerSubnets []netip.Prefix
	Callers       []netip.Addr
}

// Inbound is a TCP port at an allocation's own IPv4 addresses, and where its server listens.
type Inbound struct {
	Port uint16
	To   netip.AddrPort
}

// Slots is a change in where the connections to a front go. Each slot gets an equal share of them.
type Slots struct {
	// Front is what callers dial: an upstream, or with port 0 any port of a virtual address.
	Front netip.AddrPort
	// Count is the number of slots, which are numbered from 0.
	Count int
	// Changed has the targets of the slots that have changed, and the zero value for those that are gone.
	Changed map[int]netip.AddrPort
}

// virtualPart translates virtual addresses: on the host for the bridge and the host itself, or else in a namespace.
type virtualPart struct {
	ranges []netip.Prefix
	// device, subnets and cluster describe the bridge, and are empty in a namespace.
	device           string
	subnets, cluster []netip.Prefix
}

// upstreamPart translates an allocation's upstreams.
type upstreamPart struct{}

// sidecarPart leads callers to servers on loopback, and guards loopback from all else.
type sidecarPart struct {
	inbound []Inbound
	callers []netip.Prefix
}

// Balance changes the table in an allocation's namespace, or the host's if allocID is empty, in one transaction.
// The fronts of a kind must have lost their slots by the time that b leaves that kind out.
func (f *Firewall) Balance(allocID string, b Balancing, changes []Slots) error {
	edit := func(r *rulebook) {
		virtual := virtualPart{ranges: b.Virtual}
		if allocID == "" {
			virtual.device, virtual.subnets, virtual.cluster = f.shape.device, f.shape.bridge.Subnets, f.shape.bridge.Cluster
		}
		r.useIf(len(b.Virtual) > 0, virtualFeature, virtual)
		r.useIf(b.Upstreams, upstreamFeature, upstreamPart{})
		r.useIf(b.Upstreams || len(b.Inbound) > 0, sidecarFeature, sidecarPart{b.Inbound, b.CallerSubnets})
		r.put(sidecarFeature, callersSet, addressMembers(callersSet, b.Callers...))
		r.put(virtualFeature, sidecarsSet, addressMembers(sidecarsSet, b.Sidecars...))
		for _, change := range changes {
			change.putIn(r)
		}
	}
	if allocID == "" {
		return f.edit(edit)
	}
	return f.editInside(allocID, edit)
}

func (r *rulebook) useIf(wanted bool, feature string, p part) {
	if !wanted {
		p = nil
	}
	r.use(feature, p)
}

func (s Slots) putIn(r *rulebook) {
	feature, v, key := virtualFeature, familyOf(s.Front.Addr()), bytesOf(s.Front.Addr())
	if s.Front.Port() != 0 {
		feature = upstreamFeature
		key = targetBytes(s.Front)
	}
	var order []element
	if s.Count > 0 {
		order = []element{{slot: slot{feature + ordersMap, v, key}, value: numberField(uint32(bits.Len(uint(s.Count - 1))))}}
	}
	r.put(feature, s.Front.String(), order)
	for number, target := range s.Changed {
		var held []element
		if target.IsValid() {
			held = []element{{slot: slot{feature + slotsMap, v, key + numberField(uint32(number))}, value: targetBytes(target)}}
		}
		r.put(feature, s.Front.String()+"/"+strconv.Itoa(number), held)
	}
}

// ForgetBalanced ends the translated UDP flows and unanswered TCP calls that stale picks, in the network namespace
// at a path or else the host's. Their next packets are balanced anew.
func ForgetBalanced(namespace string, stale func(dialled, target netip.AddrPort) bool) error {
	return deleteFlowsIn(namespace, func(c flow) bool {
		return c.target != c.to && (c.protocol == syscall.IPPROTO_UDP || !c.open) && stale(c.to, c.target)
	})
}
