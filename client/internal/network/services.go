package network

import (
	"context"
	"errors"
	"net/netip"

	"github.com/berth-scheduler/berth/client/internal/network/balancer"
	"github.com/berth-scheduler/berth/client/internal/network/firewall"
	"github.com/berth-scheduler/berth/client/internal/network/mirror"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// serviceKernel is the host as the balancer acts on it.
type serviceKernel struct {
	*firewall.Firewall
	bridge string
}

func (serviceKernel) Forget(namespace string, stale func(dialled, target netip.AddrPort) bool) error {
	return firewall.ForgetBalanced(namespace, stale)
}

func (m *Manager) newBalancer() *balancer.Balancer {
	return balancer.New(serviceKernel{m.firewall, m.config.BridgeName}, m.log)
}

// Balancing returns the consumer that keeps virtual addresses and upstreams up to date on a node.
func (m *Manager) Balancing(nodeID string) mirror.Consumer {
	m.balancer.SetNode(nodeID)
	return m.balancer.Apply
}

// RunServices moves flows off instances that are gone, and serves exposed paths, until ctx ends.
func (m *Manager) RunServices(ctx context.Context) {
	m.balancer.Run(ctx)
	m.exposed.stopAll()
}

// joinServices gives an allocation whose networks are up its virtual addresses and what its connect blocks ask for.
func (m *Manager) joinServices(a *Attachment, statuses []structs.AllocNetwork) error {
	if len(a.Networks) == 0 {
		return nil
	}
	return errors.Join(m.balancer.Join(a.member(statuses)), m.exposed.start(a, m.log))
}

// rejoinServices is joinServices for networks whose results are in their journals. It passes over a set-up that did not finish.
func (m *Manager) rejoinServices(a *Attachment) error {
	var statuses []structs.AllocNetwork
	for i := range a.Networks {
		status, attached := m.savedStatus(a, &a.Networks[i])
		if !attached && i == 0 {
			return nil
		}
		statuses = append(statuses, status)
	}
	return m.joinServices(a, statuses)
}

func (m *Manager) leaveServices(a *Attachment) {
	m.exposed.stop(a.ContainerID)
	if err := m.balancer.Leave(a.ContainerID); err != nil {
		m.log.Warn("cannot update the services after an allocation has left; will try again", "alloc_id", a.ContainerID, "error", err)
	}
}

func (a *Attachment) member(statuses []structs.AllocNetwork) balancer.Member {
	first := &a.Networks[0]
	member := balancer.Member{AllocID: a.ContainerID, Namespace: a.NamespacePath, BridgeFirst: first.Bridge != "", Connect: a.Connect}
	for i, status := range statuses {
		member.OnBridge = member.OnBridge || a.Networks[i].Bridge != ""
		for _, address := range status.Addresses {
			member.Addresses = append(member.Addresses, address)
			member.Interfaces = append(member.Interfaces, status.InterfaceName)
		}
	}
	if member.BridgeFirst || len(member.Addresses) == 0 {
		member.ViaHost = member.BridgeFirst
		return member
	}
	way := findPath(a.NamespacePath, member.Interfaces[0], member.Addresses[0].Addr())
	member.ViaHost, member.Apart = way.returns, way.apart
	// Callers of a mapped port may be given the host's address, wherever they are.
	if len(first.PortMappings) == 0 || way.returns && !first.pluginMapsPorts() {
		member.HostSource = way.source
	}
	return member
}

func (n *Network) pluginMapsPorts() bool {
	definition, err := n.definition()
	return err == nil && mapperOf(definition) == byPlugin
}
