package firewall

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"
)

// sampledPeers bounds the peers for which the tunnel's port is looked at.
const sampledPeers = 8

// obstacles finds the other tables that drop the bridge's or the tunnel's traffic.
type obstacles struct {
	mu     sync.Mutex
	socket socket
	// found is the answer to asked.
	asked question
	found []blocked
}

type question struct {
	generation uint32
	shape      shape
	peers      []netip.Addr
}

type blocked struct {
	obstacle
	// port is that of a tunnel, or 0 for forwarded traffic.
	port uint16
}

// find leaves out the obstacles to forwarded traffic that opens accepts.
func (o *obstacles) find(s shape, peers []netip.Addr, opens func(obstacle) bool) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	generation, err := o.socket.generation()
	if errors.Is(err, os.ErrPermission) {
		return nil // The fingerprint says that the bridge needs root.
	}
	if err != nil {
		return fmt.Errorf("the kernel offers no nftables (%w): load nf_tables", err)
	}
	if now := (question{generation, s, peers[:min(len(peers), sampledPeers)]}); !reflect.DeepEqual(now, o.asked) {
		found, err := search(&o.socket, now.shape, now.peers)
		// Rules that are being changed may not be readable. The last answer stands until they are.
		if err == nil {
			o.asked, o.found = now, found
		}
	}
	var problems []string
	for _, b := range o.found {
		if b.port != 0 || !opens(b.obstacle) {
			problems = append(problems, b.describe(s))
		}
	}
	if len(problems) == 0 {
		return nil
	}
	return errors.New(strings.Join(slices.Compact(problems), "; "))
}

func firewalldBlocks(s shape) bool {
	var own socket
	defer own.close()
	found, _ := search(&own, s, nil) // Its next change leads here again.
	return slices.ContainsFunc(found, func(b blocked) bool { return b.isFirewalld() && b.port == 0 })
}

func search(from *socket, s shape, peers []netip.Addr) (found []blocked, err error) {
	err = from.use(func(conn *nftables.Conn) error {
		rules, err := readRuleset(conn)
		if err != nil {
			return err
		}
		for _, base := range rules.filtersOn(nftables.ChainHookForward) {
			if slices.ContainsFunc(s.forwardedPackets(), func(p packet) bool { return rules.drops(base, p) }) {
				found = append(found, blocked{obstacle: obstacleOf(base)})
			}
		}
		for _, base := range rules.filtersOn(nftables.ChainHookInput) {
			passes := func(p packet) bool { return !rules.drops(base, p) }
			for _, tunnel := range s.tunnelPorts() {
				if tunnel.Address.IsValid() && !slices.ContainsFunc(tunnel.packets(peers), passes) {
					found = append(found, blocked{obstacle: obstacleOf(base), port: tunnel.Port})
				}
			}
		}
		return nil
	})
	return found, err
}

// forwardedPackets returns a first packet of each kind that an allocation on the bridge depends on.
func (s shape) forwardedPackets() (packets []packet) {
	own := append([]string{s.device}, s.bridge.Tunnels...)
	for _, subnet := range s.bridge.Subnets {
		allocation := subnet.Addr().Next().Next()
		v := familyOf(allocation)
		packets = append(packets,
			packet{family: v, protocol: unix.IPPROTO_TCP, in: s.device, notOut: own, from: allocation},
			packet{family: v, protocol: unix.IPPROTO_TCP, out: s.device, to: allocation, translated: true})
		for _, tunnel := range s.bridge.Tunnels {
			packets = append(packets, packet{family: v, protocol: unix.IPPROTO_TCP, in: tunnel, out: s.device, to: allocation})
		}
	}
	return packets
}

// tunnelPorts returns where the packets of each tunnel arrive.
func (s shape) tunnelPorts() []Tunnel {
	tunnels := []Tunnel{s.tunnel}
	for _, port := range s.wireGuard.Ports {
		tunnels = append(tunnels, Tunnel{Device: s.wireGuard.Device, Address: s.wireGuard.Address, Port: port})
	}
	return tunnels
}

func (t Tunnel) packets(peers []netip.Addr) (packets []packet) {
	p := packet{family: familyOf(t.Address), protocol: unix.IPPROTO_UDP, in: t.Device, to: t.Address, port: t.Port}
	for _, peer := range peers {
		if familyOf(peer) == p.family {
			fromPeer := p
			fromPeer.from = peer
			packets = append(packets, fromPeer)
		}
	}
	if len(packets) == 0 {
		return []packet{p}
	}
	return packets
}

var familyNames = map[nftables.TableFamily]string{
	nftables.TableFamilyINet: "inet", nftables.TableFamilyIPv4: "ip", nftables.TableFamilyIPv6: "ip6",
}

func obstacleOf(c *nftables.Chain) obstacle {
	return obstacle{familyNames[c.Table.Family], c.Table.Name, c.Name}
}

func (b blocked) describe(s shape) string {
	if b.table == "firewalld_policy_drop" {
		return "firewalld drops new connections while it reloads or is in panic mode: wait, or run firewall-cmd --panic-off"
	}
	where := fmt.Sprintf("chain %s of nftables table %s %s", b.chain, b.family, b.table)
	v, ofIptables := b.iptables()
	switch {
	case b.isFirewalld():
		where = "firewalld"
	case ofIptables:
		where = fmt.Sprintf("chain %s of %s (table %s filter)", b.chain, v.iptables(), b.family)
	}
	if b.port != 0 {
		remedy := "accept it there from the other nodes"
		if b.isFirewalld() {
			remedy = fmt.Sprintf("open it with firewall-cmd --add-port=%d/udp, and again with --permanent", b.port)
		} else if ofIptables {
			remedy += fmt.Sprintf(", as with ufw allow %d/udp", b.port)
		}
		return fmt.Sprintf("%s drops UDP port %d, the cluster network's tunnel: %s", where, b.port, remedy)
	}
	remedy := fmt.Sprintf("add the rules 'iifname %[1]q accept' and 'oifname %[1]q accept' there", s.device)
	if b.isFirewalld() {
		remedy = "put it into a zone that forwards, as with firewall-cmd --zone=trusted --change-interface=" + s.device
	} else if ofIptables {
		remedy = fmt.Sprintf("put a working %s on the agent's PATH, or %s", v.iptables(), remedy)
	}
	return fmt.Sprintf("%s drops the traffic forwarded for bridge %s: %s", where, s.device, remedy)
}
