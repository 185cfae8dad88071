package network

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"go4.org/netipx"

	"github.com/berth-scheduler/berth/client/internal/alloc/nodefault"
	"github.com/berth-scheduler/berth/internal/resource/cni"
	"github.com/berth-scheduler/berth/internal/resource/ipam"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// claimsOn returns the reserved addresses that an allocation holds on one network,
// but for one that stands for a MAC address, which the plugins know already.
func claimsOn(alloc *structs.Allocation, mode string) []structs.AllocatedAddress {
	var claims []structs.AllocatedAddress
	for _, claim := range alloc.Addresses {
		if claim.Network == mode && (claim.Pool != "" || ipam.MACOf(claim.Address.Addr()) == nil) {
			claims = append(claims, claim)
		}
	}
	return claims
}

// withClaims returns the definition that hands the claimed addresses to its plugins.
func withClaims(definition *cni.Network, claims []structs.AllocatedAddress) (*cni.Network, error) {
	var pooled []structs.AllocatedAddress
	var ranged []netip.Addr
	for _, claim := range claims {
		if claim.Pool == "" {
			ranged = append(ranged, claim.Address.Addr())
		} else {
			pooled = append(pooled, claim)
		}
	}
	definition, err := withRanged(definition, ranged)
	if err != nil {
		return nil, err
	}
	return withPooled(definition, pooled)
}

// withRanged passes on addresses from the file's own ranges.
func withRanged(definition *cni.Network, addresses []netip.Addr) (*cni.Network, error) {
	if len(addresses) == 0 || definition.NeedsAddresses() { // The latter has them from the job's argument IP.
		return definition, nil
	}
	sets := definition.RangeSets()
	for _, address := range addresses {
		if !structs.InRanges(sets, address) { // The fingerprint sees the change too.
			return nil, nodefault.Mark(fmt.Errorf("its file has changed, and no longer has the address %s", address))
		}
	}
	return definition.WithRequests(addresses)
}

func withPooled(definition *cni.Network, claims []structs.AllocatedAddress) (*cni.Network, error) {
	if len(claims) == 0 {
		return definition, nil
	}
	if !definition.TakesAddresses() {
		return nil, fmt.Errorf(`no plugin can be given the address %s of pool %q: `+
			`add "capabilities": {"ips": true} to the one with the "ipam" section`,
			claims[0].Address.Addr(), claims[0].Pool)
	}
	return definition.WithGateways(claims)
}

func (n *Network) routesBySource() bool {
	definition, err := n.definition()
	return err == nil && definition.RoutesBySource() // An ENI has no conflist.
}

// ips is the value of CNI's ips capability.
func (n *Network) ips() []netip.Prefix {
	var ips []netip.Prefix
	for _, claim := range n.Claims {
		if claim.Pool != "" {
			ips = append(ips, claim.Address)
		}
	}
	return ips
}

// checkClaims returns nil if the plugins used every claimed address. One that chose
// its own could have chosen another allocation's.
func (n *Network) checkClaims(raw json.RawMessage, status structs.AllocNetwork) error {
	result, err := parseResult(raw)
	if err != nil {
		return err
	}
	for _, claim := range n.Claims {
		address := claim.Address.Addr()
		used := slices.ContainsFunc(status.Addresses, func(p netip.Prefix) bool { return p.Addr() == address })
		if claim.Pool == "" {
			if !used {
				err = errors.Join(err, fmt.Errorf("its plugins gave the allocation %v, not the address %s that is reserved for it",
					status.Addresses, address))
			}
			continue
		}
		if !used {
			err = errors.Join(err, fmt.Errorf("its plugins gave the allocation %v, not the address %s of pool %q: "+
				"use an IPAM plugin that honours the ips capability, such as static", status.Addresses, address, claim.Pool))
		}
		for _, ip := range result.IPs {
			if gateway, _ := netipx.FromStdIP(ip.Gateway); gateway == address {
				err = errors.Join(err, fmt.Errorf("its plugins use the address %s of pool %q as the gateway: "+
					"make it the pool's gateway, or exclude it",
					address, claim.Pool))
			}
		}
	}
	return err
}
