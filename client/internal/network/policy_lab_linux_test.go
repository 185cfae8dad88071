package network

import (
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/shoenig/test/must"
	"github.com/shoenig/test/wait"
	"golang.org/x/sys/unix"

	"github.com/berth-scheduler/berth/client/internal/network/reach"
	"github.com/berth-scheduler/berth/fingerprint"
	"github.com/berth-scheduler/berth/internal/resource/directory"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const thisNode, otherNode = "this", "other"

const labPatience = 20 * time.Second

var labPorts = []uint16{80, 81, 82}

// lab is one node that enforces policy, beside a machine that enforces nothing. That one plays the other nodes'
// allocations and the outsiders, so whatever is dropped is dropped here, as it must be if the other end is stale.
type lab struct {
	*host
	all *directory.Directory
	// dns is what further allocations ask for.
	dns *structs.DNSConfig

	mu sync.Mutex
	// heard has the numbers of the datagrams that have reached a server.
	heard      map[uint64]bool
	lastNumber uint64
}

// party is an allocation or an outsider.
type party struct {
	name      string
	namespace string
	// addresses has one of each family.
	addresses []netip.Addr
	// attachment is set on this node, and workload for an allocation.
	attachment *Attachment
	workload   *directory.Workload
	// mapped leads to its ports from a node's.
	mapped []directory.Mapping
}

func parseAddrs(texts ...string) (addresses []netip.Addr) {
	for _, text := range texts {
		addresses = append(addresses, netip.MustParseAddr(text))
	}
	return addresses
}

func parsePrefixes(texts ...string) (prefixes []netip.Prefix) {
	for _, text := range texts {
		prefixes = append(prefixes, netip.MustParsePrefix(text))
	}
	return prefixes
}

var hostAddresses = parseAddrs("192.0.2.1", "2001:db8::1")

func newLab(t *testing.T) *lab {
	l := &lab{host: newHost(t, fingerprint.Config{}), all: directory.New(), heard: map[uint64]bool{}}
	l.sh("sysctl -qw net.ipv6.conf.default.accept_dad=0 net.ipv4.ping_group_range='0 0'")
	l.addOutside()
	l.sh(`iptables -P FORWARD ACCEPT; ip6tables -P FORWARD ACCEPT
		ip route add default via 192.0.2.2; ip route add default via 2001:db8::2
		ip link add lan up type veth peer lan netns outside
		ip netns exec outside sh -ec '
			sysctl -qw net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1 net.ipv4.ping_group_range="0 0" net.ipv6.conf.lan.accept_dad=0
			ip addr add 198.51.100.1/24 dev lan; ip addr add 2001:db8:1::1/64 dev lan; ip link set lan up; ip link set lo up
			ip route add default via 192.0.2.1; ip route add default via 2001:db8::1'`)
	l.RestoreLayout(Layout{Subnets: parsePrefixes("10.96.1.0/24", "fd00:96:0:1::/64"), Cluster: parsePrefixes("10.96.0.0/16", "fd00:96::/56")})
	// The plugins would wait for seconds while the kernel looks for duplicates of their addresses.
	l.install("nodad", `[ $CNI_COMMAND != ADD ] || nsenter --net=$CNI_NETNS sysctl -qw net.ipv6.conf.default.accept_dad=0
		echo '{"cniVersion": "1.0.0", "supportedVersions": ["1.0.0"]}'`)
	for name, plugin := range map[string][3]string{
		"ptp":  {`"type": "ptp"`, "10.60.0.0/24", "fd00:60::/64"},
		"link": {`"type": "bridge", "bridge": "link0", "isGateway": true, "ipMasq": true`, "10.61.0.0/24", "fd00:61::/64"},
		"lan":  {`"type": "macvlan", "master": "lan"`, "198.51.100.0/24", "2001:db8:1::/64"},
	} {
		l.write(name, fmt.Sprintf(`{"cniVersion": "1.0.0", "name": %q, "plugins": [{"type": "nodad"}, {%s, "ipam": {"type": "host-local",
			"ranges": [[{"subnet": %q}], [{"subnet": %q}]], "routes": [{"dst": "0.0.0.0/0"}, {"dst": "::/0"}]}}]}`,
			name, plugin[0], plugin[1], plugin[2]))
	}
	return l
}

// allocate starts an allocation on this node. A host port other than 0 leads to its port 80.
func (l *lab) allocate(name, mode string, hostPort int) *party {
	alloc := allocation(mode)
	alloc.Group().Networks[0].DNS = l.dns
	p := &party{name: name}
	if hostPort != 0 {
		alloc.Ports = []structs.AllocatedPort{{Label: "http", Value: hostPort, To: 80, HostIPs: hostAddresses}}
		for _, address := range hostAddresses {
			p.mapped = append(p.mapped, directory.Mapping{Host: netip.AddrPortFrom(address, uint16(hostPort)), To: 80})
		}
	}
	p.attachment = l.plan(alloc)
	p.namespace = p.attachment.NamespacePath
	p.workload = &directory.Workload{AllocID: alloc.ID, NodeID: thisNode, NodeAddresses: hostAddresses, Mapped: p.mapped}
	for _, prefix := range l.up(p.attachment)[0].Addresses {
		p.addresses = append(p.addresses, prefix.Addr())
		p.workload.Addresses = append(p.workload.Addresses, directory.Address{Addr: prefix.Addr(), Mode: mode})
	}
	l.listen(p, labPorts...)
	return p
}

// outsider gives the other machine two more addresses.
func (l *lab) outsider(name string, addresses ...string) *party {
	p := &party{name: name, namespace: outside, addresses: parseAddrs(addresses...)}
	l.sh(fmt.Sprintf("ip -n outside addr add %s dev lo; ip -n outside addr add %s dev lo nodad", addresses[0], addresses[1]))
	l.listen(p, labPorts...)
	return p
}

// remote is an allocation of another node.
func (l *lab) remote(name string, addresses ...string) *party {
	p := l.outsider(name, addresses...)
	p.workload = &directory.Workload{AllocID: name, NodeID: otherNode}
	for _, address := range p.addresses {
		p.workload.Addresses = append(p.workload.Addresses, directory.Address{Addr: address, Mode: "bridge"})
	}
	return p
}

// listen accepts TCP and echoes UDP.
func (l *lab) listen(p *party, ports ...uint16) {
	must.NoError(l.t, inside(p.namespace, func() error {
		for _, address := range p.addresses {
			for _, port := range ports {
				if err := l.listenAt(netip.AddrPortFrom(address, port)); err != nil {
					return err
				}
			}
		}
		return nil
	}))
}

func (l *lab) listenAt(at netip.AddrPort) error {
	streams, err := net.Listen("tcp", at.String())
	if err != nil {
		return err
	}
	packets, err := net.ListenPacket("udp", at.String())
	if err != nil {
		return err
	}
	l.t.Cleanup(func() { streams.Close(); packets.Close() })
	go func() {
		for conn, err := streams.Accept(); err == nil; conn, err = streams.Accept() {
			conn.Close()
		}
	}()
	go l.echo(packets)
	return nil
}

func (l *lab) echo(packets net.PacketConn) {
	number := make([]byte, 8)
	for _, from, err := packets.ReadFrom(number); err == nil; _, from, err = packets.ReadFrom(number) {
		l.mu.Lock()
		l.heard[binary.BigEndian.Uint64(number)] = true
		l.mu.Unlock()
		_, _ = packets.WriteTo(number, from) // Policy may drop it.
	}
}

func (l *lab) apply(change directory.Change) {
	l.t.Helper()
	must.NoError(l.t, l.Enforce(thisNode, l.all.Apply(&change)))
}

// segment puts the parties in the directory, each in a job of its own name.
func (l *lab) segment(namespace string, parties ...*party) {
	l.t.Helper()
	change := directory.Change{Settings: &directory.Settings{Segmented: true}}
	for _, p := range parties {
		p.workload = new(*p.workload)
		p.workload.Identity = directory.Identity{Namespace: namespace, Job: p.name, Group: "g"}
		change.Put.Workloads = append(change.Put.Workloads, p.workload)
	}
	l.apply(change)
}

func (l *lab) setPolicy(policy *structs.NetworkPolicy) {
	l.t.Helper()
	l.apply(directory.Change{Put: directory.Entries{Policies: []*structs.NetworkPolicy{policy}}})
}

// repair runs the firewall's loop until the test ends.
func (l *lab) repair() {
	var running sync.WaitGroup
	running.Go(func() { l.RunFirewall(l.t.Context()) })
	l.t.Cleanup(running.Wait)
}

// attempt is one call. Its protocol is TCP, UDP, or ICMP of either family.
type attempt struct {
	from     *party
	source   netip.Addr
	to       netip.AddrPort
	protocol int
	allowed  bool
	// isCheck has it made as the node's own checks are.
	isCheck bool
	// hops is its hop limit, by which a node tells whose call it is, or 0 for the usual one.
	hops int

	socket int
	number uint64
	passed bool
}

func (a *attempt) String() string {
	return fmt.Sprintf("%s (%s) to %s by protocol %d", a.from.name, a.source, a.to, a.protocol)
}

func (p *party) calls(to netip.AddrPort, protocol int, allowed bool) *attempt {
	source := p.addresses[slices.IndexFunc(p.addresses, func(a netip.Addr) bool { return a.Is4() == to.Addr().Is4() })]
	return &attempt{from: p, source: source, to: to, protocol: protocol, allowed: allowed}
}

// callsAll returns calls to one port of each address, by TCP and UDP.
func (p *party) callsAll(callee *party, port uint16, allowed bool) (all []*attempt) {
	for _, address := range callee.addresses {
		to := netip.AddrPortFrom(address, port)
		all = append(all, p.calls(to, unix.IPPROTO_TCP, allowed), p.calls(to, unix.IPPROTO_UDP, allowed))
	}
	return all
}

// socketAddress puts a link-local address on the allocation's only link.
func socketAddress(at netip.AddrPort) unix.Sockaddr {
	if at.Addr().Is4() {
		return &unix.SockaddrInet4{Addr: at.Addr().As4(), Port: int(at.Port())}
	}
	address := &unix.SockaddrInet6{Addr: at.Addr().As16(), Port: int(at.Port())}
	if at.Addr().IsLinkLocalUnicast() {
		link, _ := net.InterfaceByName("eth0")
		address.ZoneId = uint32(link.Index)
	}
	return address
}

// open runs in the caller's namespace.
func (a *attempt) open() (err error) {
	domain, kind, protocol := unix.AF_INET, unix.SOCK_DGRAM, a.protocol
	if a.source.Is6() {
		domain = unix.AF_INET6
	}
	if protocol == unix.IPPROTO_TCP {
		kind = unix.SOCK_STREAM
	} else if protocol == unix.IPPROTO_ICMP && a.source.Is6() {
		protocol = unix.IPPROTO_ICMPV6
	}
	a.socket, err = unix.Socket(domain, kind|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, protocol)
	if err == nil && a.isCheck {
		err = unix.SetsockoptInt(a.socket, unix.SOL_SOCKET, unix.SO_MARK, reach.CheckMark)
	}
	if err == nil && a.hops != 0 && a.source.Is4() {
		err = unix.SetsockoptInt(a.socket, unix.SOL_IP, unix.IP_TTL, a.hops)
	} else if err == nil && a.hops != 0 {
		err = unix.SetsockoptInt(a.socket, unix.SOL_IPV6, unix.IPV6_UNICAST_HOPS, a.hops)
	}
	if err == nil && !slices.Contains(a.from.addresses, a.source) {
		err = unix.SetsockoptInt(a.socket, unix.SOL_IP, unix.IP_TRANSPARENT, 1)
	}
	if err == nil {
		err = unix.Bind(a.socket, socketAddress(netip.AddrPortFrom(a.source, 0)))
	}
	if err == nil {
		_ = unix.Connect(a.socket, socketAddress(a.to)) // A failure shows as a call that does not pass.
	}
	return err
}

func (a *attempt) send() {
	message := binary.BigEndian.AppendUint64(nil, a.number)
	switch {
	case a.protocol == unix.IPPROTO_TCP:
		return
	case a.protocol == unix.IPPROTO_ICMP && a.source.Is4():
		message[0] = 8
	case a.protocol == unix.IPPROTO_ICMP:
		message[0] = 128
	}
	_, _ = unix.Write(a.socket, message) // A packet that is dropped in the namespace is an error.
}

func (a *attempt) isAnswered() bool {
	var err error
	if a.protocol == unix.IPPROTO_TCP {
		_, err = unix.Getpeername(a.socket)
	} else {
		_, err = unix.Read(a.socket, make([]byte, 8))
	}
	a.passed = a.passed || err == nil
	return a.passed
}

// try makes all calls at once. When the allowed ones have been answered, none of the others may have arrived.
func (l *lab) try(attempts ...[]*attempt) {
	l.t.Helper()
	all := slices.Concat(attempts...)
	byNamespace := map[string][]*attempt{}
	for _, a := range all {
		byNamespace[a.from.namespace] = append(byNamespace[a.from.namespace], a)
	}
	for namespace, own := range byNamespace {
		must.NoError(l.t, inside(namespace, func() error {
			for _, a := range own {
				if err := a.open(); err != nil {
					return fmt.Errorf("%v: %w", a, err)
				}
			}
			return nil
		}))
	}
	defer func() {
		for _, a := range all {
			unix.Close(a.socket)
		}
	}()
	l.tryOpen(all)
}

// tryOpen is try for calls whose sockets are open.
func (l *lab) tryOpen(all []*attempt) {
	l.t.Helper()
	for _, a := range all {
		l.lastNumber++
		a.number, a.passed = l.lastNumber, false
		if !a.allowed {
			a.send()
		}
	}
	must.Wait(l.t, wait.InitialSuccess(wait.Timeout(labPatience), wait.Gap(5*time.Millisecond), wait.ErrorFunc(func() error {
		waiting := slices.DeleteFunc(slices.Clone(all), func(a *attempt) bool { return !a.allowed || a.isAnswered() })
		for _, a := range waiting {
			a.send()
		}
		if len(waiting) > 0 {
			return fmt.Errorf("%d allowed calls have no answer: %v", len(waiting), waiting[:min(len(waiting), 12)])
		}
		return nil
	})))
	l.mu.Lock()
	defer l.mu.Unlock()
	passed := slices.DeleteFunc(slices.Clone(all), func(a *attempt) bool { return a.allowed || !a.isAnswered() && !l.heard[a.number] })
	if len(passed) > 0 {
		l.t.Fatalf("%d forbidden calls have arrived: %v", len(passed), passed[:min(len(passed), 12)])
	}
	clear(l.heard)
}
