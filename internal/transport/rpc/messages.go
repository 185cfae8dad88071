package rpc

import structs "github.com/berth-scheduler/berth/nomad-structs"

//go:generate go tool msgp -file messages.go -o messages_gen.go -io=false -tests=false

// Credentials prove which node is speaking. The first registration of an ID
// fixes its secret.
type Credentials struct {
	NodeID string
	Secret string
}

// RegisterRequest announces a node, or a change in its fingerprints.
type RegisterRequest struct {
	Credentials Credentials
	Node        *structs.Node
	// Holding lists the allocations that the node has not released. It takes no
	// new work while the servers do not count one of them.
	Holding []string
	// Cluster is the one that last accepted the node, if any. Another refuses it while it holds something.
	Cluster string
	// IntroToken admits a node that the servers do not know yet. It is never stored, so it has no feature level.
	IntroToken string `msg:",omitempty"`
}

// Lease tells a node when the servers expect to hear from it again.
type Lease struct {
	TTLMillis int64
	Region    string
	Servers   []string // the RPC addresses of all servers
	Cluster   string   // an ID that lasts through a restore on other servers
	// FeatureLevel is the cluster's. The servers drop what a node says above it, so the node says all again when it rises.
	FeatureLevel int
}

// WatchRequest asks for a node's allocations that changed after an index.
// With After zero it is answered at once, with all of them.
type WatchRequest struct {
	Credentials Credentials
	After       uint64
}

// Assignments are allocations that a node must run, or stop and release.
// One that is released already, or may not start yet, is never among them.
type Assignments struct {
	Cluster string // as in a Lease
	Index   uint64
	// Complete is set if these are all of them: the node must then stop
	// whatever else it runs.
	Complete bool
	Allocs   []*structs.Allocation
	Jobs     []*structs.Job // each version that Allocs refer to, once
}

// ReportRequest carries the state of some of a node's allocations.
type ReportRequest struct {
	Credentials Credentials
	Reports     []structs.AllocReport
}

// HealthRequest carries the health of allocations that a deployment or a drain waits for.
type HealthRequest struct {
	Credentials Credentials
	Verdicts    []structs.AllocHealth
}

// Member describes a server to the others.
type Member struct {
	ID           string
	Name         string
	Address      string
	Region       string
	Datacenter   string
	Version      string
	ClusterID    string // empty until it has been in a cluster
	Expect       int
	FeatureLevel int
}

// Greeting is a server's answer to Hello.
type Greeting struct {
	Member    Member
	Started   bool // it has a Raft configuration
	Leader    string
	LastIndex uint64
	// Founders has the servers, itself included, with which it would start a cluster.
	Founders []Member
	// WrappingKeys has the fingerprints of the keys in its key file.
	WrappingKeys []string
}

// Empty is the answer of a method that has nothing to say.
type Empty struct{}
