package ipam

import structs "github.com/berth-scheduler/berth/nomad-structs"

// Serves reports whether a pool may give an address to an allocation on a node.
func Serves(pool *structs.IPPool, node *structs.Node) bool {
	network := node.Network(pool.Network)
	return network != nil && network.TakesAddresses && Covers(pool, node)
}

// Reaches keeps a cloud's subnets to the ENIs of their VPC, and those ENIs to them.
func Reaches(pool *structs.IPPool, node *structs.Node) bool {
	if pool.Network == structs.NetworkModeENI && node.ENI != nil && node.ENI.Way != structs.ENIDevice {
		return pool.Subnet != "" && node.Cloud != nil && pool.VPC == node.Cloud.VPC
	}
	return pool.Subnet == ""
}

// Covers is Serves, apart from the node's CNI file: the pool reaches the node, and is for its zone or for all.
func Covers(pool *structs.IPPool, node *structs.Node) bool {
	return Reaches(pool, node) && (pool.Zone == "" || pool.Zone == node.Zone)
}
