package config

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/berth-scheduler/berth/internal/spec/document"
	"github.com/berth-scheduler/berth/internal/spec/document/rule"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// The longest masks that leave room for a gateway and several allocations.
const (
	longestNodeMaskV4 = 29
	longestNodeMaskV6 = 125
)

// clusterNetwork is the rule of the server's cluster_network block.
func (c *Config) clusterNetwork(d *rule.Decoder, key string, v document.Value) {
	if c.Server.ClusterNetwork == nil {
		c.Server.ClusterNetwork = &structs.ClusterNetwork{NodeMaskV4: 24, NodeMaskV6: 64}
	}
	network := c.Server.ClusterNetwork
	rule.Block(rule.Keys{
		"cidrs": rule.Each(rule.Parsed(parseClusterCIDR, func(cidr netip.Prefix) {
			if !slices.Contains(network.CIDRs, cidr) {
				network.CIDRs = append(network.CIDRs, cidr)
			}
		})),
		"node_mask_v4": rule.Integer(&network.NodeMaskV4, 1, longestNodeMaskV4),
		"node_mask_v6": rule.Integer(&network.NodeMaskV6, 1, longestNodeMaskV6),
		"backend":      rule.OneOf(&network.Backend, structs.ClusterBackendWireGuard, structs.ClusterBackendVXLAN, structs.ClusterBackendNone),
		"key_rotation": rule.Duration(&c.Server.TunnelKeyRotation),
	})(d, key, v)
}

func parseClusterCIDR(written string) (netip.Prefix, error) {
	cidr, err := netip.ParsePrefix(written)
	switch {
	case err != nil || cidr.Addr().Is4In6():
		return cidr, fmt.Errorf("%q is not a subnet such as 10.96.0.0/16 or fd00:96::/56", written)
	case cidr != cidr.Masked():
		return cidr, fmt.Errorf("%q is not the start of its subnet: write %q", written, cidr.Masked())
	case !cidr.Addr().IsGlobalUnicast():
		return cidr, fmt.Errorf("%q cannot be routed between hosts: use a private subnet such as 10.96.0.0/16", written)
	}
	return cidr, nil
}

// checkClusterNetwork checks the merged block, and puts IPv4 first.
func (c *Config) checkClusterNetwork(d *rule.Decoder) {
	const key = "server.cluster_network"
	network := c.Server.ClusterNetwork
	if network == nil {
		return
	}
	at := cmp.Or(d.Origins[key+".cidrs"], d.Origins[key])
	if len(network.CIDRs) == 0 {
		d.Failf(at, `%s has no addresses to share out: add cidrs = ["10.96.0.0/16"]`, key)
	}
	slices.SortFunc(network.CIDRs, netip.Prefix.Compare)
	for i, cidr := range network.CIDRs {
		maskKey, mask := key+".node_mask_v4", network.NodeMaskV4
		if cidr.Addr().Is6() {
			maskKey = key + ".node_mask_v6"
			mask = network.NodeMaskV6
		}
		switch {
		case i > 0 && network.CIDRs[i-1].Addr().Is6() == cidr.Addr().Is6():
			d.Failf(at, "%s.cidrs has %s and %s: keep one subnet of each family", key, network.CIDRs[i-1], cidr)
		case mask < cidr.Bits():
			d.Failf(cmp.Or(d.Origins[maskKey], at), "%s cannot hold a node's /%d: widen the subnet, or raise %s", cidr, mask, maskKey)
		}
	}
}
