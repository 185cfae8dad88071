package structs

import "net/netip"

// Values of ClusterNetwork.Backend.
const (
	ClusterBackendWireGuard = "wireguard"
	ClusterBackendVXLAN     = "vxlan"
	ClusterBackendNone      = "none" // the operator routes the nodes' blocks
)

// ClusterNetwork is the address space from which each node gets the subnets of its bridge.
type ClusterNetwork struct {
	CIDRs      []netip.Prefix // at most one of each family
	NodeMaskV4 int
	NodeMaskV6 int
	Backend    string
}
