package rpc

//go:generate go tool msgp -file disk.go -o disk_gen.go -io=false -tests=false

import structs "github.com/berth-scheduler/berth/nomad-structs"

//msgp:replace structs.DataClaim with:uint8

var (
	// ReviewEnded tells a node which of its ended allocations are still wanted.
	ReviewEnded = newMethod[EndedRequest, Ended]("Node.ReviewEnded")
	// FindDisk tells a node where one of its allocations gets a predecessor's ephemeral disk.
	FindDisk = newMethod[DiskRequest, DiskSource]("Node.FindDisk")
)

// EndedRequest names ended allocations whose directories a node has.
type EndedRequest struct {
	Credentials Credentials
	IDs         []string
}

// Ended is the answer to an EndedRequest.
type Ended struct {
	Cluster string // as in a Lease
	// Listed has those that the servers still list, by ID.
	Listed map[string]structs.DataClaim
}

// DiskRequest names an allocation that has yet to take over an ephemeral disk.
type DiskRequest struct {
	Credentials Credentials
	AllocID     string
}

// DiskSource is the allocation that has the data.
type DiskSource struct {
	AllocID, NodeID, NodeName string // empty if there is none
	// Absent says why the data is not to be had, and Wait why not yet. If both are empty, it is ready.
	Absent, Wait string
}

// CopyRequest asks for the ephemeral disk that FindDisk has found on another node.
type CopyRequest struct {
	Credentials Credentials
	AllocID     string
	FromAlloc   string
	// Resume says how much the node has already. Only nodes read it.
	Resume string
}
