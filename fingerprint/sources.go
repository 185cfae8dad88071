package fingerprint

import (
	"context"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/berth-scheduler/berth/fingerprint/internal/probe"
	"github.com/berth-scheduler/berth/internal/base/version"
	"github.com/berth-scheduler/berth/internal/resource/cni"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const cniSource = "cni"

// probes adapts the probes of a host to layers.
type probes struct {
	config     Config
	root       fs.FS
	cpu        probe.CPU
	disk       probe.Disk
	cni        probe.CNI
	interfaces probe.Interfaces

	listeners   probe.Listeners
	allocations Allocations

	inventory probe.Inventory
	// linkEvents is nil unless the watcher runs. outdated is set while inventory may have missed a change.
	linkEvents *probe.LinkEvents
	outdated   bool
	// hostLayer was worked out from hostLinks.
	hostLayer Layer
	hostLinks []probe.Link
}

// sources lists the probes in the order in which they run.
func (p *probes) sources() []*source {
	const conntrackTicks = 4
	return []*source{
		{name: "agent", run: p.agentLayer},
		{name: "host", run: p.systemLayer},
		{name: "cpu", run: p.cpuLayer},
		{name: "memory", run: p.memoryLayer},
		{name: "disk", run: p.diskLayer},
		{name: "conntrack", every: conntrackTicks, run: p.conntrackLayer},
		{name: "interfaces", every: 1, run: p.readLinks},
		// The CNI files tell which interfaces serve allocations, and so are not the host's.
		{name: cniSource, every: 1, run: p.cniLayer},
		{name: "host networks", every: 1, run: p.hostNetworkLayer},
		{name: "listeners", every: 1, run: p.listenerLayer},
	}
}

func newProbes(config Config, allocations Allocations) *probes {
	root := os.DirFS("/")
	allocations = allocations.withDefaults()
	p := &probes{
		config: config,
		root:   root,
		cpu:    probe.CPU{Root: root},
		disk:   probe.Disk{Root: root, AllocDir: config.AllocDir},
		cni: probe.CNI{
			Bridge: cni.Bridge{
				Device:   config.BridgeName,
				Subnets:  cni.ParseSubnets(config.BridgeSubnet, config.BridgeSubnetIPv6),
				StateDir: config.StateDir,
			},
			ConfigDir:   config.CNIConfigDir,
			PluginPath:  filepath.SplitList(config.CNIPath),
			Privileged:  probe.Privileged(),
			Owns:        allocations.Owns,
			InUse:       allocations.UsesNetwork,
			AwaitsLease: allocations.AwaitsLease,
			Root:        root,
		},
		interfaces: probe.Interfaces{Root: root, Default: config.NetworkInterface, PreferIPv6: config.PreferredAddressFamily == "ipv6"},
	}
	p.allocations = allocations
	p.listeners = probe.Listeners{
		Ephemeral: probe.EphemeralPorts(root),
		Holders:   probe.Processes{Owns: allocations.Owns, Runs: allocations.Runs}.Holders,
	}
	p.cni.Configured = p.cni.Bridge.Subnets
	p.interfaces.ForAllocations = p.cni.OwnsInterface
	p.interfaces.HostNetworks = config.HostNetworks
	return p
}

func (p *probes) agentLayer(context.Context, bool) (Layer, error) {
	attributes := map[string]string{
		"berth.version":             version.Number,
		"nomad.version":             version.Nomad,
		"nomad.service_discovery":   "true",
		"nomad.bridge.hairpin_mode": strconv.FormatBool(p.config.BridgeHairpinMode),
	}
	return Layer{Attributes: attributes}, nil
}

func (p *probes) systemLayer(context.Context, bool) (Layer, error) {
	attributes, err := probe.Host(p.root)
	return Layer{Attributes: attributes}, err
}

func (p *probes) cpuLayer(context.Context, bool) (Layer, error) {
	cpu, attributes, err := p.cpu.Probe()
	return Layer{CPU: cpu, Attributes: attributes}, err
}

func (p *probes) memoryLayer(context.Context, bool) (Layer, error) {
	bytes, err := probe.Memory(p.root)
	return Layer{
		Memory:     structs.NodeMemory{MemoryMB: bytes >> 20},
		Attributes: map[string]string{"memory.totalbytes": strconv.FormatInt(bytes, 10)},
	}, err
}

func (p *probes) diskLayer(context.Context, bool) (Layer, error) {
	disk, attributes, err := p.disk.Probe()
	return Layer{Disk: disk, Attributes: attributes}, err
}

func (p *probes) conntrackLayer(context.Context, bool) (Layer, error) {
	return Layer{Attributes: probe.Conntrack(p.root)}, nil
}

// readLinks adds nothing to the node itself. It serves the two probes that follow it.
func (p *probes) readLinks(_ context.Context, fresh bool) (Layer, error) {
	changed := p.linkEvents == nil || p.linkEvents.Happened()
	if !changed && !fresh && !p.outdated {
		return Layer{}, nil // A listing costs as much as there are allocations.
	}
	inventory, err := probe.ReadInventory()
	p.outdated = err != nil
	if err == nil {
		p.inventory = inventory
	}
	return Layer{}, err
}

// followLinks has readLinks wait for the kernel's events until stop is called. Without them it reads on every pass.
func (p *probes) followLinks() (stop func()) {
	events, err := probe.WatchLinks()
	if err != nil {
		return func() {}
	}
	p.linkEvents, p.outdated = events, true
	return events.Close
}

func (p *probes) cniLayer(ctx context.Context, fresh bool) (Layer, error) {
	report, err := p.cni.Probe(ctx, p.inventory, fresh)
	return Layer{Networks: report.Networks, NetworkFaults: report.Faults, Attributes: report.Attributes}, err
}

func (p *probes) hostNetworkLayer(_ context.Context, fresh bool) (Layer, error) {
	links := p.inventory.Links
	if !fresh && reflect.DeepEqual(links, p.hostLinks) {
		return p.hostLayer, nil // Templates are costly to evaluate.
	}
	network, interfaces, err := p.interfaces.Probe(links)
	if err != nil {
		return Layer{}, err
	}
	p.hostLinks = links
	p.hostLayer = Layer{
		Networks:   []structs.NodeNetwork{network},
		Interfaces: interfaces,
		Attributes: map[string]string{"unique.network.ip-address": network.IP.String()},
	}
	return p.hostLayer, nil
}

func (p *probes) listenerLayer(context.Context, bool) (Layer, error) {
	sockets, err := probe.Sockets()
	if err != nil {
		return Layer{}, err
	}
	sockets = slices.DeleteFunc(sockets, func(socket probe.Socket) bool { return !p.onHostNetwork(socket.Address) })
	ports := sync.OnceValue(p.allocations.HostPorts)
	allocated := func(port int) bool { return ports()[port] }
	return Layer{Listeners: p.listeners.Update(time.Now(), sockets, allocated)}, nil
}

// onHostNetwork reports whether a socket on the address could be in the way of an allocation's port.
func (p *probes) onHostNetwork(address netip.Addr) bool {
	listener := structs.HostListener{Address: address}
	return slices.ContainsFunc(p.hostLayer.Interfaces, func(device structs.HostInterface) bool {
		return slices.ContainsFunc(device.Addresses, func(a structs.HostAddress) bool { return listener.Covers(a.Address) })
	})
}
