package server

import (
	"context"
	"net/netip"
	"time"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/resource/ipam"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// PutIPPool creates or replaces an address pool, and returns the write's index.
func (s *Server) PutIPPool(ctx context.Context, pool *structs.IPPool) (uint64, error) {
	if err := ipam.CheckPool(pool); err != nil {
		return 0, errkind.New(errkind.Invalid, "%w", err)
	}
	return indexOf(s.write(ctx, state.IPPools.PutCommand(pool)))
}

// DeleteIPPool removes an address pool of which nothing is held or kept.
func (s *Server) DeleteIPPool(ctx context.Context, name string) (uint64, error) {
	return indexOf(s.write(ctx, state.IPPools.DeleteCommand("", name)))
}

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
			if _, err := s.write(ctx, &state.EndRest{Time: now.UnixNano()}); err != nil && pause(ctx, time.Second) {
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
