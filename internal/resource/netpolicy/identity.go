// Package netpolicy decides which calls the network policies allow. "berth network check" and the
// nodes' firewalls both ask a Set, so they cannot disagree. It does no I/O.
package netpolicy

import (
	"net/netip"
	"slices"
	"strconv"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Identity is what policies know an allocation by.
type Identity struct {
	Namespace string
	Job       string // the submitted one, for a dispatched or periodic child
	Group     string
}

// IdentityOf returns the identity of the allocations of a job's group.
func IdentityOf(job *structs.Job, group string) Identity {
	return Identity{Namespace: job.Namespace, Job: job.SubmittedID(), Group: group}
}

// An End is the caller or the callee: an allocation with its own network, or else an outsider,
// such as another machine, a node or a task in host mode.
type End struct {
	Identity            // zero for an outsider
	Declared []uint16   // of an allocation: the ports that other namespaces reach by default
	Addr     netip.Addr // of an outsider; if it is not valid, no cidrs name it
}

// IsOutsider reports whether the end is no allocation with its own network.
func (e End) IsOutsider() bool { return e.Namespace == "" }

// Declared returns the sorted ports of an allocation's own that a port or service of its group declares.
// held is the allocation's ports; without it, dynamic ports that have no "to" are left out.
func Declared(group *structs.TaskGroup, held []structs.AllocatedPort) []uint16 {
	var declared []uint16
	add := func(to, onHost int) {
		if to <= 0 {
			to = onHost
		}
		if to > 0 && to <= maxPort {
			declared = append(declared, uint16(to))
		}
	}
	networks := group.Networks
	for _, task := range group.Tasks {
		if task.Resources != nil {
			networks = slices.Concat(networks, task.Resources.Networks)
		}
	}
	for _, network := range networks {
		for _, port := range slices.Concat(network.ReservedPorts, network.DynamicPorts) {
			add(port.To, port.Value)
		}
	}
	for _, port := range held {
		add(port.To, port.Value)
	}
	for _, service := range group.AllServices() {
		// A service with an address announces something other than the allocation.
		if number, err := strconv.Atoi(service.PortLabel); err == nil && service.Address == "" {
			add(number, 0)
		}
		if proxy := service.Proxy(); proxy != nil {
			add(proxy.LocalServicePort, 0)
		}
	}
	slices.Sort(declared)
	return slices.Compact(declared)
}
