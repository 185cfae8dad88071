package network

import (
	"net/netip"

	"github.com/google/nftables"
	"github.com/google/nftables/binaryutil"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/berth-scheduler/berth/client/internal/network/resolver"
)

// listenForDNS starts a relay. If it is the only name server, queries are not refused after it has stopped.
func listenForDNS(namespace string, only bool) (relay *resolver.Relay, err error) {
	err = inNamespace(namespace, func() (err error) {
		address := relayAddress
		if redirectDNS(only) != nil { // Without nftables the relay takes port 53 itself.
			address = netip.AddrPortFrom(address.Addr(), resolver.Port)
		}
		relay, err = resolver.Listen(address, netip.Prefix{})
		return err
	})
	return relay, err
}

// redirectDNS leads port 53 of the relay's address to the relay, in the calling thread's namespace.
func redirectDNS(silent bool) error {
	conn, err := nftables.New()
	if err != nil {
		return err
	}
	table := conn.AddTable(&nftables.Table{Family: nftables.TableFamilyIPv4, Name: "berth-dns"})
	chain := conn.AddChain(&nftables.Chain{
		Table: table, Name: "output", Type: nftables.ChainTypeNAT,
		Hooknum: nftables.ChainHookOutput, Priority: nftables.ChainPriorityNATDest,
	})
	conn.FlushChain(chain)
	address := relayAddress.Addr().AsSlice()
	for _, protocol := range []byte{unix.IPPROTO_UDP, unix.IPPROTO_TCP} {
		conn.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: []expr.Any{
			// ip daddr ADDRESS PROTOCOL dport 53 dnat to ADDRESS:PORT
			&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: 16, Len: 4},
			&expr.Cmp{Register: 1, Data: address},
			&expr.Meta{Register: 1, Key: expr.MetaKeyL4PROTO},
			&expr.Cmp{Register: 1, Data: []byte{protocol}},
			&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: 2, Len: 2},
			&expr.Cmp{Register: 1, Data: binaryutil.BigEndian.PutUint16(resolver.Port)},
			&expr.Immediate{Register: 1, Data: address},
			&expr.Immediate{Register: 2, Data: binaryutil.BigEndian.PutUint16(relayAddress.Port())},
			&expr.NAT{Type: expr.NATTypeDestNAT, Family: unix.NFPROTO_IPV4, RegAddrMin: 1, RegProtoMin: 2},
		}})
	}
	if silent {
		dropRefusals(conn, table)
	}
	return conn.Flush()
}

// dropRefusals hides that no agent listens. A resolver gives up at once on a refusal, but asks again after a silence.
func dropRefusals(conn *nftables.Conn, table *nftables.Table) {
	const unreachable = 3
	chain := conn.AddChain(&nftables.Chain{
		Table: table, Name: "refusals", Type: nftables.ChainTypeFilter,
		Hooknum: nftables.ChainHookOutput, Priority: nftables.ChainPriorityFilter,
	})
	conn.FlushChain(chain)
	conn.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: []expr.Any{
		// ip saddr ADDRESS icmp type destination-unreachable drop
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: 12, Len: 4},
		&expr.Cmp{Register: 1, Data: relayAddress.Addr().AsSlice()},
		&expr.Meta{Register: 1, Key: expr.MetaKeyL4PROTO},
		&expr.Cmp{Register: 1, Data: []byte{unix.IPPROTO_ICMP}},
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Len: 1},
		&expr.Cmp{Register: 1, Data: []byte{unreachable}},
		&expr.Verdict{Kind: expr.VerdictDrop},
	}})
}
