package docker

import (
	"context"
	"net/netip"
	"slices"
	"sync"

	"github.com/berth-scheduler/berth/client/internal/network/resolver"
)

// bridgeRelay serves the containers on Docker's default bridge if the host has name servers only on loopback.
// Docker would give them public ones, which know no private name and may be out of reach.
type bridgeRelay struct {
	mu      sync.Mutex
	relay   *resolver.Relay // nil if the host's resolver answers on the address itself
	address netip.Addr
}

// needsRelay reports whether the container would have no name server of the host's.
func (p *plan) needsRelay() bool {
	onDefaultBridge := !p.joinsGroup() && slices.Contains([]string{"", "default", "bridge"}, p.config.NetworkMode)
	if !onDefaultBridge || len(p.host.DNS) > 0 || !p.daemon.bridgeIP.IsValid() || p.daemon.mapsUsers {
		return false
	}
	return slices.Equal(resolver.Substitutes(p.daemon.bridgeIP), []netip.Addr{p.daemon.bridgeIP})
}

// relayDNS reports whether the bridge's address answers queries, and starts the relay there if need be.
func (d *Driver) relayDNS(ctx context.Context, daemon *daemonFacts) bool {
	b := &d.bridgeRelay
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.address == daemon.bridgeIP {
		return true
	}
	if !resolver.HostListens(ctx) { // A resolver that has yet to start may want the port on every address.
		return false
	}
	address := netip.AddrPortFrom(daemon.bridgeIP, resolver.Port)
	relay, err := resolver.Listen(address, daemon.bridgeSubnet)
	if err != nil && !resolver.Answers(ctx, address) {
		d.config.Log.Debug("cannot relay DNS on Docker's bridge", "error", err)
		return false
	}
	if b.relay != nil {
		b.relay.Close()
	}
	b.relay, b.address = relay, daemon.bridgeIP
	return true
}

// resumeRelay serves the containers that an earlier agent started.
func (d *Driver) resumeRelay(ctx context.Context, daemon *daemonFacts) {
	ids, _ := d.Runs() // It reads no file.
	if slices.ContainsFunc(ids, func(id string) bool { return d.saved(id).RelaysDNS }) {
		d.relayDNS(ctx, daemon)
	}
}

func (b *bridgeRelay) close() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.relay != nil {
		b.relay.Close()
	}
	b.relay, b.address = nil, netip.Addr{}
}
