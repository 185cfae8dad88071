package network

import (
	"context"
	"fmt"
	"time"

	"github.com/containernetworking/cni/libcni"
)

// Tests shorten these.
var (
	// pluginLimit bounds one run of a plugin.
	pluginLimit = time.Minute
	// stallNotice is how long a plugin may take before the allocation is told of it.
	stallNotice = 5 * time.Second
)

type progressKey struct{}

// WithProgress has Up and Down say what they wait for. They call report in the caller's goroutine.
func WithProgress(ctx context.Context, report func(message string)) context.Context {
	return context.WithValue(ctx, progressKey{}, report)
}

// await calls run, and names the plugin if that takes long.
func (c *chain) await(ctx context.Context, plugin *libcni.PluginConfig, command string, run func() error) error {
	done := make(chan error, 1)
	go func() { done <- run() }()
	select {
	case err := <-done:
		return err
	case <-time.After(stallNotice):
	}
	name := fmt.Sprintf("%q", plugin.Network.Type)
	if ipam := plugin.Network.IPAM.Type; ipam != "" {
		name += fmt.Sprintf(" (with %q)", ipam)
	}
	c.log.Warn("a CNI plugin is slow to answer", "plugin", name, "command", command)
	if report, ok := ctx.Value(progressKey{}).(func(string)); ok {
		report(fmt.Sprintf("Waiting for the CNI plugin %s of network %s, which has not answered %s for %v",
			name, c.network.Mode, command, stallNotice))
	}
	return <-done
}
