package dockerconf

import (
	"time"

	"github.com/berth-scheduler/berth/internal/spec/driver/capability"
)

// Plugin is a node's plugin "docker" block. Start from DefaultPlugin: the zero value allows no capability, and removes nothing.
type Plugin struct {
	// Endpoint is the daemon's address. If it is empty, DOCKER_HOST or Docker's usual socket is used.
	Endpoint               string
	TLSCert, TLSKey, TLSCA string

	// AuthConfig is a file like Docker's config.json, and AuthHelper names a docker-credential- program.
	AuthConfig, AuthHelper string
	// AuthNamespaces has patterns of the namespaces whose tasks may pull with those logins.
	AuthNamespaces []string

	ImagePullTimeout, PullActivityTimeout time.Duration

	AllowPrivileged bool
	// AllowCaps has names in lower case, such as "net_raw", or "all".
	AllowCaps     []string
	AllowRuntimes []string
	// AllowNetworks and AllowLogDrivers have patterns of Docker's networks and logging drivers that tasks may name.
	AllowNetworks   []string
	AllowLogDrivers []string
	// VolumesEnabled lets tasks mount Docker's volumes, and paths outside their allocation.
	VolumesEnabled bool
	SELinuxLabel   string
	PidsLimit      int64
	OOMScoreAdj    int

	// ExtraLabels has patterns of the labels to add, such as job_name or task*.
	ExtraLabels          []string
	LogDriver            string
	LogOptions           map[string]string
	DisableLogCollection bool

	// These are the keys of the gc block.
	CollectImages    bool
	ImageDelay       time.Duration
	RemoveContainers bool
	CollectDangling  bool
	DanglingDryRun   bool
	DanglingPeriod   time.Duration
}

// DefaultPlugin returns the settings of a node that has no block.
func DefaultPlugin() Plugin {
	return Plugin{
		ImagePullTimeout: 5 * time.Minute, PullActivityTimeout: 2 * time.Minute,
		AllowCaps: capability.Defaults(), AllowRuntimes: []string{"runc", "nvidia"},
		AuthNamespaces: []string{"*"}, LogOptions: map[string]string{},
		CollectImages: true, ImageDelay: 3 * time.Minute, RemoveContainers: true,
		CollectDangling: true, DanglingPeriod: 5 * time.Minute,
	}
}
