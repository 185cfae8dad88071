package firewall

import (
	"net"
	"net/netip"
	"slices"
	"sync"
	"syscall"
	"time"

	"go4.org/netipx"

	"github.com/berth-scheduler/berth/internal/base/notify"
)

// After a sweep, one that nobody waits for is put off for this many times as long as that took, but no more than maxSweepPause.
const (
	sweepPauseFactor = 100
	maxSweepPause    = time.Second
)

// staleFlows collects where tracked connections may contradict the table. Only a flow's first
// packet passes the NAT rules, so a steady sender would never reach a port's new holder.
type staleFlows struct {
	// sweeping is held while the kernel's flows are read. The changes made meanwhile share the next reading.
	sweeping sync.Mutex

	mu    sync.Mutex
	ports []hostPort
	// outbound is set if flows may have left without NAT.
	outbound bool
	// restUntil ends the pause after a sweep.
	restUntil time.Time
}

// cooling reports whether there are flows to forget that must wait for the pause to end.
func (s *staleFlows) cooling() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return (len(s.ports) > 0 || s.outbound) && time.Now().Before(s.restUntil)
}

func (s *staleFlows) rest(took time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.restUntil = time.Now().Add(min(sweepPauseFactor*took, maxSweepPause))
}

func (s *staleFlows) notePorts(ports []hostPort) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ports = append(s.ports, ports...)
}

func (s *staleFlows) noteOutbound() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.outbound = true
}

func (s *staleFlows) take() (ports []hostPort, outbound bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	ports = s.ports
	outbound = s.outbound
	s.ports, s.outbound = nil, false
	return ports, outbound
}

// flow is a tracked connection.
type flow struct {
	protocol uint8
	// from and to are as the caller sent them, seenFrom and target as they are after NAT.
	from, to, seenFrom, target netip.AddrPort
	// open is set for a TCP connection whose handshake was answered.
	open bool
}

// forgetFlowsSoon is forgetFlows for Run. A sweep costs the same for one port as for many, so a burst of starts shares few.
func (f *Firewall) forgetFlowsSoon() {
	if f.flows.cooling() {
		notify.Send(f.due)
		return
	}
	f.forgetFlows()
}

// forgetFlows returns once the flows that were noted before the call are gone.
func (f *Firewall) forgetFlows() {
	f.flows.sweeping.Lock()
	defer f.flows.sweeping.Unlock()
	ports, outbound := f.flows.take()
	if len(ports) == 0 && !outbound {
		return
	}
	defer func(began time.Time) { f.flows.rest(time.Since(began)) }(time.Now())
	sweep := flowSweep{Firewall: f, ports: map[hostPort]bool{}, outbound: outbound}
	swept := map[family]bool{ipv4: outbound, ipv6: outbound}
	for _, port := range ports {
		sweep.ports[port] = true
		swept[familyOf(port.address.Addr())] = true
	}
	for _, v := range families {
		if !swept[v] {
			continue
		}
		if err := deleteFlows(v, sweep.isStale); err != nil {
			f.log.Warn("cannot forget the flows to ports whose mapping changed; UDP senders go unheard until they pause",
				"error", err)
		}
	}
}

type flowSweep struct {
	*Firewall
	ports    map[hostPort]bool
	outbound bool
	// local is read when first needed.
	local []netip.Addr
}

func (s *flowSweep) isStale(c flow) bool {
	exact := hostPort{c.protocol, c.to}
	anywhere := hostPort{c.protocol, netip.AddrPortFrom(familyOf(c.to.Addr()).unspecified(), c.to.Port())}
	if s.ports[exact] || s.ports[anywhere] && s.isLocal(c.to.Addr()) {
		wanted := s.target(exact, anywhere)
		if c.target == c.to {
			return wanted != "" && !c.open // A connection to a program on the host runs to its end.
		}
		return wanted != targetBytes(c.target)
	}
	return s.outbound && c.protocol == syscall.IPPROTO_UDP && c.seenFrom == c.from && c.target == c.to &&
		s.masquerades(c.from.Addr()) && !s.isLocal(c.to.Addr())
}

func (s *flowSweep) isLocal(address netip.Addr) bool {
	if s.local == nil {
		s.local = hostAddresses()
	}
	return address.IsLoopback() || slices.Contains(s.local, address)
}

// hostAddresses is empty, but not nil, if they cannot be read.
func hostAddresses() []netip.Addr {
	addresses := []netip.Addr{}
	all, _ := net.InterfaceAddrs()
	for _, one := range all {
		if subnet, ok := one.(*net.IPNet); ok {
			own, _ := netipx.FromStdIP(subnet.IP)
			addresses = append(addresses, own)
		}
	}
	return addresses
}

// target returns the value of the first of the ports that is mapped.
func (f *Firewall) target(ports ...hostPort) string {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, port := range ports {
		if e := f.elements.at(port.slot()); e.value != "" {
			return e.value
		}
	}
	return ""
}

// masquerades reports whether what an address sends to the outside gets NAT.
func (f *Firewall) masquerades(source netip.Addr) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.elements.at(slot{masqueradedSet, familyOf(source), bytesOf(source)}) != (element{}) {
		return true
	}
	return f.shape.bridged && slices.ContainsFunc(f.shape.bridge.Subnets, func(p netip.Prefix) bool { return p.Contains(source) })
}
