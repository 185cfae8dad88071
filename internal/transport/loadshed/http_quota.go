package loadshed

import (
	"context"
	"crypto/tls"
	"net"
	"time"
)

// HTTPQuota bounds the connections to an agent's HTTP listeners. One that is over the
// quota still gets in for a request, to be told so or to ask for the agent's health.
type HTTPQuota struct {
	*Quota
	surplus *Pending
}

// HTTPQuota returns the quota of one agent.
func (l Limits) HTTPQuota() *HTTPQuota {
	return &HTTPQuota{
		Quota:   newQuota("http_connections", min(l.descriptors()/httpShare, mostHTTPConns), l.HTTPConnsPerClient, "http_max_conns_per_client"),
		surplus: newPending(l.maxPending(), 250*time.Millisecond),
	}
}

// Guard returns a listener whose connections count against the quota. Its server needs ConnContext and Pace.
func (q *HTTPQuota) Guard(listener *net.TCPListener) net.Listener { return guarded{listener, q} }

type guarded struct {
	*net.TCPListener
	httpQuota *HTTPQuota
}

func (g guarded) Accept() (net.Conn, error) {
	conn, err := g.AcceptTCP()
	if err != nil {
		return nil, err
	}
	counted := &countedConn{TCPConn: conn, quota: g.httpQuota.Quota}
	counted.release, counted.surplus = g.httpQuota.Admit(conn)
	if counted.surplus != nil {
		counted.release = g.httpQuota.surplus.Enter(conn)
	}
	return counted, nil
}

// countedConn keeps CloseWrite, with which net/http lets a refusal reach a caller that is still sending.
type countedConn struct {
	*net.TCPConn
	quota   *Quota
	release func()
	surplus error
}

func (c *countedConn) Close() error {
	defer c.release()
	return c.TCPConn.Close()
}

type connKey struct{}

// ConnContext is the http.Server's hook that makes Surplus and CheckRoomToWait work.
func ConnContext(ctx context.Context, conn net.Conn) context.Context {
	if secured, ok := conn.(*tls.Conn); ok {
		conn = secured.NetConn()
	}
	if counted, ok := conn.(*countedConn); ok {
		return context.WithValue(ctx, connKey{}, counted)
	}
	return ctx
}

// Surplus says why the connection of a request is over the quota, or returns nil.
func Surplus(ctx context.Context) error {
	if counted, ok := ctx.Value(connKey{}).(*countedConn); ok {
		return counted.surplus
	}
	return nil
}

// CheckRoomToWait says why a request may not hold its connection for minutes, or
// returns nil. Watchers that took every connection would keep all writes out.
func CheckRoomToWait(ctx context.Context) error {
	if counted, ok := ctx.Value(connKey{}).(*countedConn); ok {
		return counted.quota.checkRoomToWait(counted)
	}
	return nil
}
