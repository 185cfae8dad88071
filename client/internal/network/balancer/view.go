package balancer

import (
	"net/netip"
	"time"

	"github.com/berth-scheduler/berth/client/internal/network/firewall"
	"github.com/berth-scheduler/berth/internal/base/notify"
	"github.com/berth-scheduler/berth/internal/resource/directory"
)

// maxWeight is that of an SRV record.
const maxWeight = 1<<16 - 1

// view is the services as the callers behind one table reach them: one allocation, or the host with its bridge.
type view struct {
	Member
	// pools has the fronts that have an instance, healthy or not.
	pools map[netip.AddrPort]*pool
	// touched has the fronts that may have changed since the last write.
	touched map[netip.AddrPort]bool
	// rules are those of the last write. stale is set if they must be written again.
	rules firewall.Balancing
	stale bool
	// review is set if the rules may have to change.
	review bool
	// prepared is nil if the needs must be looked at again.
	prepared *Needs
	// toLoopback is set once a target has been on the host's loopback.
	toLoopback bool

	// leaving says until when the flows to former targets stay, and sweepAt when flows are next to be looked at.
	leaving map[route]time.Time
	sweepAt time.Time

	// obstacles has what the allocation was last told of each upstream, and notices what it has yet to be told.
	obstacles map[netip.AddrPort]string
	notices   []string
	noticed   chan<- struct{}
}

// route leads from a front to a target.
type route struct{ front, target netip.AddrPort }

func newView(member Member) *view {
	return &view{
		Member: member, pools: map[netip.AddrPort]*pool{}, touched: map[netip.AddrPort]bool{},
		leaving: map[route]time.Time{}, obstacles: map[netip.AddrPort]string{},
	}
}

// virtualFronts returns none for an allocation that the host's table serves. service may be nil.
func (b *Balancer) virtualFronts(v *view, service *directory.Service) (fronts []front) {
	if service == nil || v.BridgeFirst {
		return nil
	}
	for _, address := range service.Virtual {
		if within(b.all.Settings.VirtualRanges, address) {
			fronts = append(fronts, front{at: netip.AddrPortFrom(address, 0)})
		}
	}
	return fronts
}

func (v *view) upstreamFronts(upstream *Upstream) []front {
	if !upstream.Bind.Addr().IsUnspecified() {
		return []front{{upstream.Bind, upstream}}
	}
	// A call to 0.0.0.0 goes to 127.0.0.1.
	fronts := []front{{netip.AddrPortFrom(localhost, upstream.Bind.Port()), upstream}}
	for _, own := range v.Addresses {
		if own.Addr().Is4() {
			fronts = append(fronts, front{netip.AddrPortFrom(own.Addr(), upstream.Bind.Port()), upstream})
		}
	}
	return fronts
}

func (b *Balancer) frontsOf(v *view, key directory.ServiceKey) []front {
	fronts := b.virtualFronts(v, b.all.Services[key])
	for i, upstream := range v.Connect.Upstreams {
		if upstream.Service == key {
			fronts = append(fronts, v.upstreamFronts(&v.Connect.Upstreams[i])...)
		}
	}
	return fronts
}

// follow brings a view up to date with a change, at a cost that follows the change.
func (b *Balancer) follow(v *view, update *directory.Update) {
	if v.BridgeFirst && len(v.Connect.Upstreams) == 0 {
		return
	}
	for _, service := range update.Former.Services {
		for _, f := range b.virtualFronts(v, service) {
			b.empty(v, f.at)
		}
	}
	for _, service := range update.Put.Services {
		for _, f := range b.virtualFronts(v, service) {
			b.fill(v, f, service.Key())
		}
	}
	for _, key := range update.Removed.Instances {
		for _, f := range b.frontsOf(v, key.Service) {
			b.set(v, f.at, key.ID, share{})
		}
	}
	for _, instance := range update.Put.Instances {
		for _, f := range b.frontsOf(v, instance.Key().Service) {
			b.put(v, f, instance)
		}
	}
}

// refill brings a view up to date with the whole directory. What has not changed keeps its slots.
func (b *Balancer) refill(v *view) {
	v.review = true
	kept := map[netip.AddrPort]bool{}
	fill := func(fronts []front, key directory.ServiceKey) {
		for _, f := range fronts {
			b.fill(v, f, key)
			kept[f.at] = true
		}
	}
	if !v.BridgeFirst {
		for key, service := range b.all.Services {
			fill(b.virtualFronts(v, service), key)
		}
	}
	for i, upstream := range v.Connect.Upstreams {
		fill(v.upstreamFronts(&v.Connect.Upstreams[i]), upstream.Service)
	}
	for at := range v.pools {
		if !kept[at] {
			b.empty(v, at)
		}
	}
	if len(kept) > 0 && !v.BridgeFirst {
		b.sweepBy(v, time.Now()) // Instances may have gone while no agent ran.
	}
}

func (b *Balancer) fill(v *view, f front, key directory.ServiceKey) {
	instances := b.all.Instances[key]
	for _, instance := range instances {
		b.put(v, f, instance)
	}
	b.retain(v, f.at, instances)
}

func (b *Balancer) empty(v *view, at netip.AddrPort) { b.retain(v, at, nil) }

// retain removes all of a front's instances but some.
func (b *Balancer) retain(v *view, at netip.AddrPort, kept map[string]*directory.Instance) {
	if v.pools[at] == nil {
		return
	}
	for id := range v.pools[at].instances {
		if kept[id] == nil {
			b.set(v, at, id, share{})
		}
	}
}

func (b *Balancer) put(v *view, f front, instance *directory.Instance) {
	wanted := share{target: b.target(v, f, instance), delay: instance.ShutdownDelay}
	if instance.Healthy() {
		wanted.weight = min(max(instance.Weight, 1), maxWeight)
	}
	v.toLoopback = v.toLoopback || v == b.host && wanted.target.Addr().IsLoopback()
	b.set(v, f.at, instance.ID, wanted)
}

func (b *Balancer) set(v *view, at netip.AddrPort, id string, wanted share) {
	if v.pools[at] == nil {
		v.pools[at] = newPool()
	}
	v.touched[at] = true
	if former := v.pools[at].set(id, wanted); former != nil && at.Port() == 0 {
		until := time.Now().Add(former.delay)
		v.leaving[route{at, former.target}] = until
		b.sweepBy(v, until)
	}
}

// settle returns the changes since its last call.
func (v *view) settle() (changes []firewall.Slots) {
	if len(v.touched) == 0 {
		return nil
	}
	for at := range v.touched {
		if slots := v.pools[at].settle(at); len(slots.Changed) > 0 {
			changes = append(changes, slots)
		}
		if len(v.pools[at].instances) == 0 {
			delete(v.pools, at)
		}
	}
	v.touched = map[netip.AddrPort]bool{}
	return changes
}

// explain tells an allocation of each upstream that has just been left without instances by the cluster's settings.
func (b *Balancer) explain(v *view) {
	if len(v.touched) == 0 {
		return
	}
	for i := range v.Connect.Upstreams {
		f := v.upstreamFronts(&v.Connect.Upstreams[i])[0]
		if !v.touched[f.at] {
			continue
		}
		obstacle := ""
		if len(v.pools[f.at].weights) == 0 {
			obstacle = b.obstacle(f)
			if obstacle == "" {
				continue // An instance that fails and recovers is no reason to say it again.
			}
		}
		if obstacle != "" && obstacle != v.obstacles[f.at] {
			v.notices = append(v.notices, obstacle)
			notify.Send(v.noticed)
		}
		v.obstacles[f.at] = obstacle
	}
}
