package membership

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/berth-scheduler/berth/internal/server/consensus"
	"github.com/berth-scheduler/berth/internal/transport/rpc"
)

const helloTimeout = 2 * time.Second

// peers holds the connections to other servers, and what each last said of itself.
type peers struct {
	guard   rpc.Guard
	members atomic.Pointer[[]Member]

	mu      sync.Mutex
	clients map[string]*rpc.Client // by address
	heard   map[string]contact
	closed  bool
}

type contact struct {
	member rpc.Member
	at     time.Time
}

func newPeers(guard rpc.Guard) *peers {
	return &peers{guard: guard, clients: map[string]*rpc.Client{}, heard: map[string]contact{}}
}

func (p *peers) client(address string) *rpc.Client {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.clients[address] == nil {
		p.clients[address] = rpc.NewPeerClient(address, p.guard)
	}
	if p.closed {
		p.clients[address].Close()
	}
	return p.clients[address]
}

func (p *peers) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	for _, client := range p.clients {
		client.Close()
	}
}

func (p *peers) note(member rpc.Member) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.heard[member.Address] = contact{member, time.Now()}
}

// lastHeard returns what was last heard, by address.
func (p *peers) lastHeard() map[string]contact {
	p.mu.Lock()
	defer p.mu.Unlock()
	return maps.Clone(p.heard)
}

// reply is the outcome of greeting one address.
type reply struct {
	address  string
	greeting *rpc.Greeting // nil if err is set
	err      error
}

// greet says hello to all the addresses at once.
func (r *Roster) greet(ctx context.Context, addresses []string) []reply {
	ctx, cancel := context.WithTimeout(ctx, helloTimeout)
	defer cancel()
	self, replies := r.member(), make([]reply, len(addresses))
	var greeting sync.WaitGroup
	for i, address := range addresses {
		greeting.Go(func() {
			reply := &replies[i]
			reply.address = address
			if address == self.Address {
				reply.greeting = r.greeting()
				return
			}
			reply.greeting, reply.err = rpc.Hello.Call(ctx, r.peers.client(address), &self)
			if reply.err == nil {
				r.peers.note(reply.greeting.Member)
			}
		})
	}
	greeting.Wait()
	return replies
}

// Others returns a client for each other server.
func (r *Roster) Others() (clients []*rpc.Client) {
	for _, address := range r.otherAddresses() {
		clients = append(clients, r.peers.client(address))
	}
	return clients
}

func (r *Roster) otherAddresses() []string {
	replica := r.config.Replica
	return addressesOf(slices.DeleteFunc(replica.Members(), func(m consensus.Member) bool { return m.ID == replica.ID() }))
}

// LackingKey returns the addresses of the other servers that do not say that their key file has a key.
func (r *Roster) LackingKey(ctx context.Context, fingerprint string) (addresses []string) {
	for _, reply := range r.greet(ctx, r.otherAddresses()) {
		if reply.greeting == nil || !slices.Contains(reply.greeting.WrappingKeys, fingerprint) {
			addresses = append(addresses, reply.address)
		}
	}
	return addresses
}
