package firewall

import (
	"errors"
	"net"
	"net/netip"
	"sync"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"go4.org/netipx"
	"golang.org/x/sys/unix"
)

func deleteFlows(v family, stale flowFilter) error {
	// A socket for each request would wait, when closed, for the last nftables transaction to be cleaned up.
	handle, err := flowHandle()
	if err != nil {
		return err
	}
	return deleteFlowsWith(handle, v, stale)
}

func deleteFlowsWith(handle *netlink.Handle, v family, stale flowFilter) error {
	kind := netlink.InetFamily(netlink.FAMILY_V6)
	if v == ipv4 {
		kind = netlink.FAMILY_V4
	}
	_, err := handle.ConntrackDeleteFilters(netlink.ConntrackTable, kind, stale)
	if errors.Is(err, netlink.ErrDumpInterrupted) {
		_, err = handle.ConntrackDeleteFilters(netlink.ConntrackTable, kind, stale)
	}
	return err
}

var flowHandle = sync.OnceValues(func() (*netlink.Handle, error) { return netlink.NewHandle(unix.NETLINK_NETFILTER) })

type flowFilter func(flow) bool

func (matches flowFilter) MatchConntrackFlow(entry *netlink.ConntrackFlow) bool {
	tcp, _ := entry.ProtoInfo.(*netlink.ProtoInfoTCP)
	return matches(flow{
		protocol: entry.Forward.Protocol,
		from:     addrPort(entry.Forward.SrcIP, entry.Forward.SrcPort),
		to:       addrPort(entry.Forward.DstIP, entry.Forward.DstPort),
		seenFrom: addrPort(entry.Reverse.DstIP, entry.Reverse.DstPort),
		target:   addrPort(entry.Reverse.SrcIP, entry.Reverse.SrcPort),
		open:     entry.Forward.Protocol == unix.IPPROTO_TCP && (tcp == nil || tcp.State != nl.TCP_CONNTRACK_SYN_SENT),
	})
}

func addrPort(ip net.IP, port uint16) netip.AddrPort {
	address, _ := netipx.FromStdIP(ip)
	return netip.AddrPortFrom(address, port)
}
