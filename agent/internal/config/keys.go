package config

import (
	"fmt"
	"math"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/net/http/httpguts"

	"github.com/berth-scheduler/berth/fingerprint"
	"github.com/berth-scheduler/berth/internal/base/pattern"
	"github.com/berth-scheduler/berth/internal/spec/document/rule"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func (c *Config) topKeys() rule.Keys {
	return rule.Keys{
		"name":         rule.Set(&c.Node.NodeName, parseName),
		"region":       rule.Set(&c.Node.Region, parseLocation),
		"datacenter":   rule.Set(&c.Node.Datacenter, parseLocation),
		"data_dir":     rule.Set(&c.DataDir, parsePath),
		"enable_debug": rule.Bool(&c.EnableDebug),
		"insecure":     rule.Bool(&c.insecure),
		"bind_addr":    rule.Text(&c.listen.bind),
		"addresses":    rule.Block(rule.Keys{"http": rule.Text(&c.listen.http), "rpc": rule.Text(&c.listen.rpc), "serf": unused}),
		"advertise": rule.Block(rule.Keys{
			"http": rule.Text(&c.listen.advertiseHTTP),
			"rpc":  rule.Text(&c.listen.advertiseRPC),
			"serf": unused,
		}),
		"ports":              rule.Block(rule.Keys{"http": port(&c.listen.httpPort), "rpc": port(&c.listen.rpcPort), "serf": unused}),
		"server":             rule.Block(c.serverKeys()),
		"autopilot":          rule.Block(c.autopilotKeys()),
		"leave_on_interrupt": rule.Bool(&c.LeaveOnInterrupt),
		"leave_on_terminate": rule.Bool(&c.LeaveOnTerminate),
		"client":             rule.Block(c.clientKeys()),
		"plugin": partialBlock(rule.Keys{
			"docker": c.dockerPlugin, "exec": rule.Block(c.execKeys()),
			"raw_exec": rule.Block(c.rawExecKeys()),
		}, unused),
		"tls":    rule.Block(c.tlsKeys()),
		"acl":    rule.Block(c.aclKeys()),
		"limits": rule.Block(c.limitsKeys()),
		"dns":    c.DNS.rule(),
		"ui":     partialBlock(rule.Keys{"enabled": rule.Bool(&c.UI)}, unused),
		"audit":  partialBlock(rule.Keys{"enabled": absent("Berth keeps no audit log; remove the block")}, unused),

		"http_api_response_headers": rule.Entries(c.responseHeader),
	}.And(c.Log.keys()).And(nomadsTopKeys())
}

func (c *Config) responseHeader(name string) rule.Rule {
	return rule.Parsed(func(text string) (string, error) {
		if !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(text) {
			return "", fmt.Errorf("%q with the value %q is not an HTTP header", name, text)
		}
		return text, nil
	}, func(text string) {
		if c.ResponseHeaders == nil {
			c.ResponseHeaders = map[string]string{}
		}
		c.ResponseHeaders[name] = text
	})
}

func (c *Config) clientKeys() rule.Keys {
	node := &c.Node
	servers := addressList(&c.Client.Servers)
	return rule.Keys{
		"enabled":           rule.Bool(&c.Client.Enabled),
		"servers":           servers,
		"server_join":       joinBlock(servers),
		"drain_on_shutdown": c.drainOnShutdown,
		"max_kill_timeout":  rule.Duration(&c.Client.MaxKillTimeout),
		"gc_max_allocs":     rule.Integer(&c.Client.GCMaxAllocs, 0, math.MaxInt32),
		"artifact":          rule.Block(c.artifactKeys()),
		"template":          rule.Block(c.templateKeys()),
		"state_dir":         rule.Set(&node.StateDir, parsePath),
		"alloc_dir":         rule.Set(&node.AllocDir, parsePath),
		"options":           rule.BlockOr(c.optionKeys(), otherOption),

		"allow_cni_args":      replacedList(&c.Client.Restrictions.AllowedCNIArgs, parsePattern),
		"chroot_env":          rule.Entries(c.chrootPath),
		"cgroup_parent":       rule.Set(&c.Client.Exec.CgroupParent, parseCgroup),
		"disable_remote_exec": rule.Bool(&c.Client.DisableRemoteExec),

		"node_class": rule.Set(&node.NodeClass, parseName),
		"node_pool":  rule.Set(&node.NodePool, parseNodePool),
		"zone":       rule.Set(&node.Zone, parseName),
		"meta":       rule.TextMap(&node.Meta),

		"cpu_total_compute": amount(&node.CPUTotalCompute),
		"reservable_cores":  rule.Set(&node.ReservableCores, structs.ParseCoreSet),
		"memory_total_mb":   amount(&node.MemoryTotalMB),
		"disk_total_mb":     amount(&node.DiskTotalMB),
		"disk_free_mb":      amount(&node.DiskFreeMB),
		"reserved": rule.Block(rule.Keys{
			"cpu":            amount(&node.Reserved.CPU),
			"memory":         amount(&node.Reserved.MemoryMB),
			"disk":           amount(&node.Reserved.DiskMB),
			"reserved_ports": rule.Set(&node.Reserved.Ports, parsePorts),
			"cores":          rule.Set(&node.Reserved.Cores, structs.ParseCoreSet),
			"iops":           unused,
		}),

		"network_interface":           rule.Text(&node.NetworkInterface),
		"network_speed":               rule.Integer(&node.NetworkSpeed, 0, math.MaxInt32),
		"preferred_address_family":    rule.OneOf(&node.PreferredAddressFamily, "ipv4", "ipv6"),
		"host_network":                rule.Entries(c.hostNetwork),
		"min_dynamic_port":            port(&node.MinDynamicPort),
		"max_dynamic_port":            port(&node.MaxDynamicPort),
		"cni_path":                    rule.Text(&node.CNIPath),
		"cni_config_dir":              rule.Set(&node.CNIConfigDir, parsePath),
		"bridge_network_name":         rule.Text(&node.BridgeName),
		"bridge_network_subnet":       rule.Set(&node.BridgeSubnet, parseSubnet),
		"bridge_network_subnet_ipv6":  rule.Set(&node.BridgeSubnetIPv6, parseSubnet),
		"bridge_network_hairpin_mode": rule.Bool(&node.BridgeHairpinMode),

		"cloud":            awsBlock(c.clientCloudKeys),
		"eni":              rule.Block(c.eniKeys()),
		"attachment_slots": c.attachmentSlots,
		"csi_plugin":       rule.Entries(c.csiPlugin),
		"host_volume":      rule.Entries(c.hostVolume),
		"conntrack":        rule.Block(c.conntrackKeys()),

		"node_max_allocs":          rule.Integer(&node.MaxAllocs, 0, math.MaxInt32),
		"gc_disk_usage_threshold":  rule.Set(&c.Client.GCDiskUsage.Space, parsePercent),
		"gc_inode_usage_threshold": rule.Set(&c.Client.GCDiskUsage.Inodes, parsePercent),
	}.And(nomadsClientKeys())
}

// hostNetwork is the rule of one host_network block. Blocks of one name merge.
func (c *Config) hostNetwork(name string) rule.Rule {
	i := slices.IndexFunc(c.Node.HostNetworks, func(n fingerprint.HostNetwork) bool { return n.Name == name })
	if i < 0 {
		i = len(c.Node.HostNetworks)
		c.Node.HostNetworks = append(c.Node.HostNetworks, fingerprint.HostNetwork{Name: name})
	}
	network := &c.Node.HostNetworks[i]
	return rule.Block(rule.Keys{
		"cidr":           rule.Set(&network.CIDR, parseSubnet),
		"interface":      rule.Text(&network.Interface),
		"reserved_ports": rule.Set(&network.ReservedPorts, parsePorts),
	})
}

func (c *Config) rawExecKeys() rule.Keys {
	return rule.Keys{
		"args": unused,
		"config": rule.Block(rule.Keys{"enabled": rule.Bool(&c.Client.RawExec.Enabled), "denied_envvars": c.deniedEnvVars(), "no_cgroups": unused}.
			With(absent("Berth would not enforce it; remove the key to accept that"), "denied_host_uids denied_host_gids")),
	}
}

// homeOf says where a key that was written in the wrong place is at home.
func homeOf(name string) string {
	c := defaults(false)
	_, server := c.serverKeys()[name]
	_, client := c.clientKeys()[name]
	switch _, top := c.topKeys()[name]; {
	case top:
		return "it belongs outside any block"
	case server && client:
		return "it belongs in the server or client block"
	case server:
		return "it belongs in the server block"
	case client:
		return "it belongs in the client block"
	}
	return ""
}

func port(target *int) rule.Rule     { return rule.Integer(target, 1, math.MaxUint16) }
func amount(target *int64) rule.Rule { return rule.Integer(target, 0, 1<<40) }

func parsePercent(number string) (float64, error) {
	percent, err := parseRate(number)
	if err != nil || percent > 100 {
		return 0, fmt.Errorf("%q is not a percentage above 0 and up to 100", number)
	}
	return percent, nil
}

func parsePath(path string) (string, error) {
	if strings.HasPrefix(path, "~") || strings.HasPrefix(path, "$") {
		return "", fmt.Errorf("%q is not expanded: write the path in full", path)
	}
	return filepath.Abs(path)
}

func parseName(name string) (string, error) {
	if strings.ContainsFunc(name, unicode.IsControl) || strings.TrimSpace(name) != name {
		return "", fmt.Errorf("%q has a control character, or a space at one end: remove it", name)
	}
	return name, nil
}

func parseLocation(name string) (string, error) {
	if strings.Contains(name, "*") {
		return "", fmt.Errorf("%q contains a *, which is a wildcard in jobs: choose a plain name", name)
	}
	return parseName(name)
}

var nodePoolName = pattern.NewLazy(`^[a-zA-Z0-9_-]{1,128}$`)

func parseNodePool(name string) (string, error) {
	if name == "all" || !nodePoolName.MatchString(name) {
		return "", fmt.Errorf(`a node cannot join %q: use up to 128 letters, digits, dashes and underscores, other than "all"`, name)
	}
	return name, nil
}

func parsePorts(ports string) (string, error) {
	_, err := structs.ParsePortRanges(ports)
	return ports, err
}

func parseSubnet(subnet string) (string, error) {
	if _, err := netip.ParsePrefix(subnet); err != nil {
		return "", fmt.Errorf("%q is not a subnet such as 10.0.0.0/24", subnet)
	}
	return subnet, nil
}
