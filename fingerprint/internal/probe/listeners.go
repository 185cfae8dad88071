package probe

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"time"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Every change in the listeners is a write to the Raft log, so these keep passing sockets out of them.
const (
	// listenerSettling is how long a socket must have been open to count, and closed to stop counting.
	listenerSettling = 900 * time.Millisecond
	// shortLife is the age below which a socket that closes was only passing.
	shortLife = time.Minute
	// churnMemory is how long a passing socket is held against its kind.
	churnMemory = 5 * time.Minute
	// A kind with this many passing sockets churns: its new ones count only once they outlast shortLife.
	churnLimit, ephemeralChurnLimit = 10, 2
)

// Socket is a TCP socket that listens, or a UDP socket without a peer.
type Socket struct {
	Endpoint
	UID   uint32
	Inode uint32
}

// Endpoint is where a socket receives.
type Endpoint struct {
	Address  netip.Addr
	Port     int
	Protocol string
}

// Holder is the process that has a socket.
type Holder struct {
	Program string
	// Task is set if it belongs to one of the node's allocations.
	Task bool
}

// Listeners follows the ports on which the host's own programs listen.
type Listeners struct {
	// Ephemeral is the range from which the kernel picks ports.
	Ephemeral structs.PortRange
	// Holders finds the processes that have sockets, by inode. It is costly.
	Holders func(inodes []uint32) map[uint32]Holder

	seen map[Endpoint]*sighting
	// passing holds the times at which each kind's latest short-lived sockets closed.
	passing map[socketKind][]time.Time
}

type socketKind struct {
	uid       uint32
	protocol  string
	ephemeral bool
}

type sighting struct {
	Socket
	first, last time.Time
	// holder is that of the socket with the inode identified, which is looked up once it has settled.
	holder     *Holder
	identified uint32
	// allocated is set while an allocation has the port, and so most likely the socket.
	allocated bool
}

// Update takes in the open sockets, and returns the listeners that count, in order.
// allocated reports whether an allocation on the host's network has been given a port.
func (l *Listeners) Update(now time.Time, sockets []Socket, allocated func(port int) bool) []structs.HostListener {
	since := now
	if l.seen == nil {
		l.seen, l.passing = map[Endpoint]*sighting{}, map[socketKind][]time.Time{}
		since = now.Add(-shortLife) // Work may arrive at once, so what is open at start-up counts.
	}
	for _, socket := range sockets {
		s := l.seen[socket.Endpoint]
		if s == nil {
			s = &sighting{first: since}
			l.seen[socket.Endpoint] = s
		}
		s.Socket, s.last = socket, now
		s.allocated = s.holder == nil && allocated(s.Port)
	}
	maps.DeleteFunc(l.seen, func(_ Endpoint, s *sighting) bool { return l.closed(now, s) })
	l.identify(now)

	var listeners []structs.HostListener
	for _, s := range l.seen {
		if s.holder != nil && !s.holder.Task {
			listener := structs.HostListener{Address: s.Address, Port: s.Port, Protocol: s.Protocol, Program: s.holder.Program}
			listeners = append(listeners, listener)
		}
	}
	slices.SortFunc(listeners, func(a, b structs.HostListener) int {
		return cmp.Or(a.Port-b.Port, a.Address.Compare(b.Address), cmp.Compare(a.Protocol, b.Protocol))
	})
	return listeners
}

// closed reports whether a socket is gone for good, and notes if it was only passing.
func (l *Listeners) closed(now time.Time, s *sighting) bool {
	if now.Sub(s.last) < listenerSettling {
		return false
	}
	life := s.last.Sub(s.first)
	ours := s.allocated || s.holder != nil && s.holder.Task
	if !ours && listenerSettling <= life && life < shortLife {
		kind := l.kindOf(s)
		times := append(l.passing[kind], now)
		l.passing[kind] = times[max(0, len(times)-churnLimit):]
	}
	return true
}

// identify looks up the holders of the sockets that have settled.
func (l *Listeners) identify(now time.Time) {
	var due []*sighting
	var inodes []uint32
	for _, s := range l.seen {
		settled := s.holder == nil && !s.allocated && now.Sub(s.first) >= l.settling(now, s)
		reopened := s.holder != nil && s.identified != s.Inode
		if s.last.Equal(now) && (settled || reopened) {
			due = append(due, s)
			inodes = append(inodes, s.Inode)
		}
	}
	if len(due) == 0 {
		return
	}
	holders := l.Holders(inodes)
	for _, s := range due {
		s.holder, s.identified = new(holders[s.Inode]), s.Inode
	}
}

func (l *Listeners) settling(now time.Time, s *sighting) time.Duration {
	kind, limit := l.kindOf(s), churnLimit
	if kind.ephemeral {
		limit = ephemeralChurnLimit
	}
	times := l.passing[kind]
	if len(times) >= limit && now.Sub(times[len(times)-limit]) < churnMemory {
		return shortLife
	}
	return listenerSettling
}

func (l *Listeners) kindOf(s *sighting) socketKind {
	return socketKind{s.UID, s.Protocol, int(l.Ephemeral.First) <= s.Port && s.Port <= int(l.Ephemeral.Last)}
}
