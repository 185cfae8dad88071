package network

import (
	"errors"
	"fmt"
	"net"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/binaryutil"
	"github.com/google/nftables/expr"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/berth-scheduler/berth/client/internal/network/resolver"
)

const (
	namesTable    = "berth-dns"
	loopbackIndex = 1
)

// leadToResponder makes NameServer local to a namespace, and returns the port on which its queries arrive.
func leadToResponder(namespace string) (port uint16, err error) {
	err = inNamespace(namespace, func() error {
		port = responderPort
		if redirectNames() != nil { // Without nftables the responder takes port 53 itself.
			port = resolver.Port
		}
		_, err := routeNames()
		return err
	})
	return port, err
}

// routeNames adds a route and no address, which a task that looks for its own might take. It reports whether that was missing.
func routeNames() (added bool, err error) {
	err = netlink.RouteAdd(&netlink.Route{
		LinkIndex: loopbackIndex, Table: unix.RT_TABLE_LOCAL, Type: unix.RTN_LOCAL, Scope: netlink.SCOPE_HOST,
		Dst: &net.IPNet{IP: NameServer.AsSlice(), Mask: net.CIDRMask(32, 32)},
	})
	if err != nil && !errors.Is(err, unix.EEXIST) {
		return false, fmt.Errorf("route %s to loopback: %w", NameServer, err)
	}
	return err == nil, nil
}

// redirectNames swaps the two ports in each packet. NAT would have the namespace track all of its connections. Besides, the
// refusal of a datagram that nobody takes then matches no socket, so that a resolver asks again where it would give up.
func redirectNames() error {
	conn, err := nftables.New(nftables.AsLasting())
	if err != nil {
		return err
	}
	// Closing waits for the kernel to free what the transaction has left.
	defer func() { go func() { _ = conn.CloseLasting() }() }()
	table := conn.AddTable(&nftables.Table{Family: nftables.TableFamilyIPv4, Name: namesTable})
	chain := conn.AddChain(&nftables.Chain{
		Table: table, Name: "output", Type: nftables.ChainTypeFilter, Hooknum: nftables.ChainHookOutput, Priority: nftables.ChainPriorityRaw,
	})
	// The offsets in the headers of IPv4, and of UDP and TCP.
	const source, destination, sourcePort, destinationPort = 12, 16, 0, 2
	for _, protocol := range []struct {
		number   byte
		checksum uint32
	}{{unix.IPPROTO_UDP, 6}, {unix.IPPROTO_TCP, 16}} {
		swap := func(address, offset uint32, from, to uint16) {
			conn.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: []expr.Any{
				&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: address, Len: 4},
				&expr.Cmp{Register: 1, Data: NameServer.AsSlice()},
				&expr.Meta{Register: 1, Key: expr.MetaKeyL4PROTO},
				&expr.Cmp{Register: 1, Data: []byte{protocol.number}},
				&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: offset, Len: 2},
				&expr.Cmp{Register: 1, Data: binaryutil.BigEndian.PutUint16(from)},
				&expr.Immediate{Register: 1, Data: binaryutil.BigEndian.PutUint16(to)},
				&expr.Payload{
					OperationType: expr.PayloadWrite, SourceRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: offset, Len: 2,
					CsumType: expr.CsumTypeInet, CsumOffset: protocol.checksum,
				},
				&expr.Notrack{},
				&expr.Verdict{Kind: expr.VerdictAccept},
			}})
		}
		swap(destination, destinationPort, resolver.Port, responderPort)
		swap(source, sourcePort, responderPort, resolver.Port)
	}
	return conn.Flush()
}

// mendNames restores the way to the responder, and says so if that was gone.
func (w *watch) mendNames() (repairs []string) {
	site, err := loadSite(w.attachment.dir())
	if err != nil {
		return nil
	}
	var mended bool
	err = inNamespace(w.attachment.NamespacePath, func() (err error) {
		mended, err = routeNames()
		if err != nil || site.Listen.Port() != responderPort {
			return err
		}
		tables, err := new(nftables.Conn).ListTablesOfFamily(nftables.TableFamilyIPv4)
		if err != nil || slices.ContainsFunc(tables, func(t *nftables.Table) bool { return t.Name == namesTable }) {
			return err
		}
		mended = true
		return redirectNames()
	})
	if err != nil {
		w.log.Debug("cannot check the way to the name server", "error", err)
	} else if mended {
		repairs = []string{"Restored the way to the name server " + NameServer.String()}
	}
	return repairs
}
