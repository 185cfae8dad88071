package rpc

import (
	"net/netip"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

//go:generate go tool msgp -file network.go -o network_gen.go -io=false -tests=false

//msgp:binappend netip.Addr netip.Prefix

// WatchNetwork is to the cluster's network what Watch is to allocations.
var WatchNetwork = newMethod[WatchRequest, Topology]("Node.WatchNetwork")

// ReportTunnel tells the servers of a node's keys, and how far it has moved to a new tunnel.
var ReportTunnel = newMethod[TunnelRequest, Empty]("Node.ReportTunnel")

// TunnelRequest replaces the node's last report.
type TunnelRequest struct {
	Credentials Credentials
	// Joined is that of the topology for which the keys were made.
	Joined uint64
	Report structs.TunnelReport
}

// Topology is what a node needs in order to take part in the cluster's network.
type Topology struct {
	Index uint64
	// Network is nil if the cluster has none. Own is then empty, as it is
	// while no block is left for the node.
	Network *structs.ClusterNetwork
	Own     []netip.Prefix
	// Tunnels outranks the network's backend, which is vxlan for as long as that is among them.
	// It is nil until the backend has been wireguard.
	Tunnels *structs.Tunnels
	// Joined changes when the node is purged and registers again.
	Joined uint64
	// Reported is the node's last report of its tunnels.
	Reported structs.TunnelReport
	// Routes has the other nodes whose route changed or, if Complete is set, all of them.
	Routes   []Route
	Complete bool
}

// Route says where a node's blocks are.
type Route struct {
	NodeID string
	CIDRs  []netip.Prefix
	// Endpoint is the first address of the node's default host network.
	Endpoint netip.Addr
	Ends     structs.TunnelEnds
}
