// Package network gives an allocation its network namespace and interfaces.
//
// The client calls Plan, saves the Attachment, calls Up, and saves it again.
// Down works from either saved value.
package network

import (
	"encoding/json"
	"net/netip"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// format is the version of Attachment's JSON form.
const format = 1

// Attachment is everything needed to set up and to tear down one allocation's
// networks. It is stored as JSON. Up and Down change it, so they need it to themselves.
type Attachment struct {
	Format int
	// ContainerID is the allocation's ID.
	ContainerID string
	// NamespacePath is the file that tasks enter with setns.
	NamespacePath string
	PluginPath    []string `json:",omitempty"`
	// Networks is in the order of set-up, and empty in mode none.
	Networks []Network `json:",omitempty"`
}

// Network is one CNI network of an Attachment.
type Network struct {
	Mode      string
	Interface string
	// Config is the conflist, with every plugin inlined.
	Config       json.RawMessage
	Args         [][2]string
	PortMappings []PortMapping `json:",omitempty"`
	// DNS is the job's dns block, which outranks the result's.
	DNS *structs.DNSConfig `json:",omitempty"`

	// Result is the plugins' whole answer, once Up has succeeded.
	Result json.RawMessage `json:",omitempty"`
}

// PortMapping is an entry of CNI's portMappings capability.
type PortMapping struct {
	HostPort      int        `json:"hostPort"`
	ContainerPort int        `json:"containerPort"`
	Protocol      string     `json:"protocol"`
	HostIP        netip.Addr `json:"hostIP"`
}
