package loadshed

import (
	"container/list"
	"io"
	"sync"
	"time"

	"github.com/berth-scheduler/berth/internal/base/notify"
)

// Pending bounds the connections that no Quota counts. When it is full the oldest
// is closed, so connections that say nothing cannot keep out one that matters.
type Pending struct {
	size  int
	grace time.Duration // for which a new connection is not evicted
	left  chan struct{}

	entering sync.Mutex
	mu       sync.Mutex
	conns    list.List
}

type pendingConn struct {
	conn    io.Closer
	arrived time.Time
}

func newPending(size int, grace time.Duration) *Pending {
	return &Pending{size: size, grace: grace, left: make(chan struct{}, 1)}
}

// Enter waits for room, for no longer than the grace. Pending may close conn until leave is called.
func (p *Pending) Enter(conn io.Closer) (leave func()) {
	p.entering.Lock()
	defer p.entering.Unlock()
	for oldest := p.oldestIfFull(); oldest != nil; oldest = p.oldestIfFull() {
		select {
		case <-p.left:
		case <-time.After(p.grace - time.Since(oldest.Value.(pendingConn).arrived)):
			p.evict(oldest)
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	place := p.conns.PushBack(pendingConn{conn, time.Now()})
	return func() { p.leave(place) }
}

// oldestIfFull returns the oldest connection if there is no room, or else nil.
func (p *Pending) oldestIfFull() *list.Element {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.conns.Len() < p.size {
		return nil
	}
	return p.conns.Front()
}

func (p *Pending) evict(oldest *list.Element) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.conns.Front() == oldest {
		p.conns.Remove(oldest).(pendingConn).conn.Close()
	}
}

func (p *Pending) leave(place *list.Element) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.conns.Remove(place) // which does nothing the second time
	notify.Send(p.left)
}
