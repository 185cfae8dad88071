package dockerconf

import (
	"time"

	"github.com/berth-scheduler/berth/internal/spec/driver/capability"
)

// Plugin is a node's plugin "docker" block. client.DockerConfig converts to it, and says what each field means.
type Plugin struct {
	Endpoint               string
	TLSCert, TLSKey, TLSCA string

	AuthConfig, AuthHelper string
	AuthNamespaces         []string
	ImagePullTimeout       time.Duration
	PullActivityTimeout    time.Duration

	AllowPrivileged bool
	AllowCaps       []string
	AllowRuntimes   []string
	AllowNetworks   []string
	AllowLogDrivers []string
	VolumesEnabled  bool
	SELinuxLabel    string
	PidsLimit       int64
	OOMScoreAdj     int

	ExtraLabels          []string
	LogDriver            string
	LogOptions           map[string]string
	DisableLogCollection bool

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
