package cni

import (
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/containernetworking/cni/libcni"
	"github.com/containernetworking/cni/pkg/invoke"
)

// The probes ask an installed plugin how its release behaves, with calls that change nothing.

// Unreadable returns the complaint of the reference plugin at path about a key of the wrong type, if it has one.
// Each release reads other keys, so only the plugin knows. The probe is a CHECK in a namespace that
// cannot exist, which changes nothing and fails once the settings are read.
func Unreadable(ctx context.Context, path string, plugin *libcni.PluginConfig) string {
	if referencePlugins[plugin.Network.Type] == nil || plugin.Network.Type == flannel {
		return ""
	}
	probe, err := libcni.InjectConf(plugin, map[string]any{"name": "n", "cniVersion": "0.4.0"})
	if err == nil {
		args := &invoke.Args{Command: "CHECK", ContainerID: "c", NetNS: os.DevNull + "/netns", IfName: "eth0", Path: os.DevNull}
		err = invoke.ExecPluginWithoutResult(ctx, path, probe.Bytes, args, &Exec{})
	}
	if err == nil || !strings.Contains(err.Error(), "cannot unmarshal") {
		return ""
	}
	return err.Error()
}

// RefusesOutsideGateway asks the host-local at path, since not every build tells
// its release. The probe is a DEL with a dataDir that cannot be made, so it
// changes nothing, and fails on the gateway only if that is checked.
func RefusesOutsideGateway(ctx context.Context, path string) bool {
	const gateway = "198.51.100.1"
	const format = `{"cniVersion": "0.3.1", "name": "n", "ipam": {"dataDir": %q, "subnet": "192.0.2.0/24", "gateway": %q}}`
	config := fmt.Appendf(nil, format, os.DevNull, gateway)
	err := probeDelete(ctx, path, config)
	return err != nil && strings.Contains(err.Error(), gateway)
}

// IgnoresLinkInContainer asks the macvlan, ipvlan or vlan at path, whose older releases would take the host's
// interface of the master's name. The probe is a DEL without a namespace, with a wrong type for that key.
func IgnoresLinkInContainer(ctx context.Context, path string) bool {
	config := []byte(`{"cniVersion": "0.3.1", "name": "n", "master": "lo", "linkInContainer": "wrong"}`)
	err := probeDelete(ctx, path, config)
	return ctx.Err() == nil && (err == nil || !strings.Contains(err.Error(), "linkInContainer"))
}

func probeDelete(ctx context.Context, path string, config []byte) error {
	args := &invoke.Args{Command: "DEL", ContainerID: "c", IfName: "eth0", Path: path}
	return invoke.ExecPluginWithoutResult(ctx, path, config, args, &Exec{})
}
