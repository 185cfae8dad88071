package dns

import (
	"iter"
	"math/rand/v2"
	"net/netip"
	"sync"

	"github.com/miekg/dns"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// maxSelected bounds the registrations that all kept selections refer to.
const maxSelected = 1 << 18

// selection is the instances that a name stands for, in the forms that answers draw on.
type selection struct {
	source []*structs.ServiceRegistration
	count  int

	targets []target
	// addresses has each once, although the instances on a node share one. The first ipv4 are IPv4's.
	addresses []netip.Addr
	ipv4      int
	hostNames []string
	// reached4 and reached6 are set if there is a way of that family to any of them.
	reached4, reached6 bool
}

// target is an instance that an SRV record can name.
type target struct {
	name         string
	address      netip.Addr // unless it has a host name
	port, weight uint16
}

func newSelection(source []*structs.ServiceRegistration, zone string, selects func(*structs.ServiceRegistration) bool) *selection {
	s := &selection{source: source}
	var ipv6 []netip.Addr
	seen := map[netip.Addr]bool{}
	for _, instance := range source {
		if !selects(instance) {
			continue
		}
		s.count++
		address, name := locate(instance, zone)
		switch route := instance.Route; {
		case route == nil:
			s.noteWays(address)
		case route.Connect: // Nodes lead only IPv4 to it, whatever addresses it has.
			s.reached4 = true
		default:
			s.noteWays(address)
			s.noteWays(route.Own...)
			s.noteWays(route.Host...)
		}
		if name == "" {
			continue
		}
		s.targets = append(s.targets, target{name, address, uint16(instance.Port), uint16(instance.Weight)})
		switch {
		case !address.IsValid():
			s.hostNames = append(s.hostNames, name)
		case seen[address]:
		case address.Is4():
			s.addresses = append(s.addresses, address)
		default:
			ipv6 = append(ipv6, address)
		}
		seen[address] = true
	}
	s.ipv4 = len(s.addresses)
	s.addresses = append(s.addresses, ipv6...)
	return s
}

func (s *selection) noteWays(addresses ...netip.Addr) {
	for _, address := range addresses {
		s.reached4 = s.reached4 || address.Is4()
		s.reached6 = s.reached6 || address.Is6()
	}
}

// mayServe is false for a virtual address of a family that the instances lack. Many programs try only one address.
func (s *selection) mayServe(virtual netip.Addr) bool {
	if virtual.Is4() {
		return s.reached4 || !s.reached6
	}
	return s.reached6 || !s.reached4
}

// locate returns an instance's IP address, unless it has a host name instead, and
// its name in an SRV record. That is empty if the job gave an address that is neither.
func locate(instance *structs.ServiceRegistration, zone string) (address netip.Addr, name string) {
	if address, err := netip.ParseAddr(instance.Address); err == nil {
		address = address.Unmap().WithZone("")
		return address, addressName(address, zone)
	}
	if _, ok := dns.IsDomainName(instance.Address); ok {
		name = dns.Fqdn(instance.Address)
	}
	return address, name
}

// addressesFor returns the addresses that a type of question asks for.
func (s *selection) addressesFor(kind uint16) []netip.Addr {
	switch kind {
	case dns.TypeA:
		return s.addresses[:s.ipv4]
	case dns.TypeAAAA:
		return s.addresses[s.ipv4:]
	case dns.TypeANY:
		return s.addresses
	}
	return nil
}

// selections keeps each name's selection for as long as the Lookup returns the slice that it was made from.
type selections struct {
	mu     sync.Mutex
	byName map[name]*selection
	size   int
}

// of needs a source that is not empty.
func (c *selections) of(n name, source []*structs.ServiceRegistration, selects func(*structs.ServiceRegistration) bool) *selection {
	c.mu.Lock()
	kept := c.byName[n]
	c.mu.Unlock()
	if kept != nil && len(kept.source) == len(source) && &kept.source[0] == &source[0] {
		return kept
	}
	made := newSelection(source, n.zone, selects)

	c.mu.Lock()
	defer c.mu.Unlock()
	if old := c.byName[n]; old != nil {
		c.size -= len(old.source)
	}
	if c.byName == nil || len(c.byName) >= maxCached || c.size >= maxSelected {
		c.byName = map[name]*selection{}
		c.size = 0
	}
	c.byName[n] = made
	c.size += len(source)
	return made
}

// shuffled yields items in a random order. It leaves them as they are, and costs only what is taken.
func shuffled[T any](items []T) iter.Seq[T] {
	return func(yield func(T) bool) {
		swapped := map[int]int{}
		at := func(i int) int {
			if other, ok := swapped[i]; ok {
				return other
			}
			return i
		}
		for last := len(items) - 1; last >= 0; last-- {
			i := rand.IntN(last + 1)
			if !yield(items[at(i)]) {
				return
			}
			swapped[i] = at(last)
		}
	}
}
