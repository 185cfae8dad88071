// Package balancer leads virtual addresses and Connect's upstreams to healthy instances, and callers to servers on loopback.
//
// It follows the directory and decides what each of the firewall's tables holds. No packet passes through it.
package balancer

import (
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"sync"

	"github.com/hashicorp/go-hclog"

	"github.com/berth-scheduler/berth/client/internal/network/firewall"
	"github.com/berth-scheduler/berth/internal/resource/directory"
)

// Kernel is what a Balancer acts on. An empty allocID or namespace stands for the host.
type Kernel interface {
	Balance(allocID string, rules firewall.Balancing, changes []firewall.Slots) error
	// Prepare makes sure of what the rules need besides. It follows them, and may be repeated.
	Prepare(member Member, needs Needs) error
	Forget(namespace string, stale func(dialled, target netip.AddrPort) bool) error
}

// Needs is what the rules of a table count on.
type Needs struct {
	// Routes has the ranges for which there must be a route, or no call would reach the rules.
	Routes []netip.Prefix
	// Loopback is set if packets pass between loopback and other interfaces.
	Loopback bool
	// Hairpin is set once the allocation has an instance, to which its own calls may come back.
	Hairpin bool
}

// Member is an allocation with a network of its own.
type Member struct {
	AllocID, Namespace string
	Addresses          []netip.Prefix
	// Interfaces has the interface of each address.
	Interfaces []string
	// BridgeFirst is set if its first network is the built-in bridge, and OnBridge if any is.
	BridgeFirst, OnBridge bool
	// ViaHost is set if its default route leads through the host, and Apart if it cannot reach the host at all.
	ViaHost, Apart bool
	// HostSource is the address from which the host and its bridge call it, unless other machines may appear as that too.
	HostSource netip.Addr
	Connect    Connect
}

// Layout is how the built-in bridge and the cluster network are addressed.
type Layout struct{ Subnets, Cluster []netip.Prefix }

// Balancer is safe for concurrent use.
type Balancer struct {
	kernel Kernel
	log    hclog.Logger
	// due wakes Run.
	due chan struct{}

	mu     sync.Mutex
	nodeID string
	layout Layout
	// all has the directory's services and instances. It is a copy, so that allocations can join without the mirror's lock.
	all   *directory.Directory
	host  *view
	views map[string]*view // by allocation, and the host's under ""
	// serving counts the instances of each allocation on this node.
	serving map[string]int
}

// New does not touch the host.
func New(kernel Kernel, log hclog.Logger) *Balancer {
	host := newView(Member{OnBridge: true, ViaHost: true})
	return &Balancer{
		kernel: kernel, log: log, due: make(chan struct{}, 1), all: directory.New(),
		host: host, views: map[string]*view{"": host}, serving: map[string]int{},
	}
}

// SetNode precedes the first Apply.
func (b *Balancer) SetNode(id string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.nodeID = id
}

// Apply is the mirror's consumer.
func (b *Balancer) Apply(update *directory.Update) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	before := b.all.Settings
	own := b.all.Apply(&directory.Change{
		Complete: update.Complete, Settings: update.Settings,
		Put:     directory.Entries{Services: update.Put.Services, Instances: update.Put.Instances},
		Removed: directory.Removals{Services: update.Removed.Services, Instances: update.Removed.Instances},
	})
	b.countServing(own)
	now := b.all.Settings
	if update.Complete || now.Encrypted != before.Encrypted || !slices.Equal(now.VirtualRanges, before.VirtualRanges) {
		return b.refillAll()
	}
	return b.forEachView(func(v *view) { b.follow(v, own) })
}

func (b *Balancer) countServing(update *directory.Update) {
	if update.Complete {
		clear(b.serving)
	}
	count := func(instances []*directory.Instance, step int) {
		for _, instance := range instances {
			if instance.NodeID != b.nodeID {
				continue
			}
			b.serving[instance.AllocID] += step
			if b.serving[instance.AllocID] == 0 {
				delete(b.serving, instance.AllocID)
			}
		}
	}
	count(update.Put.Instances, 1)
	count(update.Former.Instances, -1)
}

// forEachView changes each view and writes it. Only the host's error is returned, since one
// allocation's damaged namespace must not hold up the others. The firewall keeps trying.
func (b *Balancer) forEachView(change func(*view)) error {
	change(b.host)
	err := b.write(b.host)
	for allocID, v := range b.views {
		if v == b.host {
			continue
		}
		change(v)
		if !b.isDue(v) {
			continue
		}
		if err := b.write(v); err != nil {
			b.log.Warn("cannot lead an allocation to its services", "alloc_id", allocID, "error", err)
		}
	}
	return err
}

// isDue reports whether write may have something to do.
func (b *Balancer) isDue(v *view) bool {
	return len(v.touched) > 0 || v.stale || v.review || v.prepared == nil || v.prepared.Hairpin != (b.serving[v.AllocID] > 0)
}

// reviewCallers follows a change in the node's allocations.
func (b *Balancer) reviewCallers() error {
	return b.forEachView(func(v *view) { v.review = v.review || v == b.host || !v.BridgeFirst && len(v.Connect.Inbound) > 0 })
}

func (b *Balancer) refillAll() error { return b.forEachView(b.refill) }

// SetLayout follows the firewall's SetBridge.
func (b *Balancer) SetLayout(layout Layout) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if reflect.DeepEqual(b.layout, layout) {
		return nil
	}
	b.layout = layout
	b.host.Addresses = layout.Subnets
	b.host.stale = len(b.all.Settings.VirtualRanges) > 0
	return b.refillAll()
}

// Join gives an allocation whose networks are up its rules. It may be repeated when they have changed.
func (b *Balancer) Join(member Member) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	v := b.views[member.AllocID]
	if v == nil {
		v = newView(member)
		b.views[member.AllocID] = v
	}
	v.Member = member
	v.prepared, b.host.prepared = nil, nil // The bridge may be new too.
	b.refill(v)
	if err := b.write(v); err != nil {
		return err
	}
	// After a restart, the others may have chosen their targets without knowing that it is apart.
	if member.Apart && b.serving[member.AllocID] > 0 {
		return b.refillAll()
	}
	return b.reviewCallers()
}

// Leave forgets an allocation, whose namespace the firewall has let go of.
func (b *Balancer) Leave(allocID string) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	v := b.views[allocID]
	if v == nil {
		return nil
	}
	delete(b.views, allocID)
	for at := range v.pools {
		b.empty(v, at)
	}
	if err := b.kernel.Balance(allocID, firewall.Balancing{}, v.settle()); err != nil {
		return err
	}
	return b.reviewCallers()
}

// Tend restores what an allocation's rules need besides, and returns what it has yet to be told of its upstreams.
// changed is signalled when there is more of that.
func (b *Balancer) Tend(allocID string, changed chan<- struct{}) (notices []string, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	v := b.views[allocID]
	if v == nil {
		return nil, nil
	}
	notices, v.notices = v.notices, nil
	v.noticed, v.prepared = changed, nil
	return notices, b.prepare(v)
}

// write makes the kernel follow a view.
func (b *Balancer) write(v *view) error {
	v.review = false
	b.explain(v)
	rules, changes := b.rulesOf(v), v.settle()
	if len(changes) > 0 || v.stale || !reflect.DeepEqual(rules, v.rules) {
		err := b.kernel.Balance(v.AllocID, rules, changes)
		v.rules, v.stale = rules, err != nil
		if err != nil {
			return err
		}
	}
	return b.prepare(v)
}

func (b *Balancer) prepare(v *view) error {
	needs := Needs{
		Routes: v.rules.Virtual, Hairpin: b.serving[v.AllocID] > 0,
		Loopback: v.rules.Upstreams || len(v.rules.Inbound) > 0 || v.toLoopback,
	}
	if v.stale || v.prepared != nil && reflect.DeepEqual(*v.prepared, needs) {
		return nil // Opening loopback is safe only once the rules guard it.
	}
	if err := b.kernel.Prepare(v.Member, needs); err != nil {
		return err
	}
	v.prepared = &needs
	return nil
}

func (b *Balancer) rulesOf(v *view) firewall.Balancing {
	rules := firewall.Balancing{Upstreams: len(v.Connect.Upstreams) > 0, Inbound: v.Connect.Inbound}
	if !v.BridgeFirst {
		rules.Virtual = b.all.Settings.VirtualRanges
	}
	if v == b.host && len(rules.Virtual) > 0 {
		rules.Sidecars = b.sidecars()
	}
	if len(rules.Inbound) == 0 {
		return rules
	}
	if v.OnBridge {
		rules.CallerSubnets = b.layout.Subnets
		if b.all.Settings.Encrypted && len(b.layout.Cluster) > 0 {
			rules.CallerSubnets = b.layout.Cluster
		}
	}
	if !v.BridgeFirst {
		rules.Callers = b.neighbours(v)
	}
	return rules
}

// sidecars returns the addresses on the bridge of the allocations that lead callers to a server on loopback.
func (b *Balancer) sidecars() (found []netip.Addr) {
	for _, v := range b.views {
		if len(v.Connect.Inbound) == 0 {
			continue
		}
		for _, own := range v.Addresses {
			if own.Addr().Is4() && within(b.layout.Subnets, own.Addr()) {
				found = append(found, own.Addr())
			}
		}
	}
	slices.SortFunc(found, netip.Addr.Compare)
	return found
}

// neighbours returns the addresses from which the node's allocations call one whose network other machines may share.
func (b *Balancer) neighbours(v *view) []netip.Addr {
	found := map[netip.Addr]bool{}
	if v.HostSource.IsValid() {
		found[v.HostSource] = true
	}
	for _, other := range b.views {
		// The bridge's addresses are masqueraded, unless the network is one of the host's own.
		if other == b.host || other.BridgeFirst && !v.ViaHost {
			continue
		}
		for _, address := range other.Addresses {
			found[address.Addr()] = true
		}
	}
	return slices.SortedFunc(maps.Keys(found), netip.Addr.Compare)
}
