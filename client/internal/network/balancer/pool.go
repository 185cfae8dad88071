package balancer

import (
	"net/netip"
	"time"

	"github.com/berth-scheduler/berth/client/internal/network/firewall"
)

// roomySlots is how many slots any front may have, so that a few instances can have very different weights.
const roomySlots = 1024

// pool deals out the slots of one front by weight. It keeps them numbered from 0 without gaps, and a change
// of one instance moves no more slots than that instance gains or loses, unless the weight of a slot changes.
type pool struct {
	instances map[string]*share // by ID
	slots     []place
	// weights counts the instances of each weight above 0, and unit is the weight of one slot.
	weights map[int]int
	unit    int
	// changed has the instances whose slots are not up to date.
	changed map[*share]bool
}

// share is an instance's part of a pool. Its weight is 0 while it is to get no new connections.
type share struct {
	target netip.AddrPort
	weight int
	// delay is how long the instance runs on once it has left.
	delay time.Duration
	slots []int
}

// place says whose a slot is, and where it stands among the owner's.
type place struct {
	owner *share
	index int
}

func newPool() *pool { return &pool{instances: map[string]*share{}, weights: map[int]int{}} }

// set adds or changes an instance, or removes it if it has no target. It returns the share whose target this gave up, if any.
func (p *pool) set(id string, wanted share) (former *share) {
	s := p.instances[id]
	if s != nil && s.target != wanted.target {
		p.weigh(s, 0)
		delete(p.instances, id)
		former = s
		s = nil
	}
	if !wanted.target.IsValid() {
		return former
	}
	if s == nil {
		s = &share{target: wanted.target}
		p.instances[id] = s
	}
	s.delay = wanted.delay
	p.weigh(s, wanted.weight)
	return former
}

func (p *pool) weigh(s *share, weight int) {
	if s.weight == weight {
		return
	}
	if s.weight > 0 {
		p.weights[s.weight]--
		if p.weights[s.weight] == 0 {
			delete(p.weights, s.weight)
		}
	}
	if weight > 0 {
		p.weights[weight]++
	}
	s.weight = weight
	if p.changed == nil {
		p.changed = map[*share]bool{}
	}
	p.changed[s] = true
}

// slotsFor rounds, but leaves no healthy instance without a slot.
func slotsFor(weight, unit int) int {
	if weight == 0 {
		return 0
	}
	return max(1, (weight+unit/2)/unit)
}

// bestUnit gives exact shares, unless that takes too many slots.
func (p *pool) bestUnit() int {
	unit, instances := 0, 0
	for weight, count := range p.weights {
		instances += count
		for weight > 0 {
			unit, weight = weight, unit%weight
		}
	}
	limit := max(instances, min(max(roomySlots, 16*instances), firewall.MaxSlots))
	for unit = max(unit, 1); ; unit *= 2 {
		total := 0
		for weight, count := range p.weights {
			total += count * slotsFor(weight, unit)
		}
		if total <= limit {
			return unit
		}
	}
}

// settle brings the slots up to date, and returns what that changed.
func (p *pool) settle(front netip.AddrPort) firewall.Slots {
	if unit := p.bestUnit(); unit != p.unit && p.changed != nil {
		p.unit = unit
		for _, s := range p.instances {
			p.changed[s] = true
		}
	}
	changed := map[int]netip.AddrPort{}
	for s := range p.changed {
		for len(s.slots) > slotsFor(s.weight, p.unit) {
			p.takeSlot(s, changed)
		}
	}
	for s := range p.changed {
		for len(s.slots) < slotsFor(s.weight, p.unit) {
			changed[len(p.slots)] = s.target
			s.slots = append(s.slots, len(p.slots))
			p.slots = append(p.slots, place{s, len(s.slots) - 1})
		}
	}
	p.changed = nil
	return firewall.Slots{Front: front, Count: min(len(p.slots), firewall.MaxSlots), Changed: changed}
}

// takeSlot takes one from an instance, and fills the gap with the pool's last.
func (p *pool) takeSlot(s *share, changed map[int]netip.AddrPort) {
	gap, end := s.slots[len(s.slots)-1], len(p.slots)-1
	last := p.slots[end]
	last.owner.slots[last.index] = gap
	p.slots[gap] = last
	changed[gap] = last.owner.target

	s.slots = s.slots[:len(s.slots)-1]
	p.slots = p.slots[:end]
	changed[end] = netip.AddrPort{}
}
