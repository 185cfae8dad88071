package structs

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strings"
)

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
	Bandwidth     *Bandwidth `hcl:"bandwidth,block" json:",omitempty" msg:",omitempty" level:"2"`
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

const maxPort = 65535

// portClaims finds the ports of one group that clash.
type portClaims struct {
	labels nameSet
	static map[Port]*Port // by Value and HostNetwork
}

func (g *TaskGroup) validateNetworks(v *validator) {
	claims := portClaims{labels: nameSet{}, static: map[Port]*Port{}}
	for _, network := range g.Networks {
		network.validate(v, g, claims)
		if len(g.Networks) > 1 && (network.Mode == NetworkModeHost || network.Mode == NetworkModeNone) {
			v.reportf(network, "a network in mode %q must be the group's only one: merge the network blocks", network.Mode)
		}
	}
	for _, task := range g.Tasks {
		if task.Resources == nil || len(task.Resources.Networks) == 0 {
			continue
		}
		// In the older form each task has labels of its own.
		own := portClaims{labels: maps.Clone(claims.labels), static: claims.static}
		for _, network := range task.Resources.Networks {
			network.validate(v, g, own)
		}
	}
}

func (n *NetworkResource) validate(v *validator, group *TaskGroup, claims portClaims) {
	if name, isCNI := strings.CutPrefix(n.Mode, NetworkModeCNIPrefix); !isCNI {
		v.oneOf(&n.Mode, "the network mode",
			NetworkModeHost, NetworkModeBridge, NetworkModeNone, NetworkModeENI, NetworkModeCNIPrefix+"<name>")
	} else if name == "" {
		v.reportf(&n.Mode, `the mode "cni/" lacks the name of a CNI network, as in "cni/backend"`)
	}
	atLeast(v, &n.MBits, "mbits", 0)
	for i := range n.ReservedPorts {
		port := &n.ReservedPorts[i]
		port.validate(v, n, claims)
		between(v, &port.Value, "a static port", 1, maxPort)
		key := Port{Value: port.Value, HostNetwork: port.HostNetwork}
		if other := claims.static[key]; other != nil && (!other.IgnoreCollision || !port.IgnoreCollision) {
			v.reportf(&port.Value, "ports %q and %q both reserve static port %d: change one", other.Label, port.Label, port.Value)
		}
		claims.static[key] = port
	}
	for i := range n.DynamicPorts {
		port := &n.DynamicPorts[i]
		port.validate(v, n, claims)
		if port.Value != 0 {
			v.reportf(&port.Value, "the dynamic port %q has the number %d: list it in ReservedPorts", port.Label, port.Value)
		}
	}
	if n.DNS != nil {
		n.DNS.validate(v)
	}
	if n.Bandwidth != nil {
		n.Bandwidth.validate(v, n)
	}
	if n.CNI != nil {
		n.CNI.validate(v, group)
	}
}

func (p *Port) validate(v *validator, network *NetworkResource, claims portClaims) {
	if p.Label == "" || strings.ContainsAny(p.Label, "=\x00") {
		v.reportf(p, `a port needs a label, without "=" or null characters`)
	} else if claims.labels.repeats(p.Label) {
		v.reportf(p, "two ports of one group have the label %q: rename one", p.Label)
	}
	if p.To != 0 && p.To != -1 {
		between(v, &p.To, "the port in to", 1, maxPort)
	}
	if p.IgnoreCollision && network.Mode != NetworkModeHost {
		v.reportf(&p.IgnoreCollision, "ignore_collision needs the network mode \"host\", not %q", network.Mode)
	}
}

func (d *DNSConfig) validate(v *validator) {
	for _, server := range d.Servers {
		if _, err := netip.ParseAddr(server); err != nil && !strings.Contains(server, "${") {
			v.reportf(&d.Servers, "the DNS server %q is not an IP address", server)
		}
	}
	for _, list := range []*[]string{&d.Servers, &d.Searches, &d.Options} {
		if slices.ContainsFunc(*list, func(entry string) bool { return strings.ContainsAny(entry, "\r\n") }) {
			v.reportf(list, "a DNS setting cannot hold a line break")
		}
	}
}

func (c *CNIConfig) validate(v *validator, group *TaskGroup) {
	var request AddressRequest
	several := group.count() > 1 || group.Update != nil && valueOf(group.Update.Canary) > 0
	for _, key := range slices.Sorted(maps.Keys(c.Args)) {
		value := c.Args[key]
		switch err := request.set(key, value); {
		case key == "" || strings.ContainsAny(key, ";=\x00") || strings.ContainsAny(value, ";\x00"):
			v.reportf(&c.Args, `the CNI argument %q cannot be passed: ";" and "=" separate the entries of CNI_ARGS`, key)
		case err != nil:
			v.reportf(&c.Args, "%v", err)
		case key == ArgAddress && several:
			v.reportf(&c.Args, "only one allocation can have the address %s: use count = 1 and no canaries, or sticky = true", value)
		}
	}
}

// hasPort reports whether a service of the group, or of its task if not nil, may name label.
func (g *TaskGroup) hasPort(task *Task, label string) bool {
	networks := g.Networks
	if task != nil && task.Resources != nil {
		networks = slices.Concat(networks, task.Resources.Networks)
	}
	labelled := func(p Port) bool { return p.Label == label }
	return slices.ContainsFunc(networks, func(n *NetworkResource) bool {
		return slices.ContainsFunc(n.ReservedPorts, labelled) || slices.ContainsFunc(n.DynamicPorts, labelled)
	})
}
