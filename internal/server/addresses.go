package server

import (
	"context"
	"net/netip"
	"time"

	"github.com/berth-scheduler/berth/internal/server/state"
)

// ServerAddresses returns the addresses of those servers that are not known by a name.
func (s *Server) ServerAddresses() []netip.Addr {
	var addresses []netip.Addr
	for _, server := range s.consensus.Members() {
		if address, err := netip.ParseAddrPort(server.Address); err == nil {
			addresses = append(addresses, address.Addr())
		}
	}
	return addresses
}

// endReuseDelays frees each resting address when its time comes.
func (s *Server) endReuseDelays(ctx context.Context) {
	for ctx.Err() == nil {
		snapshot := s.store.Snapshot()
		due, resting := snapshot.NextFreeAt()
		if now := time.Now(); resting && !due.After(now) {
			if _, err := s.Write(ctx, &state.EndCooling{Time: now.UnixNano()}); err != nil && pause(ctx, time.Second) {
				s.log.Warn("cannot free rested addresses", "error", err)
			}
			continue
		}
		if !resting {
			due = time.Now().Add(time.Hour)
		}
		waiting, cancel := context.WithDeadline(ctx, due)
		s.store.Wait(waiting, state.RestingTopic, snapshot.IndexOf(state.RestingTopic))
		cancel()
	}
}
