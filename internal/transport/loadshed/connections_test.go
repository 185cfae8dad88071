package loadshed

import (
	"net"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shoenig/test/must"
)

// caller is a connection from an address.
type caller struct {
	net.Conn
	address string
	closed  bool
}

func (c *caller) RemoteAddr() net.Addr {
	return net.TCPAddrFromAddrPort(netip.AddrPortFrom(netip.MustParseAddr(c.address), 1))
}

func (c *caller) Close() error {
	c.closed = true
	return nil
}

// fill returns how many more connections an address gets, and why not another.
func fill(quota *Quota, address string) (count int, err error) {
	for ; ; count++ {
		if _, err := quota.Admit(&caller{address: address}); err != nil {
			return count, err
		}
	}
}

func TestQuota(t *testing.T) {
	quota := Limits{Descriptors: 16}.NodeConnections()
	release, err := quota.Admit(&caller{address: "::ffff:192.0.2.1"})
	must.NoError(t, err)
	count, err := fill(quota, "192.0.2.1")
	must.Eq(t, 3, count)
	must.ErrorContains(t, err, "192.0.2.1 has 4 connections")
	must.ErrorContains(t, err, "limits.rpc_max_conns_per_client")
	count, _ = fill(quota, "192.0.2.2")
	must.Eq(t, 4, count)
	count, err = fill(quota, "192.0.2.3")
	must.Eq(t, 0, count)
	must.ErrorContains(t, err, "limit on open files")

	release()
	release()
	count, _ = fill(quota, "192.0.2.3")
	must.Eq(t, 1, count)
	must.Eq(t, "capacity=8 queued=0 refused_total=4 used=8", figures(t, quota))
}

func TestConnectionsLeaveDescriptorsForTheRest(t *testing.T) {
	for _, descriptors := range []int{1024, 4096, 65_536, 1 << 20} {
		limits := Limits{Descriptors: descriptors, HTTPConnsPerClient: Off, RPCConnsPerClient: Off}
		httpQuota := limits.HTTPQuota()
		callers, _ := fill(httpQuota.Quota, "192.0.2.1")
		must.Eq(t, min(descriptors/4, mostHTTPConns), callers)
		taken := callers + httpQuota.surplus.size + int(limits.NodeConnections().capacity) + limits.RPCPending().size
		must.GreaterEq(t, descriptors*3/16, descriptors-taken)
	}
}

func TestTheOldestGivesWayWhenTooManyArePending(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pending, start := newPending(2, time.Second), time.Now()
		var conns [5]caller
		pending.Enter(&conns[0])()
		evicted := pending.Enter(&conns[1])
		time.AfterFunc(time.Second/4, pending.Enter(&conns[2]))
		pending.Enter(&conns[3])
		must.Eq(t, time.Second/4, time.Since(start))

		pending.Enter(&conns[4])
		must.Eq(t, time.Second, time.Since(start))
		for i, pendingConn := range conns {
			must.Eq(t, i == 1, pendingConn.closed, must.Sprint(i))
		}
		evicted()
		must.Eq(t, 2, pending.conns.Len())
	})
}
