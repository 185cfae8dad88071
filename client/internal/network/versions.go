package network

import (
	"context"
	"time"

	"github.com/containernetworking/cni/pkg/invoke"

	"github.com/berth-scheduler/berth/internal/resource/cni"
)

// versionLimit bounds the question which versions a plugin speaks.
const versionLimit = 10 * time.Second

// negotiate picks the version of CNI for a file that lists several. It is saved with the attachment.
func negotiate(definition *cni.Network, pluginPath []string) *cni.Network {
	return definition.Negotiate(func(program string) []string {
		path, err := invoke.FindInPath(program, pluginPath)
		if err != nil {
			return nil
		}
		ctx, cancel := context.WithTimeout(context.Background(), versionLimit)
		defer cancel()
		info, err := invoke.GetVersionInfo(ctx, path, &cni.Exec{})
		if err != nil {
			return nil // ADD reports what is wrong with the plugin.
		}
		return info.SupportedVersions()
	})
}
