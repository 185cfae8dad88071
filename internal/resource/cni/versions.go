package cni

import (
	"encoding/json"
	"slices"

	"github.com/containernetworking/cni/pkg/version"
)

// Versions returns the versions of the CNI specification that the network's
// file allows and Berth speaks, highest first. There is at least one.
func (n *Network) Versions() []string {
	var file struct {
		CNIVersion  string   `json:"cniVersion"`
		CNIVersions []string `json:"cniVersions"`
	}
	_ = json.Unmarshal(n.Bytes, &file) // libcni has checked both keys.
	allowed := append(file.CNIVersions, file.CNIVersion)
	versions := []string{n.SpecVersion()} // libcni chose the highest.
	for _, known := range slices.Backward(version.All.SupportedVersions()) {
		if slices.Contains(allowed, known) && !slices.Contains(versions, known) {
			versions = append(versions, known)
		}
	}
	return versions
}

// Negotiate returns the network at the highest of its versions that all its
// programs speak, or as it is if there is none. specs returns the versions that
// a program speaks, and is called only if there is a choice.
func (n *Network) Negotiate(specs func(program string) []string) *Network {
	versions := n.Versions()
	if len(versions) == 1 {
		return n
	}
	expanded, _ := n.Expand()
	for _, program := range expanded.Programs() {
		spoken := specs(program)
		versions = slices.DeleteFunc(versions, func(v string) bool { return !slices.Contains(spoken, v) })
	}
	if len(versions) == 0 {
		return n
	}
	list := *n.NetworkConfigList
	list.CNIVersion = versions[0]
	return &Network{NetworkConfigList: &list, Source: n.Source}
}

// HasStatus reports whether the network's version of CNI has the STATUS command.
func (n *Network) HasStatus() bool {
	has, _ := version.GreaterThanOrEqualTo(n.SpecVersion(), "1.1.0")
	return has
}
