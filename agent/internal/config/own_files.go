package config

import (
	"path/filepath"
	"slices"
)

// usualFiles are the packaged service's. They may hold its keys and environment even if no key names them.
var usualFiles = []string{"/etc/berth.d", "/etc/systemd/system/berth.service.d"}

// OwnFiles lists the agent's configuration, its keys and its data directory, which no task may see.
func (c *Config) OwnFiles() (paths []string) {
	named := slices.Concat(usualFiles, c.sources, []string{c.DataDir, c.TLS.KeyFile, c.Server.Keyring.KeyFile})
	if c.Client.Docker != nil {
		named = append(named, c.Client.Docker.TLSKey, c.Client.Docker.AuthConfig)
	}
	for _, name := range named {
		if path, err := filepath.Abs(name); err == nil && name != "" {
			paths = append(paths, path)
		}
	}
	return paths
}
