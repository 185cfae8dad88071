package network

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/berth-scheduler/berth/client/internal/network/resolver"
)

// relayAddress is where an allocation's relay listens: at Docker's address, and on a port that is neither
// ephemeral nor dynamic. A rule in the namespace leads port 53 there, so that a task may still listen on that.
var relayAddress = netip.MustParseAddrPort("127.0.0.11:61053")

func onlyRelay(servers []netip.Addr) bool {
	return slices.Equal(servers, []netip.Addr{relayAddress.Addr()})
}

// Patient has a resolver whose only server is the relay keep asking while the agent restarts: for 20 seconds, with glibc and Go.
// Naming the servers behind the host's would not do: they lack its private names, and musl asks all servers at once.
func Patient(c resolver.Config) resolver.Config {
	if onlyRelay(c.Servers) && !slices.ContainsFunc(c.Options, func(option string) bool { return strings.HasPrefix(option, "attempts:") }) {
		c.Options = append(slices.Clip(c.Options), "attempts:5")
	}
	return c
}

// relays has those of the allocations that cannot reach the host's name servers, by container ID.
type relays struct {
	mu     sync.Mutex
	active map[string]*resolver.Relay
}

// start does nothing if a needs no relay, has one, or has no namespace.
func (r *relays) start(a *Attachment) error {
	if !slices.Contains(a.NameServers, relayAddress.Addr()) {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.active[a.ContainerID] != nil || !isNamespace(a.NamespacePath) {
		return nil
	}
	relay, err := listenForDNS(a.NamespacePath, onlyRelay(a.NameServers))
	if err != nil {
		return fmt.Errorf("relay DNS to the host's name servers: %w", err)
	}
	if r.active == nil {
		r.active = map[string]*resolver.Relay{}
	}
	r.active[a.ContainerID] = relay
	return nil
}

func (r *relays) stop(containerID string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if relay := r.active[containerID]; relay != nil {
		relay.Close()
		delete(r.active, containerID)
	}
}

func (r *relays) stopAll() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, relay := range r.active {
		relay.Close()
	}
	clear(r.active)
}

// RelayDNS resumes the relays of the allocations that an earlier agent set up, and stops all when ctx ends.
func (m *Manager) RelayDNS(ctx context.Context) {
	ids, err := m.Attached()
	for _, id := range ids {
		if a, errLoad := spares(filepath.Join(m.allocsDir(), id)).Load(spareName); errLoad == nil {
			err = errors.Join(err, m.relays.start(a))
		}
	}
	if err != nil {
		m.log.Error("some running allocations have no name server", "error", err)
	}
	<-ctx.Done()
	m.relays.stopAll()
}
