// Package network gives an allocation its network namespace and interfaces.
//
// The client calls Plan, saves the Attachment, calls Up, and saves it again.
// Down works from either saved value.
package network

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"
	"sync"

	"github.com/containernetworking/cni/libcni"

	"github.com/berth-scheduler/berth/client/internal/network/balancer"
	"github.com/berth-scheduler/berth/internal/resource/cni"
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
	Networks []Network        `json:",omitempty"`
	Connect  balancer.Connect `json:",omitzero"`

	// lastTry is set while a failed ADD is not to be repeated.
	lastTry bool
}

// Network is one network of an Attachment.
type Network struct {
	Mode      string
	Interface string
	// Config is the conflist, with every plugin inlined.
	Config       json.RawMessage `json:",omitempty"`
	Args         [][2]string
	PortMappings []PortMapping `json:",omitempty"`
	// Claims are the reserved addresses that the plugins must use.
	Claims []structs.AllocatedAddress `json:",omitempty"`
	// Bridge names the built-in bridge's device, in mode bridge.
	Bridge string `json:",omitempty"`
	// ENI is set in mode eni, which needs no plugins.
	ENI *ENI `json:",omitempty"`
	// DNS is the job's dns block, which outranks the result's.
	DNS       *structs.DNSConfig `json:",omitempty"`
	Bandwidth structs.Rates      `json:",omitzero"`
	// Resolvers are the servers of DNS, with their references filled in.
	Resolvers []netip.Addr `json:",omitempty"`

	// Result is the plugins' whole answer, once Up has succeeded.
	Result json.RawMessage `json:",omitempty"`

	// hung is set once a plugin has not answered an ADD in time.
	hung bool
}

// conflists has the saved conflists in parsed form, by their text. The allocations of one network share an entry.
var conflists = struct {
	sync.Mutex
	parsed map[string]*cni.Network
}{parsed: map[string]*cni.Network{}}

// maxConflists bounds conflists, to which each edit of a file and each rebuild adds one.
const maxConflists = 64

// definition returns the parsed Config, which the caller must not change.
func (n *Network) definition() (*cni.Network, error) {
	conflists.Lock()
	defer conflists.Unlock()
	if parsed := conflists.parsed[string(n.Config)]; parsed != nil {
		return parsed, nil
	}
	parsed, err := cni.Parse(n.Config)
	if len(conflists.parsed) == maxConflists {
		clear(conflists.parsed)
	}
	conflists.parsed[string(n.Config)] = parsed
	return parsed, err
}

func (n *Network) plugins() []*libcni.PluginConfig {
	definition, err := n.definition()
	if err != nil {
		return nil // An ENI has no conflist.
	}
	return definition.Plugins
}

func (n *Network) usesDHCP() bool {
	return slices.ContainsFunc(n.plugins(), func(plugin *libcni.PluginConfig) bool { return plugin.Network.IPAM.Type == cni.DHCP })
}

// PortMapping is an entry of CNI's portMappings capability.
type PortMapping struct {
	HostPort      int        `json:"hostPort"`
	ContainerPort int        `json:"containerPort"`
	Protocol      string     `json:"protocol"`
	HostIP        netip.Addr `json:"hostIP"`
}

// dir holds the namespace, the journals and libcni's cache. It is made before
// anything else, and removed after everything else.
func (a *Attachment) dir() string { return filepath.Dir(a.NamespacePath) }

// check refuses a saved value that this version cannot act on safely.
func (a *Attachment) check() error {
	if a.Format != format {
		return fmt.Errorf("the saved network has format %d, but this Berth reads format %d: run the version that saved it",
			a.Format, format)
	}
	if !filepath.IsAbs(a.NamespacePath) || filepath.Base(a.dir()) != a.ContainerID {
		return fmt.Errorf("the saved network is damaged: %q is not the namespace of allocation %q", a.NamespacePath, a.ContainerID)
	}
	return nil
}
