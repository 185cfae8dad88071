package firewall

import (
	"encoding/binary"
	"net/netip"
	"slices"
)

// The table has each of these sets once for each family.
const (
	// portsMap leads from a host address, a protocol and a port to an allocation's address and port.
	portsMap = "ports"
	// anyPortsMap does so for the ports that are mapped on every address.
	anyPortsMap = "ports_any"
	// peersSet holds the other nodes' own addresses.
	peersSet = "peers"

	// The rest hold addresses on networks other than the bridge: all of them, those with
	// Masquerade, those with Proxied, and each that has ports paired with itself.
	allocationsSet = "allocations"
	masqueradedSet = "masqueraded"
	proxiedSet     = "proxied"
	hairpinSet     = "hairpin"
)

// family is an IP version.
type family uint8

const noFamily, ipv4, ipv6 family = 0, 4, 6

var families = []family{ipv4, ipv6}

func familyOf(address netip.Addr) family {
	if address.Is4() {
		return ipv4
	}
	return ipv6
}

func (v family) filter(prefixes []netip.Prefix) []netip.Prefix {
	return slices.DeleteFunc(slices.Clone(prefixes), func(p netip.Prefix) bool { return familyOf(p.Addr()) != v })
}

func (v family) unspecified() netip.Addr {
	if v == ipv4 {
		return netip.IPv4Unspecified()
	}
	return netip.IPv6Unspecified()
}

// size is that of an address, in bytes.
func (v family) size() int { return v.unspecified().BitLen() / 8 }

// slot is a key of a set, in the kernel's encoding. In a set of ranges, the last key follows the first.
type slot struct {
	set    string
	family family
	key    string
}

type element struct {
	slot
	value, comment string
}

func bytesOf(address netip.Addr) string { return string(address.AsSlice()) }

// portBytes pads a port, as every part of a concatenation is, to four bytes.
func portBytes(port uint16) string { return string([]byte{byte(port >> 8), byte(port), 0, 0}) }

// hostPort is where a mapping listens.
type hostPort struct {
	protocol uint8
	address  netip.AddrPort
}

func (p hostPort) slot() slot {
	address := p.address.Addr()
	service := string([]byte{p.protocol, 0, 0, 0}) + portBytes(p.address.Port())
	if address.IsUnspecified() {
		return slot{anyPortsMap, familyOf(address), service}
	}
	return slot{portsMap, familyOf(address), bytesOf(address) + service}
}

// portsOf returns where the mappings among some elements listen.
func portsOf(elements []element) (ports []hostPort) {
	const serviceSize = 8
	for _, e := range elements {
		if e.set != portsMap && e.set != anyPortsMap || len(e.key) < serviceSize {
			continue
		}
		key := []byte(e.key)
		service := key[len(key)-serviceSize:]
		address, ok := netip.AddrFromSlice(key[:len(key)-serviceSize])
		if !ok {
			address = e.family.unspecified()
		}
		ports = append(ports, hostPort{service[0], netip.AddrPortFrom(address, binary.BigEndian.Uint16(service[4:]))})
	}
	return ports
}

func targetBytes(target netip.AddrPort) string {
	return bytesOf(target.Addr()) + portBytes(target.Port())
}

func (e Endpoint) elements(allocID string) (all []element) {
	address := e.Address.Addr()
	for _, port := range e.Ports {
		target := targetBytes(netip.AddrPortFrom(address, port.To))
		all = append(all, element{hostPort{port.Protocol, port.Host}.slot(), target, allocID})
	}
	if e.OnBridge {
		return all
	}
	add := func(set, key string) {
		all = append(all, element{slot: slot{set, familyOf(address), key}, comment: allocID})
	}
	add(allocationsSet, bytesOf(address))
	if e.Masquerade {
		add(masqueradedSet, bytesOf(address))
	}
	if e.Proxied {
		add(proxiedSet, bytesOf(address))
	}
	if len(e.Ports) > 0 {
		add(hairpinSet, bytesOf(address)+bytesOf(address))
	}
	return all
}

func peerElements(addresses []netip.Addr) (all []element) {
	for _, address := range addresses {
		all = append(all, element{slot: slot{peersSet, familyOf(address), bytesOf(address)}})
	}
	return all
}

// elements is what the sets should hold, and how that differs from the last write.
type elements struct {
	byOwner map[owner][]element
	// holders has all who want a slot. The first has it.
	holders map[slot][]holder
	// before has what the changed slots held at the last write, which is the zero value if nothing.
	before map[slot]element
}

// owner keeps some elements. Without a feature, it is a network of an allocation.
type owner struct {
	feature string
	Owner
}

type holder struct {
	owner owner
	element
}

func newElements() elements {
	return elements{byOwner: map[owner][]element{}, holders: map[slot][]holder{}, before: map[slot]element{}}
}

// at returns the zero value for an empty slot.
func (s *elements) at(where slot) element {
	if holders := s.holders[where]; len(holders) > 0 {
		return holders[0].element
	}
	return element{}
}

func (s *elements) touch(where slot) {
	if _, touched := s.before[where]; !touched {
		s.before[where] = s.at(where)
	}
}

// replace keeps the owner's rank in the slots that it already holds.
func (s *elements) replace(who owner, wanted []element) {
	if len(wanted)+len(s.byOwner[who]) == 0 {
		return
	}
	owned := func(h holder) bool { return h.owner == who }
	kept := map[slot]bool{}
	for _, e := range wanted {
		kept[e.slot] = true
		s.touch(e.slot)
		if i := slices.IndexFunc(s.holders[e.slot], owned); i >= 0 {
			s.holders[e.slot][i].element = e
		} else {
			s.holders[e.slot] = append(s.holders[e.slot], holder{who, e})
		}
	}
	for _, e := range s.byOwner[who] {
		if kept[e.slot] {
			continue
		}
		s.touch(e.slot)
		s.holders[e.slot] = slices.DeleteFunc(s.holders[e.slot], owned)
		if len(s.holders[e.slot]) == 0 {
			delete(s.holders, e.slot)
		}
	}
	s.byOwner[who] = wanted
	if len(wanted) == 0 {
		delete(s.byOwner, who)
	}
}

func (s *elements) pending() bool {
	removed, added := s.changes()
	return len(removed)+len(added) > 0
}

// changes returns what must go, and then come, since the last settle.
func (s *elements) changes() (removed, added []element) {
	for where, before := range s.before {
		now := s.at(where)
		if now == before {
			continue
		}
		if before != (element{}) {
			removed = append(removed, before)
		}
		if now != (element{}) {
			added = append(added, now)
		}
	}
	return removed, added
}

func (s *elements) settle() { s.before = map[slot]element{} }

func (s *elements) all() []element {
	all := make([]element, 0, len(s.holders))
	for _, holders := range s.holders {
		all = append(all, holders[0].element)
	}
	return all
}

func (s *elements) has(e element) bool { return e == s.at(e.slot) }
