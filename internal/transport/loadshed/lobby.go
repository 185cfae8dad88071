package loadshed

import (
	"container/list"
	"io"
	"sync"
	"time"

	"github.com/berth-scheduler/berth/internal/base/notify"
)

// Lobby bounds the connections that no Quota counts. When it is full the oldest
// gives way, so connections that say nothing cannot keep out one that matters.
type Lobby struct {
	size  int
	grace time.Duration // for which a connection is safe from that
	left  chan struct{}

	entering sync.Mutex
	mu       sync.Mutex
	guests   list.List
}

type guest struct {
	conn    io.Closer
	arrived time.Time
}

func newLobby(size int, grace time.Duration) *Lobby {
	return &Lobby{size: size, grace: grace, left: make(chan struct{}, 1)}
}

// Enter waits for room, for no longer than the grace. The lobby may close conn until leave is called.
func (l *Lobby) Enter(conn io.Closer) (leave func()) {
	l.entering.Lock()
	defer l.entering.Unlock()
	for oldest := l.inTheWay(); oldest != nil; oldest = l.inTheWay() {
		select {
		case <-l.left:
		case <-time.After(l.grace - time.Since(oldest.Value.(guest).arrived)):
			l.evict(oldest)
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	place := l.guests.PushBack(guest{conn, time.Now()})
	return func() { l.leave(place) }
}

// inTheWay returns the oldest guest of a full lobby, or nil.
func (l *Lobby) inTheWay() *list.Element {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.guests.Len() < l.size {
		return nil
	}
	return l.guests.Front()
}

func (l *Lobby) evict(oldest *list.Element) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.guests.Front() == oldest {
		l.guests.Remove(oldest).(guest).conn.Close()
	}
}

func (l *Lobby) leave(place *list.Element) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.guests.Remove(place) // which does nothing the second time
	notify.Send(l.left)
}
