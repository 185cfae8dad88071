package cni

import (
	"context"
	"strings"

	"github.com/containernetworking/cni/pkg/invoke"
)

// IgnoresLinkInContainer asks the macvlan, ipvlan or vlan at path, whose older releases would take the host's
// interface of the master's name. The question is a DEL without a namespace, with a wrong type for that key.
func IgnoresLinkInContainer(ctx context.Context, path string) bool {
	config := []byte(`{"cniVersion": "0.3.1", "name": "n", "master": "lo", "linkInContainer": "wrong"}`)
	err := invoke.ExecPluginWithoutResult(ctx, path, config, &invoke.Args{Command: "DEL", ContainerID: "c", IfName: "eth0", Path: path}, &Exec{})
	return ctx.Err() == nil && (err == nil || !strings.Contains(err.Error(), "linkInContainer"))
}
