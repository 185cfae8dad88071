// Package dockerconf declares the docker driver, and reads its config block.
// Servers check a block at submission and nodes decode it, by the same rules.
package dockerconf

import (
	"net/netip"
	"time"

	"github.com/berth-scheduler/berth/internal/auth/consent"
	"github.com/berth-scheduler/berth/internal/spec/driver"
	"github.com/berth-scheduler/berth/internal/spec/driver/capability"
)

// Name is the driver's name in job files.
const Name = "docker"

// Spec declares the driver.
var Spec = driver.Spec{
	Name: Name, Isolated: true, Containers: true, MayMount: true, Check: check,
	DeniedUsers: consent.DefineUsers(Name), Needs: needs, ConsentKeys: consentKeys,
}

var schema = driver.Schema[Task]{Driver: Name, Advice: advice, Validate: validate}

// advice has the remedy for keys that people bring from Compose files.
var advice = map[string]string{
	"env":         `does not exist: move it out of config, to an "env" block of the task`,
	"environment": `does not exist: use an "env" block of the task`,
	"user":        "does not exist: move it out of config, to the task",
	"restart":     `does not exist: use a "restart" block of the task`,
	"depends_on":  `does not exist: order tasks with a "lifecycle" block`,
}

// Decode reads a block whose references are filled in.
func Decode(block map[string]any) (*Task, error) { return schema.Decode(block) }

// Task is a decoded config block. driver.Schema explains the tags.
type Task struct {
	Image            Image         `key:"image" required:"..."`
	ImagePullTimeout time.Duration `key:"image_pull_timeout"`
	ForcePull        bool          `key:"force_pull"`
	Load             string        `key:"load"`
	Auth             Auth          `key:"auth"`
	AuthSoftFail     bool          `key:"auth_soft_fail"`

	Entrypoint   []string          `key:"entrypoint"`
	Command      string            `key:"command"`
	Args         []string          `key:"args"`
	WorkDir      string            `key:"work_dir"`
	Init         bool              `key:"init"`
	Interactive  bool              `key:"interactive"`
	TTY          bool              `key:"tty"`
	Labels       map[string]string `key:"labels"`
	Logging      Logging           `key:"logging"`
	Healthchecks Healthchecks      `key:"healthchecks"`
	Runtime      string            `key:"runtime"`

	NetworkMode      string            `key:"network_mode"`
	NetworkAliases   []string          `key:"network_aliases"`
	IPv4Address      netip.Addr        `key:"ipv4_address"`
	IPv6Address      netip.Addr        `key:"ipv6_address"`
	AdvertiseIPv6    bool              `key:"advertise_ipv6_address"`
	MACAddress       MAC               `key:"mac_address"`
	Ports            []string          `key:"ports"`
	PortMap          map[string]uint16 `key:"port_map"`
	Hostname         string            `key:"hostname"`
	ExtraHosts       []ExtraHost       `key:"extra_hosts"`
	DNSServers       []netip.Addr      `key:"dns_servers"`
	DNSSearchDomains []string          `key:"dns_search_domains"`
	DNSOptions       []string          `key:"dns_options"`

	Volumes        []Volume          `key:"volumes"`
	VolumeDriver   string            `key:"volume_driver"`
	Mount          []Mount           `key:"mount"`
	Mounts         []Mount           `key:"mounts"`
	Devices        []Device          `key:"devices"`
	ReadonlyRootfs bool              `key:"readonly_rootfs"`
	ShmSize        uint64            `key:"shm_size"`
	StorageOpt     map[string]string `key:"storage_opt"`

	Privileged  bool              `key:"privileged"`
	CapAdd      []capability.Name `key:"cap_add"`
	CapDrop     []capability.Name `key:"cap_drop"`
	GroupAdd    []string          `key:"group_add"`
	SecurityOpt []string          `key:"security_opt"`
	Sysctl      map[string]string `key:"sysctl"`
	PidMode     string            `key:"pid_mode"`
	IPCMode     string            `key:"ipc_mode"`
	UTSMode     string            `key:"uts_mode" of:"host"`
	UsernsMode  string            `key:"userns_mode" of:"host"`
	CgroupNS    string            `key:"cgroupns" of:"host private"`

	CPUHardLimit    bool              `key:"cpu_hard_limit"`
	CPUCFSPeriod    uint32            `key:"cpu_cfs_period"`
	CPUSetCPUs      string            `key:"cpuset_cpus"`
	MemoryHardLimit uint32            `key:"memory_hard_limit"`
	PidsLimit       uint32            `key:"pids_limit"`
	OOMScoreAdj     uint16            `key:"oom_score_adj" max:"1000"`
	Ulimit          map[string]Ulimit `key:"ulimit"`

	// These are accepted and have no effect.
	ContainerExistsAttempts uint64 `key:"container_exists_attempts"`
	Isolation               string `key:"isolation" of:"default"`
}

// Auth is a task's own login to its registry.
type Auth struct {
	Username      string `key:"username"`
	Password      string `key:"password"`
	Email         string `key:"email"`
	ServerAddress string `key:"server_address"`
}

// Logging chooses Docker's logging driver, under either of two keys.
type Logging struct {
	Type   string            `key:"type"`
	Driver string            `key:"driver"`
	Config map[string]string `key:"config"`
}

// Healthchecks is about the image's own HEALTHCHECK.
type Healthchecks struct {
	Disable bool `key:"disable"`
}

// Mount is a mount block. An empty Type means a volume.
type Mount struct {
	Type     string `key:"type" of:"bind volume tmpfs"`
	Target   string `key:"target"`
	Source   string `key:"source"`
	ReadOnly bool   `key:"readonly"`
	Bind     struct {
		Propagation string `key:"propagation" of:"private rprivate shared rshared slave rslave"`
	} `key:"bind_options"`
	Volume struct {
		NoCopy bool              `key:"no_copy"`
		Labels map[string]string `key:"labels"`
		Driver struct {
			Name    string            `key:"name"`
			Options map[string]string `key:"options"`
		} `key:"driver_config"`
	} `key:"volume_options"`
	Tmpfs struct {
		Size uint64 `key:"size"`
		Mode uint32 `key:"mode"`
	} `key:"tmpfs_options"`
}

// Device shows a device of the host in the container.
type Device struct {
	HostPath          string `key:"host_path"`
	ContainerPath     string `key:"container_path"`
	CgroupPermissions string `key:"cgroup_permissions"`
}
