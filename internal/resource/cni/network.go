// Package cni reads CNI network configurations and host-local's leases.
// Fingerprinting and network set-up share it, so they agree on what a file means.
package cni

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/containernetworking/cni/libcni"
	"github.com/containernetworking/cni/pkg/utils"
)

// Network is a list of plugins under a name.
type Network struct {
	*libcni.NetworkConfigList
	// Source is the file that defines it, if one does.
	Source string
}

// Parse reads a conflist whose plugins are all inlined, such as JSON returns.
func Parse(conflist []byte) (*Network, error) {
	list, err := parseList(conflist)
	if err != nil {
		return nil, err
	}
	return &Network{NetworkConfigList: list}, nil
}

func parseList(text []byte) (*libcni.NetworkConfigList, error) {
	list, err := libcni.NetworkConfFromBytes(text)
	if err != nil {
		return nil, err
	}
	if utils.ValidateNetworkName(list.Name) != nil {
		return nil, fmt.Errorf("%q is not a network name: start with a letter or digit, and use only those, _, . and -", list.Name)
	}
	return list, nil
}

// JSON returns the network as a conflist that needs no other file.
func (n *Network) JSON() (json.RawMessage, error) {
	plugins := make([]json.RawMessage, len(n.Plugins))
	for i, plugin := range n.Plugins {
		plugins[i] = plugin.Bytes
	}
	return json.Marshal(struct {
		CNIVersion   string            `json:"cniVersion,omitempty"`
		Name         string            `json:"name"`
		DisableCheck bool              `json:"disableCheck,omitempty"`
		DisableGC    bool              `json:"disableGC,omitempty"`
		Plugins      []json.RawMessage `json:"plugins"`
	}{n.CNIVersion, n.Name, n.DisableCheck, n.DisableGC, plugins})
}

// AsksForGC reports whether the network's file sets disableGC to false. Silence is no consent: GC frees all that
// its sender does not list, and nothing says whether another runtime shares the network.
func (n *Network) AsksForGC() bool {
	fields, _ := object(n.Bytes)
	return fields["disableGC"] != nil && !n.DisableGC
}

// SpecVersion returns the version of the CNI specification that its plugins must speak.
func (n *Network) SpecVersion() string { return cmp.Or(n.CNIVersion, "0.1.0") }

// Programs names the executables that the network runs, IPAM plugins included.
func (n *Network) Programs() []string {
	var names []string
	for _, plugin := range n.Plugins {
		for _, name := range []string{plugin.Network.Type, plugin.Network.IPAM.Type} {
			if name != "" && !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
	}
	return names
}

// hostSettings are the keys with which the reference plugins change the host.
type hostSettings struct {
	IPMasq           bool   `json:"ipMasq"`
	Bridge           string `json:"bridge"`
	IsGateway        bool   `json:"isGateway"`
	IsDefaultGateway bool   `json:"isDefaultGateway"`
}

func settingsOf(plugin *libcni.PluginConfig) hostSettings {
	var settings hostSettings
	// Another plugin may use these keys in its own way; they then stay unset.
	_ = json.Unmarshal(plugin.Bytes, &settings)
	return settings
}

// Masquerades reports whether a plugin adds NAT rules for outgoing traffic.
func (n *Network) Masquerades() bool {
	return slices.ContainsFunc(n.Plugins, func(plugin *libcni.PluginConfig) bool { return settingsOf(plugin).IPMasq })
}

// GatewayBridges names the host's bridges to which the network gives an address.
func (n *Network) GatewayBridges() []string {
	var names []string
	for _, plugin := range n.Plugins {
		if settings := settingsOf(plugin); plugin.Network.Type == "bridge" && (settings.IsGateway || settings.IsDefaultGateway) {
			names = append(names, cmp.Or(settings.Bridge, "cni0"))
		}
	}
	return names
}

// object decodes the top level of a file, and places a syntax error on its line.
func object(text []byte) (map[string]json.RawMessage, error) {
	if len(bytes.TrimSpace(text)) == 0 {
		return nil, errors.New("the file is empty: write a network into it or remove it")
	}
	var fields map[string]json.RawMessage
	err := json.Unmarshal(text, &fields)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		line := 1 + bytes.Count(text[:max(0, syntax.Offset-1)], []byte("\n"))
		return nil, fmt.Errorf("line %d is not valid JSON: %w", line, err)
	}
	if err != nil || fields == nil {
		return nil, errors.New(`the file must hold one JSON object, such as {"cniVersion": "1.0.0", "name": ..., "plugins": [...]}`)
	}
	return fields, nil
}
