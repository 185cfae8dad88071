package network

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"github.com/containernetworking/cni/libcni"

	"github.com/berth-scheduler/berth/client/internal/network/balancer"
	"github.com/berth-scheduler/berth/client/internal/network/firewall"
	"github.com/berth-scheduler/berth/internal/resource/cni"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func (m *Manager) newFirewall() *firewall.Firewall {
	return firewall.New(firewall.Config{Device: m.config.BridgeName, Exclusive: m.gates.of("", "firewall").alone, Log: m.log})
}

// Firewall returns the part of a layout that the rules depend on.
func (l Layout) Firewall() firewall.Bridge {
	return firewall.Bridge{Subnets: l.Subnets, Cluster: l.Cluster, Tunnels: l.Tunnels}
}

func (m *Manager) shareLayout() {
	m.bridge.mu.Lock()
	defer m.bridge.mu.Unlock()
	layout := m.bridge.layout
	m.firewall.SetBridge(layout.Firewall())
	// The firewall keeps what it cannot write, and Problem tells why.
	_ = m.balancer.SetLayout(balancer.Layout{Subnets: layout.Subnets, Cluster: layout.Cluster})
}

// Guard makes the firewall follow the layout and the cluster's other nodes.
// It returns why allocations on the bridge would not work, if a firewall is the cause.
func (m *Manager) Guard(peers firewall.Peers) error {
	m.shareLayout()
	if err := m.firewall.SetPeers(peers); err != nil {
		return err
	}
	return m.firewall.Problem()
}

// ResumeFirewall tells the firewall of the allocations that an earlier agent left attached.
// Call it before Guard and Up, whose first write removes the rules of all others.
func (m *Manager) ResumeFirewall() error {
	if _, err := os.Stat(m.allocsDir()); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	attachments, err := m.savedAttachments()
	if err != nil {
		return err
	}
	running := map[firewall.Owner][]firewall.Endpoint{}
	for _, a := range attachments {
		for i := range a.Networks {
			n := &a.Networks[i]
			status, attached := m.savedStatus(a, n)
			if !attached {
				continue
			}
			e, err := n.exposure(a.NamespacePath, status)
			if err != nil {
				m.log.Warn("cannot restore an allocation's ports", "alloc_id", a.ContainerID, "error", err)
			}
			running[a.owner(n)] = e.endpoints
		}
	}
	_, errLeases := os.Stat(m.bridgeAs(m.Layout()).LeaseDir())
	m.firewall.Resume(errLeases == nil, running)
	for _, a := range attachments {
		err = errors.Join(err, m.firewall.Enter(a.ContainerID, a.NamespacePath))
		for i := range a.Networks {
			if err := m.resumeGuard(a, &a.Networks[i]); err != nil {
				m.log.Error("cannot restore an allocation's network policy", "alloc_id", a.ContainerID, "error", err)
			}
		}
		if err := m.rejoinServices(a); err != nil {
			m.log.Warn("cannot restore the way to an allocation's services", "alloc_id", a.ContainerID, "error", err)
		}
	}
	return err
}

// savedAttachments returns the copies of the attachments whose namespaces exist.
func (m *Manager) savedAttachments() (attachments []*Attachment, err error) {
	allocIDs, err := m.Attached()
	for _, id := range allocIDs {
		dir := filepath.Join(m.allocsDir(), id)
		if !isNamespace(filepath.Join(dir, "netns")) {
			continue
		}
		a, err := spares(dir).Load(spareName)
		if err == nil {
			attachments = append(attachments, a)
		} else if !errors.Is(err, fs.ErrNotExist) {
			m.log.Warn("cannot restore an allocation's ports", "alloc_id", id, "error", err)
		}
	}
	return attachments, err
}

// savedStatus reads a network's addresses from its journal, since the copy precedes the plugins' results.
func (m *Manager) savedStatus(a *Attachment, n *Network) (status structs.AllocNetwork, attached bool) {
	if n.ENI != nil {
		status = structs.AllocNetwork{InterfaceName: n.Interface, Addresses: n.ips()}
		return status, checkInterface(a.NamespacePath, n.Interface, nil) == nil
	}
	c, err := m.newChain(a, n, nil)
	if err != nil {
		return status, false
	}
	done, _ := c.recall()
	status, err = n.status(done.Result)
	return status, err == nil && done.Added == len(c.definition.Plugins)
}

// RunFirewall repairs Berth's rules, and those of CNI plugins, until ctx ends.
func (m *Manager) RunFirewall(ctx context.Context) {
	var loops sync.WaitGroup
	defer loops.Wait()
	loops.Go(func() { m.firewall.Run(ctx) })
	for {
		select {
		case <-ctx.Done():
			return
		case <-m.firewall.Repaired():
		}
		attachments, err := m.savedAttachments()
		for _, a := range attachments {
			err = errors.Join(err, m.rerunRulePlugins(ctx, a))
		}
		if err != nil && ctx.Err() == nil {
			m.log.Warn("cannot restore the firewall rules of CNI plugins", "error", err)
		}
	}
}

// rulePlugins returns the plugins whose ADD does nothing but add the rules that are missing.
func (n *Network) rulePlugins(definition *cni.Network) (plugins []*libcni.PluginConfig) {
	mapsPorts := len(n.PortMappings) > 0 && mapperOf(definition) == byPlugin
	for _, plugin := range definition.Plugins {
		if plugin.Network.Type == "firewall" || plugin.Network.Type == "portmap" && mapsPorts {
			plugins = append(plugins, plugin)
		}
	}
	return plugins
}

// rerunRulePlugins has the firewall and portmap plugins write an attachment's rules again.
func (m *Manager) rerunRulePlugins(ctx context.Context, a *Attachment) error {
	for i := range a.Networks {
		if a.Networks[i].ENI != nil {
			continue
		}
		c, err := m.newChain(a, &a.Networks[i], nil)
		if err == nil && len(c.network.rulePlugins(c.definition)) > 0 {
			err = m.rerunOn(ctx, c)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (m *Manager) rerunOn(ctx context.Context, c *chain) error {
	lock, err := m.lockExisting(ctx, c.attachment)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	defer unlock(lock)
	done, _ := c.recall()
	if done.Added < len(c.definition.Plugins) {
		return nil // It is being set up or torn down.
	}
	for _, plugin := range c.network.rulePlugins(c.definition) {
		// The chains that all allocations share may be missing too, so the runs go one at a time.
		err := c.gates.of(c.definition.Name, plugin.Network.Type).alone(ctx, func() error {
			_, err := c.addPlugin(ctx, plugin, done.Result)
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}
