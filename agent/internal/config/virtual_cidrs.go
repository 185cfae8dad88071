package config

import (
	"net/netip"

	"github.com/berth-scheduler/berth/internal/resource/directory"
	"github.com/berth-scheduler/berth/internal/spec/document"
	"github.com/berth-scheduler/berth/internal/spec/document/rule"
)

const virtualKey = "server.virtual_cidrs"

// virtualCIDRs is the rule of the ranges of virtual addresses. A family that it leaves out has its default.
func (c *Config) virtualCIDRs(d *rule.Decoder, key string, v document.Value) {
	var given []netip.Prefix
	rule.Each(rule.Parsed(parseClusterCIDR, func(cidr netip.Prefix) { given = append(given, cidr) }))(d, key, v)
	ranges := directory.DefaultRanges()
	for i, cidr := range given {
		if i > 1 || i == 1 && given[0].Addr().Is4() == cidr.Addr().Is4() {
			d.Failf(d.Origins[virtualKey], "%s has %v: keep one subnet of each family", virtualKey, given)
			return
		}
		if cidr.Addr().Is4() {
			ranges.V4 = cidr
		} else {
			ranges.V6 = cidr
		}
	}
	if err := ranges.Check(); err != nil {
		d.Failf(d.Origins[virtualKey], "%s: %v", virtualKey, err)
	}
	c.Server.VirtualRanges = &ranges
}

// checkVirtualCIDRs keeps the cluster network apart from the virtual addresses.
func (c *Config) checkVirtualCIDRs(d *rule.Decoder) {
	if c.Server.ClusterNetwork == nil {
		return
	}
	ranges := directory.DefaultRanges()
	if c.Server.VirtualRanges != nil {
		ranges = *c.Server.VirtualRanges
	}
	for _, cidr := range c.Server.ClusterNetwork.CIDRs {
		for _, virtual := range ranges.Prefixes() {
			if cidr.Overlaps(virtual) {
				d.Failf(d.Origins["server.cluster_network.cidrs"],
					"the cluster network %s overlaps the virtual addresses %s: change it, or %s", cidr, virtual, virtualKey)
			}
		}
	}
}
