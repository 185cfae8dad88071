package cni

import (
	"context"
	"os"
	"strings"

	"github.com/containernetworking/cni/libcni"
	"github.com/containernetworking/cni/pkg/invoke"
)

// Unreadable returns the complaint of the reference plugin at path about a key of the wrong type, if it has one.
// Each release reads other keys, so only the plugin knows. The question is a CHECK in a namespace that
// cannot exist, which changes nothing and fails once the settings are read.
func Unreadable(ctx context.Context, path string, plugin *libcni.PluginConfig) string {
	if referencePlugins[plugin.Network.Type] == nil || plugin.Network.Type == flannel {
		return ""
	}
	question, err := libcni.InjectConf(plugin, map[string]any{"name": "n", "cniVersion": "0.4.0"})
	if err == nil {
		args := &invoke.Args{Command: "CHECK", ContainerID: "c", NetNS: os.DevNull + "/netns", IfName: "eth0", Path: os.DevNull}
		err = invoke.ExecPluginWithoutResult(ctx, path, question.Bytes, args, &Exec{})
	}
	if err == nil || !strings.Contains(err.Error(), "cannot unmarshal") {
		return ""
	}
	return err.Error()
}
