package cni

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/containernetworking/cni/libcni"
)

// Needs is what a network's reference plugins need of the host, as far as its file tells.
type Needs struct {
	// Mistakes are the settings that a plugin refuses on any host.
	Mistakes []string
	Kernel   []KernelFeature
	Masters  []Master
	Devices  []Device
	Bridges  []HostBridge
	Filters  []Filter
	// StacksOn names the allocation's own interface that the plugin Stacker takes as its master.
	StacksOn, Stacker string
	// Routed are the subnets that the host routes to the allocations.
	Routed []netip.Prefix
	// DHCPSockets are where the dhcp plugin calls its daemon.
	DHCPSockets []string
	// ResolvConfs are the files from which host-local reads DNS settings.
	ResolvConfs []string
	// NATChains are the chains of iptables' nat table to which portmap jumps, and which others must make.
	NATChains []string
	// Sysctls are the keys that tuning sets.
	Sysctls []string
	// Unique names what the file gives to every allocation although only one can have it.
	Unique []string
	// MAC is the address that the interface ends up with, if the file fixes it.
	MAC string
}

// KernelFeature is a part of the kernel that may be left out of a build.
type KernelFeature struct {
	Kind FeatureKind
	Name string
}

// FeatureKind is a kind of KernelFeature.
type FeatureKind uint8

const (
	LinkType FeatureKind = iota
	BridgeVLANs
	TokenBucket
	// Redirect is tc's way of passing what arrives on one link to another.
	Redirect
	RoutingRules
	TunDevice
	// Sysctl is a path below /proc/sys that a new network namespace can write.
	Sysctl
)

// Master is a host interface on which a plugin stacks the allocation's.
type Master struct {
	// Name is empty for the interface of the default route.
	Name string
	Type string // macvlan, ipvlan or vlan
	Mode string
	VLAN int
	MTU  int // 0 takes the master's
}

// Passthru reports whether the allocation receives all of the master's traffic.
func (m Master) Passthru() bool { return m.Type == "macvlan" && m.Mode == "passthru" }

// Device is a host interface that moves into the allocation. The first field that is set selects it.
type Device struct {
	Name       string `json:"device"`
	MAC        string `json:"hwaddr"`
	KernelPath string `json:"kernelpath"`
	PCIAddress string `json:"pciBusID"`
}

// HostBridge is a bridge that the bridge plugin joins, and makes if it is missing.
type HostBridge struct {
	Name string
	// IsGateway is set if it gets the address of the allocations' gateway.
	IsGateway bool
	// Gateways are those addresses, as far as the file has them. With Force they replace those that it has.
	Gateways []netip.Prefix
	Force    bool
}

// Filter is a use of the host's packet filter.
type Filter struct {
	Plugin string
	// Setting is the key that asks for it, unless it is the plugin's whole job.
	Setting string
	// Backend is iptables, nftables or firewalld, or empty if the plugin chooses.
	Backend string
	IPv6    bool
}

// Needs works out what the network needs. Call it on the result of Expand.
func (n *Network) Needs() Needs {
	s := survey{network: n}
	s.pools, _ = n.Pools() // Whoever counts the addresses reports the error.
	for _, s.plugin = range n.Plugins {
		if read := referencePlugins[s.plugin.Network.Type]; read != nil {
			read(&s)
		}
		if read := ipamPlugins[s.plugin.Network.IPAM.Type]; read != nil {
			read(&s)
		}
		s.chained = true
	}
	if slices.Equal(n.Programs(), []string{"loopback"}) {
		s.mistakef("it gives an allocation no interface: use network mode none, or add a plugin that makes one")
	}
	return s.Needs
}

// IsReference reports whether Needs knows all that the plugin, with its IPAM plugin, needs.
func IsReference(plugin *libcni.PluginConfig) bool {
	ipam := plugin.Network.IPAM.Type
	return referencePlugins[plugin.Network.Type] != nil && (ipam == "" || ipamPlugins[ipam] != nil)
}

// survey collects a network's needs, one plugin after another.
type survey struct {
	Needs
	network *Network
	pools   []Pool
	plugin  *libcni.PluginConfig
	// chained is set once an earlier plugin has given a result.
	chained bool
	// maker is the type of the plugin that made the interface, and so is stacked if that is no veth.
	maker, stacked string
	// mtu is the last that a plugin set.
	mtu int
}

// decode reads the plugin's settings as the plugin does, and reports whether it could.
func (s *survey) decode(settings any) bool {
	err := json.Unmarshal(s.plugin.Bytes, settings)
	if err != nil {
		s.mistakef("%v", wrongType(err))
	}
	return err == nil
}

func wrongType(err error) error {
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		key := strings.TrimPrefix(wrong.Field, "vethSettings.") // An embedded type is no key of the file.
		return fmt.Errorf("%s cannot be a JSON %s: correct it", key, wrong.Value)
	}
	return err
}

func (s *survey) mistakef(format string, args ...any) {
	s.Mistakes = append(s.Mistakes, s.plugin.Network.Type+": "+fmt.Sprintf(format, args...))
}

func (s *survey) needKernel(kind FeatureKind, name string) {
	if feature := (KernelFeature{kind, name}); !slices.Contains(s.Kernel, feature) {
		s.Kernel = append(s.Kernel, feature)
	}
}

func (s *survey) needFilter(setting, backend string) {
	ipv6 := slices.ContainsFunc(s.pools, func(pool Pool) bool {
		return slices.ContainsFunc(pool.Subnets(), func(subnet netip.Prefix) bool { return subnet.Addr().Is6() })
	})
	s.Filters = append(s.Filters, Filter{Plugin: s.plugin.Network.Type, Setting: setting, Backend: backend, IPv6: ipv6})
}

// gateways returns those of the plugin's host-local ranges, with their subnets' lengths.
func (s *survey) gateways() []netip.Prefix {
	var gateways []netip.Prefix
	for _, pool := range s.pools {
		if pool.Plugin != s.plugin {
			continue
		}
		for _, r := range slices.Concat(pool.sets...) {
			gateways = append(gateways, netip.PrefixFrom(r.gateway, r.subnet.Bits()))
		}
	}
	return gateways
}
