// Package cloud is what the servers need from a cloud, without any cloud's SDK.
package cloud

import (
	"context"
	"net/netip"
)

// Provider is one account and region of a cloud. Lists are whole, but may lag
// behind changes. Errors carry a Fault. It is safe for concurrent use.
type Provider interface {
	// Instances leaves out those that the cloud does not know.
	Instances(ctx context.Context, ids []string) ([]Instance, error)
	Limits(ctx context.Context, instanceType string) (Limits, error)
	Subnets(ctx context.Context, vpc string) ([]Subnet, error)
	Interfaces(ctx context.Context, filter Filter) ([]Interface, error)
	// Branches lists what is associated with a trunk. An account that may use trunks may yet be refused this.
	Branches(ctx context.Context, trunk string) ([]Branch, error)

	// Create returns the same interface when it is repeated with the same token.
	Create(ctx context.Context, request Request) (Interface, error)
	Delete(ctx context.Context, id string) error
	Attach(ctx context.Context, id, instance string, deviceIndex int) error
	Detach(ctx context.Context, attachment string) error
	// DeleteWithInstance has an attached interface deleted when its instance ends.
	DeleteWithInstance(ctx context.Context, id, attachment string) error
	// PermitTrunking must follow the creation of a trunk or a branch.
	PermitTrunking(ctx context.Context, created Interface) error
	Associate(ctx context.Context, id, trunk string, vlan int, token string) (association string, err error)
	Disassociate(ctx context.Context, association string) error

	// VolumeZones returns nothing for an ID that is not of this cloud's form. Its
	// errors carry an errkind.Kind instead.
	VolumeZones(ctx context.Context, externalID string) ([]string, error)
}

// Instance is a virtual machine.
type Instance struct {
	ID string
	// Ending is set from the order to terminate it, and Terminated once that is done.
	Ending, Terminated bool
	Volumes            []string // those that are attached
}

// Limits is what an instance of one type can have attached.
type Limits struct {
	Interfaces int64 // the primary one included
	Branches   int64 // 0 if the type has no trunk, or is not known to
	// Slots is for volumes and, if SlotsShared, for all interfaces but the primary one.
	Slots       int64
	SlotsShared bool
}

// Subnet is an IPv4 subnet of a VPC.
type Subnet struct {
	ID, VPC, Zone string
	CIDR          netip.Prefix
	Gateway       netip.Addr
	Reserved      []netip.Addr // by the cloud itself
	Ready         bool
}

// Filter selects the interfaces that match each field that is set.
type Filter struct {
	ID, VPC, Instance string
	Cluster, Alloc    string // as in Owner
}

// Owner is what an interface's tags say. It is zero for one that is not Berth's.
type Owner struct {
	Cluster, Node, Instance string
	Alloc                   string // empty for a trunk
	Trunk                   string // set for a branch
}

// Interface is a network interface.
type Interface struct {
	ID, MAC, Subnet string
	Account         string
	IsTrunk         bool
	// Addresses has its IPv4 addresses and delegated prefixes.
	Addresses []netip.Prefix
	Owner     Owner
	// Idle is set if it is neither attached nor associated.
	Idle       bool
	Attachment Attachment
}

// Attachment ties an interface to an instance. It is zero if there is none.
type Attachment struct {
	ID, Instance string
	DeviceIndex  int
	// Settled is set unless it is being made or undone.
	Settled             bool
	DeletedWithInstance bool
}

// Branch is an interface's association with a trunk.
type Branch struct {
	Association, Interface string
	VLAN                   int
}

// Request describes an interface to create.
type Request struct {
	Token          string
	Subnet         string
	Address        netip.Addr // zero lets the cloud choose
	SecurityGroups []string
	IsTrunk        bool
	Owner          Owner
}
