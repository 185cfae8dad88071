package dockerconf

import "time"

// Plugin is a node's plugin "docker" block.
type Plugin struct {
	// Endpoint is the daemon's address. If it is empty, DOCKER_HOST or Docker's usual socket is used.
	Endpoint               string
	TLSCert, TLSKey, TLSCA string

	// AuthConfig is a file like Docker's config.json, and AuthHelper names a docker-credential- program.
	AuthConfig, AuthHelper string
	ImagePullTimeout       time.Duration
	PullActivityTimeout    time.Duration

	AllowPrivileged bool
	AllowCaps       []Capability
	AllowRuntimes   []string
	// VolumesEnabled lets tasks mount Docker's volumes, and paths outside their allocation.
	VolumesEnabled bool
	SELinuxLabel   string
	PidsLimit      int64
	OOMScoreAdj    int

	// ExtraLabels has patterns of the labels to add, such as job_name or task*.
	ExtraLabels          []string
	Logging              Logging
	DisableLogCollection bool

	CollectImages    bool
	ImageDelay       time.Duration
	RemoveContainers bool
	CollectDangling  bool
	DanglingDryRun   bool
	DanglingPeriod   time.Duration
}

// DefaultCapabilities returns what a container has unless it asks otherwise: Docker's set without net_raw.
func DefaultCapabilities() []Capability {
	return []Capability{
		"audit_write", "chown", "dac_override", "fowner", "fsetid", "kill", "mknod",
		"net_bind_service", "setfcap", "setgid", "setpcap", "setuid", "sys_chroot",
	}
}

// DefaultPlugin returns the settings of a node that has no block.
func DefaultPlugin() Plugin {
	return Plugin{
		ImagePullTimeout: 5 * time.Minute, PullActivityTimeout: 2 * time.Minute,
		AllowCaps: DefaultCapabilities(), AllowRuntimes: []string{"runc", "nvidia"},
		Logging:       Logging{Config: map[string]string{}},
		CollectImages: true, ImageDelay: 3 * time.Minute, RemoveContainers: true,
		CollectDangling: true, DanglingPeriod: 5 * time.Minute,
	}
}
