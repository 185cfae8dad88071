package network

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/berth-scheduler/berth/client/internal/network/balancer"
	"github.com/berth-scheduler/berth/client/internal/network/firewall"
	"github.com/berth-scheduler/berth/client/internal/network/names"
	"github.com/berth-scheduler/berth/fingerprint"
	"github.com/berth-scheduler/berth/internal/base/durable"
	"github.com/berth-scheduler/berth/internal/base/keylock"
	"github.com/berth-scheduler/berth/internal/base/retry"
	"github.com/berth-scheduler/berth/internal/resource/cni"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const (
	// attempts is how often a network's ADD is tried.
	attempts = 3
	// undoLimit bounds the clean-up after a failed Up.
	undoLimit = 5 * time.Minute
)

// Manager sets up and tears down the networks of a node's allocations. It is
// safe for concurrent use on different attachments.
type Manager struct {
	// BeforeBridge is called before an allocation joins the bridge, and AfterNAT once
	// one has rules that track connections. Set them before the first Up.
	BeforeBridge, AfterNAT func()

	config fingerprint.Config
	log    hclog.Logger
	// retryDelay is the shortest pause between attempts, and half the longest. A network's file is awaited for twice that.
	retryDelay time.Duration
	gates      gates
	firewall   *firewall.Firewall
	balancer   *balancer.Balancer
	exposed    exposedPaths
	bridge     bridge
	devices    devices

	closedNetworks *closedNetworks
	trying         keylock.Locks[string] // by mode
	firstLeases    firstLeases
	collections    collections
	names          func() *names.Keeper

	// untaggedBranches lets tests run on a kernel without VLAN links.
	untaggedBranches bool
}

// New returns a Manager that keeps its files under config.StateDir. It does not touch the host.
func New(config fingerprint.Config, log hclog.Logger) *Manager {
	config = config.WithDefaults()
	subnets := cni.ParseSubnets(config.BridgeSubnet, config.BridgeSubnetIPv6)
	m := &Manager{
		BeforeBridge: func() {}, AfterNAT: func() {}, config: config, log: log, retryDelay: time.Second,
		bridge:  bridge{layout: Layout{Subnets: subnets}, planned: map[string]bool{}},
		devices: devices{loans: durable.Dir[loan]{Path: filepath.Join(config.StateDir, "network", "loans"), Format: format}, log: log},
	}
	m.firstLeases.byMode = map[string]*firstLease{}
	m.closedNetworks = newClosedNetworks(config.StateDir, log)
	m.firewall = m.newFirewall()
	m.names = sync.OnceValue(m.resumeNames)
	m.balancer = m.newBalancer()
	return m
}

// Up makes the namespace and attaches its networks, recording their results in a.
// It first removes whatever an earlier Up of a left. If it fails, it undoes its
// work; call Down all the same, in case that failed too. See diagnose for who is blamed.
func (m *Manager) Up(ctx context.Context, a *Attachment) ([]structs.AllocNetwork, error) {
	if a == nil {
		return nil, nil
	}
	if err := a.check(); err != nil {
		return nil, err
	}
	if _, err := os.Stat(a.dir()); err == nil {
		if err := m.tearDown(ctx, a); err != nil {
			return nil, fmt.Errorf("remove an earlier set-up: %w", err)
		}
	}
	if err := m.refuseForeign(ctx, a); err != nil {
		m.bridge.release(a.ContainerID)
		return nil, err
	}
	statuses, err := m.setUp(ctx, a)
	if err != nil {
		statuses, err = m.diagnose(ctx, a, err)
	}
	if err != nil {
		undo, cancel := context.WithTimeout(context.WithoutCancel(ctx), undoLimit)
		defer cancel()
		return nil, errors.Join(err, m.Down(undo, a))
	}
	for _, network := range a.Networks {
		m.closedNetworks.forget(network.Mode)
	}
	return statuses, nil
}

func (m *Manager) setUp(ctx context.Context, a *Attachment) ([]structs.AllocNetwork, error) {
	lock, err := m.lock(ctx, a)
	if err != nil {
		return nil, err
	}
	defer unlock(lock)
	if err := a.saveSpare(); err != nil {
		return nil, err
	}
	if err := createNamespace(a.NamespacePath); err != nil {
		return nil, a.namespaceError(err)
	}
	if err := m.firewall.Enter(a.ContainerID, a.NamespacePath); err != nil {
		return nil, err
	}
	var statuses []structs.AllocNetwork
	for i := range a.Networks {
		network := &a.Networks[i]
		status, err := withRoutes(a.NamespacePath, network, func() (structs.AllocNetwork, error) { return m.attach(ctx, a, network, lock) })
		if err != nil {
			return nil, fmt.Errorf("set up network %s: %w", network.Mode, err)
		}
		if err := limitBandwidth(a.NamespacePath, status.InterfaceName, network.Bandwidth); err != nil {
			return nil, fmt.Errorf("set up network %s: %w", network.Mode, &attachError{network, err})
		}
		// This follows the routes, which tell whether the answers from a mapped port return through the host.
		if err := m.expose(ctx, a, network, &status); err != nil {
			return nil, fmt.Errorf("set up network %s: %w", network.Mode, &attachError{network, err})
		}
		if err := announce(a.NamespacePath, status.InterfaceName, network.Claims); err != nil {
			m.log.Warn("cannot announce pool addresses; neighbours may be slow to find them", "alloc_id", a.ContainerID, "error", err)
		}
		statuses = append(statuses, status)
	}
	return statuses, m.joinServices(a, statuses)
}

// attach adds one network. A failed ADD can leave an interface that the next would refuse,
// so it is undone between attempts. Later errors may still come of leftovers, so the first is returned.
func (m *Manager) attach(ctx context.Context, a *Attachment, network *Network, lock *os.File) (structs.AllocNetwork, error) {
	if network.ENI != nil {
		return m.attachENI(ctx, a, network)
	}
	c, err := m.newChain(a, network, lock)
	if err != nil {
		return structs.AllocNetwork{}, err
	}
	if network.Bridge != "" {
		m.BeforeBridge()
	}
	var first error
	for attempt := 1; ; attempt++ {
		status, err := c.add(ctx)
		if err == nil {
			return status, nil
		}
		first = cmp.Or(first, err)
		if attempt == attempts || a.lastTry || network.hung || ctx.Err() != nil {
			return status, first
		}
		c.log.Warn("network set-up failed; trying again", "attempt", attempt, "error", err)
		if errUndo := c.del(ctx); errUndo != nil {
			return status, errors.Join(first, errUndo)
		}
		if !retry.Sleep(ctx, m.retryDelay+rand.N(m.retryDelay)) {
			return status, errors.Join(first, ctx.Err())
		}
	}
}

// Down removes whatever exists of a, last network first. It stops at a failure,
// so an address that is still attached is never freed: repeat it until it succeeds.
func (m *Manager) Down(ctx context.Context, a *Attachment) error {
	if a == nil {
		return nil
	}
	if err := a.check(); err != nil {
		return err
	}
	if err := m.tearDown(ctx, a); err != nil {
		return err
	}
	m.bridge.release(a.ContainerID)
	return nil
}

func (m *Manager) tearDown(ctx context.Context, a *Attachment) error {
	lock, err := m.lock(ctx, a)
	if err != nil {
		return err
	}
	defer unlock(lock)
	if len(a.Networks) > 0 && !isNamespace(a.NamespacePath) {
		// Plugins clean up more in an empty namespace than without one.
		if err := createNamespace(a.NamespacePath); err != nil {
			m.log.Debug("tearing down without a namespace", "alloc_id", a.ContainerID, "error", err)
		}
	}
	for i := range slices.Backward(a.Networks) {
		if err := m.detach(ctx, a, &a.Networks[i], lock); err != nil {
			return fmt.Errorf("tear down network %s: %w", a.Networks[i].Mode, err)
		}
	}
	m.firewall.Leave(a.ContainerID)
	m.leaveServices(a)
	if err := removeNamespace(a.NamespacePath); err != nil {
		return err
	}
	m.names().Remove(a.ContainerID)
	return os.RemoveAll(a.dir())
}

func (m *Manager) detach(ctx context.Context, a *Attachment, network *Network, lock *os.File) error {
	if err := m.unexpose(ctx, a, network); err != nil {
		return err
	}
	if network.ENI != nil {
		return m.detachENI(a, network)
	}
	c, err := m.newChain(a, network, lock)
	if err != nil {
		return err
	}
	if left, err := c.leave(); left || err != nil {
		return err
	}
	return c.del(ctx)
}

// Intact returns nil if the kernel still holds what Up made: the namespace, and
// in it each network's interface, up and with its addresses. It does not use
// CNI's CHECK, which some reference plugins fail on healthy attachments.
func (m *Manager) Intact(a *Attachment) error {
	if a == nil {
		return nil
	}
	if err := a.check(); err != nil {
		return err
	}
	if !isNamespace(a.NamespacePath) {
		return fmt.Errorf("the network namespace %s is gone", a.NamespacePath)
	}
	for i := range a.Networks {
		if err := a.Networks[i].intact(a.NamespacePath); err != nil {
			return fmt.Errorf("network %s: %w", a.Networks[i].Mode, err)
		}
	}
	return nil
}

func (n *Network) intact(namespace string) error {
	if n.Result == nil {
		return errors.New("its set-up did not finish")
	}
	status, err := n.status(n.Result)
	if err != nil {
		return err
	}
	return checkInterface(namespace, status.InterfaceName, status.Addresses)
}
