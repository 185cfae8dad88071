package admission

import (
	"cmp"
	"net"
	"net/netip"
	"sync"

	"github.com/berth-scheduler/berth/internal/refusal"
)

// Quota bounds open connections, in all and from each address.
type Quota struct {
	usage
	perClient int
	key       string // of the limits block, for perClient

	mu   sync.Mutex
	open map[netip.Addr]int
}

// newQuota lets one address have half by default: it may be a proxy, but must leave room for others.
func newQuota(name string, total, perClient int, key string) *Quota {
	return &Quota{
		usage:     usage{name: name, capacity: int64(total)},
		perClient: cmp.Or(perClient, max(total/2, 1)), key: key, open: map[netip.Addr]int{},
	}
}

// Admit counts a connection until release is first called. Its error is refusal.Overloaded.
func (q *Quota) Admit(conn net.Conn) (release func(), err error) {
	remote, _ := conn.RemoteAddr().(*net.TCPAddr) // any other kind counts as one client
	client := remote.AddrPort().Addr().Unmap()
	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case q.perClient != Off && q.open[client] >= q.perClient:
		err = refusal.New(refusal.Overloaded, "%s has %d connections to this agent already: close some, or raise limits.%s", client, q.perClient, q.key)
	case q.used.Load() >= q.capacity:
		err = refusal.New(refusal.Overloaded,
			"this agent has the %d connections that it allows, which its limit on open files bounds: try again shortly", q.capacity)
	}
	if err != nil {
		q.refused.Add(1)
		return nil, err
	}
	q.used.Add(1)
	q.open[client]++
	return sync.OnceFunc(func() { q.release(client) }), nil
}

func (q *Quota) release(client netip.Addr) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.used.Add(-1)
	if q.open[client]--; q.open[client] == 0 {
		delete(q.open, client)
	}
}
