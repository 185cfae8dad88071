// Package directory describes what every node knows of the service network: services, their instances, the
// allocations that have networks of their own, and the policies between them.
//
// Entries are immutable and shared. Whoever needs a different one makes a copy.
package directory

import (
	"net/netip"
	"strings"
	"time"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

//go:generate go tool msgp -file . -o codec_gen.go -io=false -tests=false

//msgp:binappend netip.Addr netip.Prefix netip.AddrPort

// Identity is what a policy knows of an allocation. Job is the parent of a dispatched or periodic child.
type Identity struct{ Namespace, Job, Group string }

// Workload is an allocation with a network of its own, from its report of addresses until it is vacated.
type Workload struct {
	AllocID, NodeID string
	Identity
	Addresses []Address
	// NodeAddresses are the sources that its traffic may have after the node's NAT.
	NodeAddresses []netip.Addr
	// Declared has its own ports that a port or a service declares, in ascending order.
	Declared []uint16
	Mapped   []Mapping
}

// Address is one of a workload's own.
type Address struct {
	Addr netip.Addr
	Mode string // of its network, such as "bridge" or "cni/lan"
	// Local is set if the address means something only on the workload's node.
	Local bool
}

// Mapping leads from a port of the node to one of the workload's own.
type Mapping struct {
	Host netip.AddrPort
	To   uint16
}

// ServiceKey names a service. Name is in lower case, since DNS does not keep the case.
type ServiceKey struct{ Namespace, Name string }

// KeyOf returns the key of a service whose name may have either case.
func KeyOf(namespace, name string) ServiceKey { return ServiceKey{namespace, strings.ToLower(name)} }

// Service exists while a job declares it or it has an instance.
type Service struct {
	Namespace, Name string // as in its key
	// Virtual has an IPv4 and an IPv6 address, which change only with the ranges. It is empty while the ranges are exhausted.
	Virtual []netip.Addr
}

// Key names the service.
func (s *Service) Key() ServiceKey { return ServiceKey{s.Namespace, s.Name} }

// InstanceKey names an instance.
type InstanceKey struct {
	Service ServiceKey
	ID      string
}

// Instance is where one allocation offers a service. An instance that begins to stop is removed.
type Instance struct {
	ID                 string
	Namespace, Service string // as in the service's key
	AllocID, NodeID    string
	Datacenter         string
	Tags               []string
	Status             string // structs.ServicePassing, ServiceWarning or ServiceCritical
	Weight             int
	// Address and Port are as registered. Address may be a host name, and Port may be 0.
	Address string
	Port    int
	// Own has the allocation's own addresses with the service's port there, if it has a network of its own.
	Own []netip.AddrPort
	// OwnIsLocal is set if Own means something only on the instance's node.
	OwnIsLocal bool
	// Mapped has the service's port on the node's addresses, if it has one. Like Own, it is empty if the job names an address.
	Mapped []netip.AddrPort
	// ShutdownDelay is how long the task runs on after the instance is removed.
	ShutdownDelay time.Duration
	// Connect is set if the service has a sidecar_service.
	Connect bool
}

// Key names the instance.
func (i *Instance) Key() InstanceKey { return InstanceKey{ServiceKey{i.Namespace, i.Service}, i.ID} }

// Healthy reports whether the instance may get new connections.
func (i *Instance) Healthy() bool { return i.Status != structs.ServiceCritical }

// Settings holds what applies to the whole cluster.
type Settings struct {
	// VirtualRanges has an IPv4 and an IPv6 range, which hold every virtual address.
	VirtualRanges []netip.Prefix
	// ClusterCIDRs are those of the cluster network, if there is one.
	ClusterCIDRs []netip.Prefix
	// Encrypted is set if the cluster network encrypts what passes between nodes.
	Encrypted bool
	// Segmented is set while the cluster has a policy, or workloads in several namespaces. Otherwise no workload is listed.
	Segmented bool
}

// PolicyKey names a policy.
type PolicyKey struct{ Namespace, Name string }
