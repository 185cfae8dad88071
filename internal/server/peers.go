package server

import (
	"context"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/berth-scheduler/berth/internal/transport/rpc"
)

const helloTimeout = 2 * time.Second

// peers holds the connections to other servers, and what each last said of itself.
type peers struct {
	guard   rpc.Guard
	members atomic.Pointer[[]Member]

	mu      sync.Mutex
	clients map[string]*rpc.Client // by address
	heard   map[string]acquaintance
	closed  bool
}

type acquaintance struct {
	member rpc.Member
	at     time.Time
}

func newPeers(guard rpc.Guard) *peers {
	return &peers{guard: guard, clients: map[string]*rpc.Client{}, heard: map[string]acquaintance{}}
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
	p.heard[member.Address] = acquaintance{member, time.Now()}
}

// acquaintances returns what was last heard, by address.
func (p *peers) acquaintances() map[string]acquaintance {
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
func (s *Server) greet(ctx context.Context, addresses []string) []reply {
	ctx, cancel := context.WithTimeout(ctx, helloTimeout)
	defer cancel()
	self, replies := s.member(), make([]reply, len(addresses))
	var greeting sync.WaitGroup
	for i, address := range addresses {
		greeting.Go(func() {
			reply := &replies[i]
			reply.address = address
			if address == self.Address {
				reply.greeting = s.greeting()
			} else if reply.greeting, reply.err = rpc.Hello.Call(ctx, s.peers.client(address), &self); reply.err == nil {
				s.peers.note(reply.greeting.Member)
			}
		})
	}
	greeting.Wait()
	return replies
}
