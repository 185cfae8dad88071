package network

import (
	"context"
	"errors"
	"path/filepath"
	"sync"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// firstLeases keeps a dhcp network from allocations until a stand-in has had a lease there. Only the
// plugins themselves reach every kind of link and server as an allocation would.
type firstLeases struct {
	mu     sync.Mutex
	byMode map[string]*firstLease
}

type firstLease struct {
	// config is the file for which it is asked.
	config string
	// cancel is nil until the trial has begun.
	cancel context.CancelFunc
	// ended is set once there was a lease, or the network is closed for want of one.
	ended bool
}

// AwaitsLease reports whether a dhcp network has yet to show that it gives leases, and has RetryClosed find
// that out. Ask only while the host has all else that it needs. A network that is in use has shown it.
func (m *Manager) AwaitsLease(mode, config string, inUse bool) bool {
	f := &m.firstLeases
	f.mu.Lock()
	defer f.mu.Unlock()
	first := f.byMode[mode]
	if first == nil || first.config != config {
		if first != nil && first.cancel != nil {
			first.cancel()
		}
		first = &firstLease{config: config, ended: inUse}
		f.byMode[mode] = first
	}
	return !first.ended
}

// askForFirstLeases begins the trials that are wanted.
func (m *Manager) askForFirstLeases(ctx context.Context) {
	f := &m.firstLeases
	f.mu.Lock()
	defer f.mu.Unlock()
	for mode, first := range f.byMode {
		if first.ended || first.cancel != nil {
			continue
		}
		ctx, cancel := context.WithCancel(ctx)
		first.cancel = cancel
		go func() {
			defer cancel()
			m.tryLease(ctx, mode)
			f.mu.Lock()
			defer f.mu.Unlock()
			first.ended = true
		}()
	}
}

// tryLease closes the network if a stand-in fails there. It leaves one that no stand-in can try to its first allocation.
func (m *Manager) tryLease(ctx context.Context, mode string) {
	defined := m.currentConfig(mode)
	network, err := m.planNetwork(&structs.Allocation{}, &structs.NetworkResource{Mode: mode}, filepath.SplitList(m.config.CNIPath))
	if err != nil || m.closedNetworks.has(mode) {
		return
	}
	network.Interface = structs.AllocInterface(0)
	if _, possible := network.unreserved(); !possible || network.stacksOnEarlier() {
		return
	}
	failure, failed := errors.AsType[*attachError](m.try(ctx, network))
	if failed && ctx.Err() == nil && !failure.concernsArgs() {
		m.closedNetworks.close(network, failure.Error(), defined)
	}
}
