package loadshed

import (
	"cmp"
	"net"
	"net/netip"
	"sync"

	"github.com/berth-scheduler/berth/internal/base/errkind"
)

// promptShare is the part of a quota, one in so many, that is kept from requests that wait.
const promptShare = 16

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

// Admit counts a connection until release is first called. Its error is errkind.Overloaded.
func (q *Quota) Admit(conn net.Conn) (release func(), err error) {
	client := clientOf(conn)
	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case q.perClient != Off && q.open[client] >= q.perClient:
		err = errkind.New(errkind.Overloaded, "%s has %d connections to this agent already: close some, or raise limits.%s",
			client, q.perClient, q.key)
	case q.used.Load() >= q.capacity:
		err = errkind.New(errkind.Overloaded,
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

// checkRoomToWait refuses a long wait on an admitted connection that is among the last allowed.
func (q *Quota) checkRoomToWait(conn net.Conn) error {
	client := clientOf(conn)
	q.mu.Lock()
	defer q.mu.Unlock()
	var err error
	switch {
	case q.perClient != Off && q.open[client] > q.perClient-q.perClient/promptShare:
		err = errkind.New(errkind.Overloaded, "%s has nearly all of its %d connections to this agent, and the last "+
			"are kept for requests that do not wait: close some, or raise limits.%s", client, q.perClient, q.key)
	case q.used.Load() > q.capacity-q.capacity/promptShare:
		err = errkind.New(errkind.Overloaded, "this agent has nearly all of its %d connections, and the last "+
			"are kept for requests that do not wait: ask another agent, or raise its limit on open files", q.capacity)
	}
	if err != nil {
		q.refused.Add(1)
	}
	return err
}

func clientOf(conn net.Conn) netip.Addr {
	remote, _ := conn.RemoteAddr().(*net.TCPAddr) // any other kind counts as one client
	return remote.AddrPort().Addr().Unmap()
}

func (q *Quota) release(client netip.Addr) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.used.Add(-1)
	q.open[client]--
	if q.open[client] == 0 {
		delete(q.open, client)
	}
}
