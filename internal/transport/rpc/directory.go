package rpc

import (
	"github.com/berth-scheduler/berth/internal/resource/directory"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

//go:generate go tool msgp -file directory.go -o directory_gen.go -io=false -tests=false

var (
	// AwaitListing returns once the servers have an allocation's addresses.
	AwaitListing = newMethod[ListingRequest, Listing]("Node.AwaitListing")
	// AwaitWithdrawal returns once the nodes that listen to the directory no longer send calls to some instances.
	AwaitWithdrawal = newMethod[WithdrawalRequest, Withdrawal]("Node.AwaitWithdrawal")
	// AwaitListeners is AwaitWithdrawal for the nodes that listen to one server.
	AwaitListeners = newMethod[Listing, Withdrawal]("Server.AwaitListeners")
)

// FeedRequest asks for the changes to the directory after a position, which may be zero.
type FeedRequest struct {
	Credentials Credentials
	After       directory.Position
}

// ListingRequest names an allocation, and the addresses that its node is reporting.
type ListingRequest struct {
	Credentials Credentials
	AllocID     string
	Networks    []structs.AllocNetwork
}

// Listing has a position of the directory. Its Index is 0 while the cluster has none.
type Listing struct{ Position directory.Position }

// WithdrawalRequest names instances that their node has withdrawn.
type WithdrawalRequest struct {
	Credentials Credentials
	Instances   []directory.InstanceKey
}

// Withdrawal says whether any node had to be waited for.
type Withdrawal struct{ Awaited bool }
