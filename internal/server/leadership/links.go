package leadership

import (
	"sync"

	"github.com/berth-scheduler/berth/internal/transport/rpc"
)

// links has the link to the server that leads, and the one to the last leader. Closing a link wakes every call
// on it. During an election that would delay this server's votes, and could split them, so a link outlives its leader.
type links struct {
	guard rpc.Guard
	// publish is given each new current link, or nil.
	publish func(*rpc.Client)

	current, retired link
	closing          sync.WaitGroup
}

type link struct {
	address string
	client  *rpc.Client
}

// follow retires the current link, unless it is to address, which is empty if no other server leads.
// A busy follower may lose sight of a leader that goes on leading. Then it takes the retired
// link up again, since closing that would leave the writes on it in doubt.
func (l *links) follow(address string) {
	if address == l.current.address {
		return
	}
	var next link
	switch address {
	case "":
	case l.retired.address:
		next, l.retired = l.retired, link{}
	default:
		next = link{address, rpc.NewPeerClient(address, l.guard)}
	}
	l.closeRetired()
	l.current, l.retired = next, l.current
	l.publish(next.client)
}

func (l *links) closeRetired() {
	if client := l.retired.client; client != nil {
		l.closing.Go(func() { client.Close() })
	}
	l.retired = link{}
}

func (l *links) close() {
	l.follow("")
	l.closeRetired()
	l.closing.Wait()
}
