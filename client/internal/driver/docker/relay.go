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
	if d.config.RelayDNS == nil || !resolver.HostListens(ctx) { // A resolver that has yet to start may want the port on every address.
		return false
	}
	address := netip.AddrPortFrom(daemon.bridgeIP, resolver.Port)
	if err := d.config.RelayDNS(address, daemon.bridgeSubnet); err != nil && !resolver.Answers(ctx, address) {
		d.config.Log.Debug("cannot relay DNS on Docker's bridge", "error", err)
		return false
	}
	b.address = daemon.bridgeIP
	return true
}

func (d *Driver) relayIsInUse() bool {
	ids, _ := d.Runs() // It reads no file.
	return slices.ContainsFunc(ids, func(id string) bool { return d.saved(id).RelaysDNS })
}

// resumeRelay serves the containers that an earlier agent started.
func (d *Driver) resumeRelay(ctx context.Context, daemon *daemonFacts) {
	if d.relayIsInUse() {
		d.relayDNS(ctx, daemon)
	}
}

// leaveRelay lets the relay outlive the agent only if a container needs it.
func (d *Driver) leaveRelay() {
	b := &d.bridgeRelay
	b.mu.Lock()
	defer b.mu.Unlock()
	b.address = netip.Addr{}
	if d.config.RelayDNS != nil && !d.relayIsInUse() {
		_ = d.config.RelayDNS(netip.AddrPort{}, netip.Prefix{}) // Ending it cannot fail.
	}
}
