package config

import (
	"fmt"
	"math"
	"net/netip"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/net/http/httpguts"

	"github.com/berth-scheduler/berth/fingerprint"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func (c *Config) topKeys() keys {
	return keys{
		"name":               set(&c.Node.NodeName, parseName),
		"region":             set(&c.Node.Region, parseLocation),
		"datacenter":         set(&c.Node.Datacenter, parseLocation),
		"data_dir":           set(&c.DataDir, parsePath),
		"enable_debug":       boolean(&c.EnableDebug),
		"insecure":           boolean(&c.insecure),
		"bind_addr":          text(&c.listen.bind),
		"addresses":          block(keys{"http": text(&c.listen.http), "rpc": text(&c.listen.rpc), "serf": unused}),
		"advertise":          block(keys{"http": text(&c.listen.advertiseHTTP), "rpc": text(&c.listen.advertiseRPC), "serf": unused}),
		"ports":              block(keys{"http": port(&c.listen.httpPort), "rpc": port(&c.listen.rpcPort), "serf": unused}),
		"server":             block(c.serverKeys()),
		"autopilot":          block(c.autopilotKeys()),
		"leave_on_interrupt": boolean(&c.LeaveOnInterrupt),
		"leave_on_terminate": boolean(&c.LeaveOnTerminate),
		"client":             block(c.clientKeys()),
		"plugin":             partialBlock(keys{"docker": c.dockerPlugin, "exec": block(c.execKeys()), "raw_exec": block(c.rawExecKeys())}, unused),
		"tls":                block(c.tlsKeys()),
		"acl":                block(c.aclKeys()),
		"limits":             block(c.limitsKeys()),
		"dns":                c.DNS.rule(),
		"ui":                 partialBlock(keys{"enabled": boolean(&c.UI)}, unused),
		"audit":              partialBlock(keys{"enabled": absent("Berth keeps no audit log; remove the block")}, unused),

		"http_api_response_headers": entries(c.responseHeader),
	}.and(c.Log.keys()).and(nomadsTopKeys())
}

func (c *Config) responseHeader(name string) rule {
	return parsed(func(text string) (string, error) {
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

func (c *Config) clientKeys() keys {
	node := &c.Node
	servers := addressList(&c.Client.Servers)
	return keys{
		"enabled":           boolean(&c.Client.Enabled),
		"servers":           servers,
		"server_join":       joinBlock(servers),
		"drain_on_shutdown": c.drainOnShutdown,
		"max_kill_timeout":  duration(&c.Client.MaxKillTimeout),
		"gc_max_allocs":     integer(&c.Client.GCMaxAllocs, 0, math.MaxInt32),
		"artifact":          block(c.artifactKeys()),
		"template":          block(c.templateKeys()),
		"state_dir":         set(&node.StateDir, parsePath),
		"alloc_dir":         set(&node.AllocDir, parsePath),
		"options":           blockOr(c.optionKeys(), otherOption),

		"allow_cni_args":      replacedList(&c.Client.Restrictions.AllowedCNIArgs, parsePattern),
		"chroot_env":          entries(c.chrootPath),
		"cgroup_parent":       set(&c.Client.Exec.CgroupParent, parseCgroup),
		"disable_remote_exec": boolean(&c.Client.DisableRemoteExec),

		"node_class": set(&node.NodeClass, parseName),
		"node_pool":  set(&node.NodePool, parseNodePool),
		"zone":       set(&node.Zone, parseName),
		"meta":       textMap(node.Meta),

		"cpu_total_compute": amount(&node.CPUTotalCompute),
		"memory_total_mb":   amount(&node.MemoryTotalMB),
		"disk_total_mb":     amount(&node.DiskTotalMB),
		"disk_free_mb":      amount(&node.DiskFreeMB),
		"reserved": block(keys{
			"cpu":            amount(&node.Reserved.CPU),
			"memory":         amount(&node.Reserved.MemoryMB),
			"disk":           amount(&node.Reserved.DiskMB),
			"reserved_ports": set(&node.Reserved.Ports, parsePorts),
			"cores":          absent("Berth does not pin tasks to cores; reserve MHz with cpu instead"),
			"iops":           unused,
		}),

		"network_interface":           text(&node.NetworkInterface),
		"network_speed":               integer(&node.NetworkSpeed, 0, math.MaxInt32),
		"preferred_address_family":    oneOf(&node.PreferredAddressFamily, "ipv4", "ipv6"),
		"host_network":                entries(c.hostNetwork),
		"min_dynamic_port":            port(&node.MinDynamicPort),
		"max_dynamic_port":            port(&node.MaxDynamicPort),
		"cni_path":                    text(&node.CNIPath),
		"cni_config_dir":              set(&node.CNIConfigDir, parsePath),
		"bridge_network_name":         text(&node.BridgeName),
		"bridge_network_subnet":       set(&node.BridgeSubnet, parseSubnet),
		"bridge_network_subnet_ipv6":  set(&node.BridgeSubnetIPv6, parseSubnet),
		"bridge_network_hairpin_mode": boolean(&node.BridgeHairpinMode),

		"cloud":            awsBlock(c.clientCloudKeys),
		"eni":              block(c.eniKeys()),
		"attachment_slots": c.attachmentSlots,
		"csi_plugin":       entries(c.csiPlugin),
		"host_volume":      entries(c.hostVolume),
		"conntrack":        block(c.conntrackKeys()),

		"node_max_allocs":          integer(&node.MaxAllocs, 0, math.MaxInt32),
		"gc_disk_usage_threshold":  set(&c.Client.GCDiskUsage.Space, parsePercent),
		"gc_inode_usage_threshold": set(&c.Client.GCDiskUsage.Inodes, parsePercent),
	}.and(nomadsClientKeys())
}

// hostNetwork is the rule of one host_network block. Blocks of one name merge.
func (c *Config) hostNetwork(name string) rule {
	i := slices.IndexFunc(c.Node.HostNetworks, func(n fingerprint.HostNetwork) bool { return n.Name == name })
	if i < 0 {
		i = len(c.Node.HostNetworks)
		c.Node.HostNetworks = append(c.Node.HostNetworks, fingerprint.HostNetwork{Name: name})
	}
	network := &c.Node.HostNetworks[i]
	return block(keys{
		"cidr":           set(&network.CIDR, parseSubnet),
		"interface":      text(&network.Interface),
		"reserved_ports": set(&network.ReservedPorts, parsePorts),
	})
}

func (c *Config) rawExecKeys() keys {
	return keys{
		"args": unused,
		"config": block(keys{"enabled": boolean(&c.Client.RawExec.Enabled), "denied_envvars": c.deniedEnvVars(), "no_cgroups": unused}.
			with(absent("Berth would not enforce it; remove the key to accept that"), "denied_host_uids denied_host_gids")),
	}
}

// homeOf says where a key that was written in the wrong place is at home.
func homeOf(name string) string {
	c := defaults(false)
	_, server := c.serverKeys()[name]
	_, client := c.clientKeys()[name]
	switch _, top := c.topKeys()[name]; {
	case top:
		return "outside any block"
	case server && client:
		return "in the server or client block"
	case server:
		return "in the server block"
	case client:
		return "in the client block"
	}
	return ""
}

func port(target *int) rule     { return integer(target, 1, math.MaxUint16) }
func amount(target *int64) rule { return integer(target, 0, 1<<40) }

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

var nodePoolName = regexp.MustCompile(`^[a-zA-Z0-9_-]{1,128}$`)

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
