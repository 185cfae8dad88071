package cni

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/containernetworking/cni/libcni"
)

const (
	flannel           = "flannel"
	flannelSubnetFile = "/run/flannel/subnet.env"
)

// Expand returns the network as it works on the host now: each flannel plugin is
// preceded by the plugin to which it delegates. The result is for reading, not for
// running. With an error, which says why flannel would fail, it is the network itself.
func (n *Network) Expand() (*Network, error) {
	if !slices.ContainsFunc(n.Plugins, func(plugin *libcni.PluginConfig) bool { return plugin.Network.Type == flannel }) {
		return n, nil
	}
	list := *n.NetworkConfigList
	list.Plugins = nil
	for _, plugin := range n.Plugins {
		if plugin.Network.Type != flannel {
			list.Plugins = append(list.Plugins, plugin)
			continue
		}
		delegate, err := flannelDelegate(plugin)
		if err != nil {
			return n, fmt.Errorf("flannel: %w", err)
		}
		// The ipam section has moved to the delegate.
		bare, err := libcni.NetworkPluginConfFromBytes([]byte(`{"type": "flannel"}`))
		if err != nil {
			return n, err
		}
		list.Plugins = append(list.Plugins, delegate, bare)
	}
	return &Network{NetworkConfigList: &list, Source: n.Source}, nil
}

func flannelDelegate(plugin *libcni.PluginConfig) (*libcni.PluginConfig, error) {
	type fields = map[string]any
	config := struct {
		SubnetFile string
		Delegate   fields
		IPAM       fields
	}{}
	if err := json.Unmarshal(plugin.Bytes, &config); err != nil {
		return nil, wrongType(err)
	}
	lease, err := readFlannelLease(cmp.Or(config.SubnetFile, flannelSubnetFile))
	if err != nil {
		return nil, err
	}
	for _, key := range []string{"name", "ipam"} {
		if _, set := config.Delegate[key]; set {
			return nil, fmt.Errorf("it sets the delegate's %q itself: remove that key", key)
		}
	}
	var ranges [][]fields
	for _, subnet := range lease.subnets {
		ranges = append(ranges, []fields{{"subnet": subnet}})
	}
	ipam := fields{"type": HostLocal}
	delegate := fields{"type": "bridge", "ipMasq": !lease.masquerades, "mtu": lease.mtu, "isGateway": true, "ipam": ipam}
	maps.Copy(ipam, config.IPAM)
	maps.Copy(delegate, config.Delegate)
	ipam["ranges"] = ranges
	text, err := json.Marshal(delegate)
	if err != nil {
		return nil, err
	}
	return libcni.NetworkPluginConfFromBytes(text)
}

// flannelLease is what flanneld writes for its plugin.
type flannelLease struct {
	subnets     []netip.Prefix
	mtu         int
	masquerades bool
}

func readFlannelLease(path string) (flannelLease, error) {
	stat, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return flannelLease{}, fmt.Errorf("%s does not exist: start flanneld, which writes it", path)
	}
	if err == nil && !stat.Mode().IsRegular() {
		return flannelLease{}, fmt.Errorf("%s is not a regular file: remove it, and restart flanneld", path)
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return flannelLease{}, err
	}
	values := map[string]string{}
	for line := range strings.Lines(string(text)) {
		key, value, _ := strings.Cut(strings.TrimRight(line, "\r\n"), "=")
		values[key] = value
	}
	lacks := func(key string) error {
		return fmt.Errorf("%s has no valid %s: restart flanneld, which writes it", path, key)
	}

	lease := flannelLease{masquerades: values["FLANNEL_IPMASQ"] == "true"}
	for _, key := range []string{"FLANNEL_SUBNET", "FLANNEL_IPV6_SUBNET"} {
		value, set := values[key]
		if !set {
			continue
		}
		subnet, err := netip.ParsePrefix(value)
		if err != nil {
			return lease, lacks(key)
		}
		lease.subnets = append(lease.subnets, subnet.Masked())
	}
	lease.mtu, err = strconv.Atoi(values["FLANNEL_MTU"])
	switch {
	case len(lease.subnets) == 0:
		return lease, lacks("FLANNEL_SUBNET")
	case values["FLANNEL_NETWORK"] == "" && values["FLANNEL_IPV6_NETWORK"] == "":
		return lease, lacks("FLANNEL_NETWORK")
	case err != nil:
		return lease, lacks("FLANNEL_MTU")
	case values["FLANNEL_IPMASQ"] == "":
		return lease, lacks("FLANNEL_IPMASQ")
	}
	return lease, nil
}
