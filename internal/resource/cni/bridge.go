package cni

import (
	"encoding/json"
	"net/netip"
	"path/filepath"
	"slices"
)

const bridgeNetwork = "berth"

// Bridge describes the built-in network of mode bridge.
type Bridge struct {
	Device string
	// Subnets holds at most one CIDR for each family.
	Subnets []netip.Prefix
	// Cluster holds the cluster network's ranges, which are routed through the
	// bridge even where another network has the default route.
	Cluster  []netip.Prefix
	MTU      int // 0 leaves it to the kernel
	Hairpin  bool
	StateDir string
}

// ParseSubnets reads the configured subnets of the bridge, which are valid or empty.
func ParseSubnets(texts ...string) []netip.Prefix {
	var subnets []netip.Prefix
	for _, text := range texts {
		if subnet, err := netip.ParsePrefix(text); err == nil {
			subnets = append(subnets, subnet)
		}
	}
	return subnets
}

// Tunnels names the devices that may carry the bridge's traffic to other nodes: VXLAN's, and then WireGuard's two.
func (b Bridge) Tunnels() []string {
	stem := b.Device[:min(len(b.Device), 12)]
	return []string{stem + ".vx", stem + ".w0", stem + ".w1"}
}

// LeaseDir is where host-local keeps the bridge's leases.
func (b Bridge) LeaseDir() string {
	return filepath.Join(b.StateDir, "network", "leases", bridgeNetwork)
}

// Network returns the conflist that attaches an allocation. It has no firewall rules: the
// plugins run iptables dozens of times for each allocation, so the client writes them.
func (b Bridge) Network() (*Network, error) {
	type fields = map[string]any
	var ranges [][]fields
	var routes []fields
	for _, subnet := range b.Subnets {
		ranges = append(ranges, []fields{{"subnet": subnet}})
		routes = append(routes, fields{"dst": netip.PrefixFrom(subnet.Addr(), 0).Masked()})
		if i := slices.IndexFunc(b.Cluster, subnet.Overlaps); i >= 0 && b.Cluster[i] != subnet {
			routes = append(routes, fields{"dst": b.Cluster[i]})
		}
	}
	conflist, err := json.Marshal(fields{
		"cniVersion": "0.4.0", // which old plugins speak too
		"name":       bridgeNetwork,
		"plugins": []fields{{
			"type": "bridge", "bridge": b.Device, "hairpinMode": b.Hairpin, "mtu": b.MTU, "isGateway": true, "forceAddress": true,
			"ipam": fields{"type": HostLocal, "ranges": ranges, "routes": routes, "dataDir": filepath.Dir(b.LeaseDir())},
		}},
	})
	if err != nil {
		return nil, err
	}
	return Parse(conflist)
}
