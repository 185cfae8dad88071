package structs

import "cmp"

// The modes of a network. A CNI network's mode is NetworkModeCNIPrefix and its name.
const (
	NetworkModeHost      = "host"
	NetworkModeNone      = "none"
	NetworkModeBridge    = "bridge"
	NetworkModeENI       = "eni"
	NetworkModeCNIPrefix = "cni/"
)

// DefaultHostNetwork is the host network of a port that names none.
const DefaultHostNetwork = "default"

// NetworkResource is one network of a group. After Canonicalize,
// Mode and each port's HostNetwork are not empty.
type NetworkResource struct {
	Mode          string     `hcl:"mode"`
	Device        string     `hcl:"device"`
	CIDR          string     `hcl:"cidr"`
	IP            string     `hcl:"ip"`
	MBits         int        `hcl:"mbits"`
	Hostname      string     `hcl:"hostname"`
	DNS           *DNSConfig `hcl:"dns,block"`
	ReservedPorts []Port     `hcl:"port,block"` // those with a static number
	DynamicPorts  []Port     `hcl:"port,block"`
	CNI           *CNIConfig `hcl:"cni,block"`
}

// Port is a port on the host, and where it leads inside the allocation.
type Port struct {
	Label           string `hcl:"label,label"`
	Value           int    `hcl:"static"`
	To              int    `hcl:"to"` // 0 and -1 stand for the host's port
	HostNetwork     string `hcl:"host_network"`
	IgnoreCollision bool   `hcl:"ignore_collision"`
}

// DNSConfig is the content of an allocation's resolv.conf.
type DNSConfig struct {
	Servers  []string `hcl:"servers"`
	Searches []string `hcl:"searches"`
	Options  []string `hcl:"options"`
}

// CNIConfig holds what a network's plugins get in CNI_ARGS.
// Keys that start with "berth." store Berth's additions to the network block.
type CNIConfig struct {
	Args map[string]string `hcl:"args"`
}

func (n *NetworkResource) canonicalize() {
	n.Mode = cmp.Or(n.Mode, NetworkModeHost)
	for _, ports := range [][]Port{n.ReservedPorts, n.DynamicPorts} {
		for i := range ports {
			ports[i].HostNetwork = cmp.Or(ports[i].HostNetwork, DefaultHostNetwork)
		}
	}
}
