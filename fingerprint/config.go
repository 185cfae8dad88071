package fingerprint

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/hashicorp/go-sockaddr/template"

	"github.com/berth-scheduler/berth/fingerprint/internal/probe"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Config is what the operator says about a node. The comments give each field's
// key in the agent's client block, or its default. The zero value is valid.
type Config struct {
	NodeName   string // the host's name
	Region     string // global
	Datacenter string // dc1
	NodePool   string // default
	NodeClass  string
	Zone       string
	Meta       map[string]string

	// StateDir holds the client's state, which includes the bridge's leases,
	// the network namespaces and libcni's cache.
	StateDir string
	// AllocDir is where disk space is measured. It need not exist yet. If it is
	// empty, the working directory's file system is measured.
	AllocDir string

	// These replace what is measured, unless they are 0.
	CPUTotalCompute int64 // cpu_total_compute, in MHz
	MemoryTotalMB   int64 // memory_total_mb
	DiskTotalMB     int64 // disk_total_mb
	DiskFreeMB      int64 // disk_free_mb
	NetworkSpeed    int   // network_speed, in Mbit/s

	ReservableCores structs.CoreSet // reservable_cores; all that the agent can pin tasks to
	pinnableCores   structs.CoreSet // see WithPinnableCores

	MaxAllocs int // node_max_allocs; no limit

	NetworkInterface       string // a name or a go-sockaddr template
	PreferredAddressFamily string // ipv4, ipv6 or empty
	HostNetworks           []HostNetwork
	Reserved               Reserved
	MinDynamicPort         int // 20000
	MaxDynamicPort         int // 32000

	CNIPath      string // colon-separated; CNI_PATH, then /opt/cni/bin:/usr/lib/cni
	CNIConfigDir string // /opt/cni/config

	BridgeName        string // bridge_network_name; berth
	BridgeSubnet      string // bridge_network_subnet; 172.26.64.0/20
	BridgeSubnetIPv6  string // bridge_network_subnet_ipv6
	BridgeHairpinMode bool   // bridge_network_hairpin_mode

}

// HostNetwork is a host_network block.
type HostNetwork = probe.HostNetwork

// Reserved is what the operator keeps from allocations.
type Reserved struct {
	CPU      int64 // MHz
	Cores    structs.CoreSet
	MemoryMB int64
	DiskMB   int64
	Ports    string // such as "22,8000-8100"
}

// WithDefaults returns c with every unset field that has a default filled in.
func (c Config) WithDefaults() Config {
	if c.NodeName == "" {
		c.NodeName, _ = os.Hostname() // The host probe reports a failure.
	}
	c.Region = cmp.Or(c.Region, "global")
	c.Datacenter = cmp.Or(c.Datacenter, "dc1")
	c.NodePool = cmp.Or(c.NodePool, "default")
	c.MinDynamicPort = cmp.Or(c.MinDynamicPort, 20000)
	c.MaxDynamicPort = cmp.Or(c.MaxDynamicPort, 32000)
	c.CNIPath = cmp.Or(c.CNIPath, os.Getenv("CNI_PATH"), "/opt/cni/bin:/usr/lib/cni")
	c.CNIConfigDir = cmp.Or(c.CNIConfigDir, "/opt/cni/config")
	c.BridgeName = cmp.Or(c.BridgeName, "berth")
	c.BridgeSubnet = cmp.Or(c.BridgeSubnet, "172.26.64.0/20")

	// Saved network inputs must not depend on the working directory.
	c.StateDir, c.CNIConfigDir = absolute(c.StateDir), absolute(c.CNIConfigDir)
	dirs := slices.DeleteFunc(filepath.SplitList(c.CNIPath), func(dir string) bool { return dir == "" })
	for i, dir := range dirs {
		dirs[i] = absolute(dir)
	}
	c.CNIPath = strings.Join(dirs, string(filepath.ListSeparator))
	return c
}

func absolute(path string) string {
	if full, err := filepath.Abs(path); err == nil && path != "" {
		return full
	}
	return path
}

// Validate reports every mistake in c itself. New checks it against the host.
func (c Config) Validate() error {
	c = c.WithDefaults()
	return errors.Join(c.validateAmounts(), c.validateHostNetworks(), c.validateBridge())
}

func (c Config) validateAmounts() error {
	var errs []error
	for _, amount := range []struct {
		key   string
		value int64
	}{
		{"cpu_total_compute", c.CPUTotalCompute}, {"memory_total_mb", c.MemoryTotalMB},
		{"disk_total_mb", c.DiskTotalMB}, {"disk_free_mb", c.DiskFreeMB}, {"network_speed", int64(c.NetworkSpeed)},
		{"reserved.cpu", c.Reserved.CPU}, {"reserved.memory", c.Reserved.MemoryMB}, {"reserved.disk", c.Reserved.DiskMB},
	} {
		if amount.value < 0 {
			errs = append(errs, fmt.Errorf("%s is %d: it cannot be negative", amount.key, amount.value))
		}
	}
	if c.DiskTotalMB > 0 && c.DiskFreeMB > c.DiskTotalMB {
		errs = append(errs, fmt.Errorf("disk_free_mb (%d) cannot exceed disk_total_mb (%d)", c.DiskFreeMB, c.DiskTotalMB))
	}
	if c.MinDynamicPort < 1 || c.MaxDynamicPort > 65535 || c.MinDynamicPort > c.MaxDynamicPort {
		errs = append(errs, fmt.Errorf("min_dynamic_port (%d) and max_dynamic_port (%d) must be in order and from 1 to 65535",
			c.MinDynamicPort, c.MaxDynamicPort))
	}
	if _, err := structs.ParsePortRanges(c.Reserved.Ports); err != nil {
		errs = append(errs, fmt.Errorf("reserved.reserved_ports: %w", err))
	}
	return errors.Join(errs...)
}

func (c Config) validateHostNetworks() error {
	var errs []error
	if family := c.PreferredAddressFamily; family != "" && family != "ipv4" && family != "ipv6" {
		errs = append(errs, fmt.Errorf("preferred_address_family is %q: use \"ipv4\" or \"ipv6\"", family))
	}
	if err := validateTemplate(c.NetworkInterface); err != nil {
		errs = append(errs, fmt.Errorf("network_interface: %w", err))
	}
	seen := map[string]bool{}
	for _, network := range c.HostNetworks {
		if seen[network.Name] {
			errs = append(errs, fmt.Errorf("host_network %q is defined twice: rename or remove one", network.Name))
		}
		seen[network.Name] = true
		if err := validateHostNetwork(network); err != nil {
			errs = append(errs, fmt.Errorf("host_network %q: %w", network.Name, err))
		}
	}
	return errors.Join(errs...)
}

func validateHostNetwork(n HostNetwork) error {
	if n.Name == "" {
		return errors.New("it needs a name")
	}
	if n.CIDR == "" && n.Interface == "" {
		return errors.New("set cidr, interface or both")
	}
	if _, err := netip.ParsePrefix(n.CIDR); err != nil && n.CIDR != "" {
		return fmt.Errorf("cidr %q is not a subnet such as 10.0.0.0/24", n.CIDR)
	}
	if _, err := structs.ParsePortRanges(n.ReservedPorts); err != nil {
		return fmt.Errorf("reserved_ports: %w", err)
	}
	return validateTemplate(n.Interface)
}

func validateTemplate(text string) error {
	if !strings.Contains(text, "{{") {
		return nil
	}
	if _, err := template.Parse(text); err != nil {
		return fmt.Errorf("not a valid go-sockaddr template: %w", err)
	}
	return nil
}

// bridgeName is narrower than the kernel's rule, since iptables gives quotes and + a meaning.
var bridgeName = regexp.MustCompile(`^\w[\w.-]{0,14}$`)

func (c Config) validateBridge() error {
	var errs []error
	if !bridgeName.MatchString(c.BridgeName) {
		errs = append(errs, fmt.Errorf("bridge_network_name %q cannot name the bridge: "+
			"use at most 15 characters from letters, digits, _, . and -, and start with neither . nor -", c.BridgeName))
	}
	errs = append(errs, validateSubnet("bridge_network_subnet", c.BridgeSubnet, netip.MustParsePrefix("172.26.64.0/20")))
	if c.BridgeSubnetIPv6 != "" {
		errs = append(errs, validateSubnet("bridge_network_subnet_ipv6", c.BridgeSubnetIPv6, netip.MustParsePrefix("fd00:26::/64")))
	}
	return errors.Join(errs...)
}

// validateSubnet requires a subnet of the example's family with room for an allocation.
func validateSubnet(key, text string, example netip.Prefix) error {
	subnet, err := netip.ParsePrefix(text)
	switch {
	case err != nil || subnet.Addr().Is4() != example.Addr().Is4():
		return fmt.Errorf("%s %q is not a subnet such as %s", key, text, example)
	case subnet != subnet.Masked():
		return fmt.Errorf("%s %q has host bits set: write %s", key, text, subnet.Masked())
	case subnet.Addr().BitLen()-subnet.Bits() < 2:
		return fmt.Errorf("%s %q is too small for a gateway and an allocation: use /%d or larger", key, text, subnet.Addr().BitLen()-2)
	}
	return nil
}
