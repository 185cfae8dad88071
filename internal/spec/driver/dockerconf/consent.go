package dockerconf

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/berth-scheduler/berth/internal/auth/consent"
)

const inPlugin = ` in the agent's plugin "docker" block`

var (
	allowPrivileged = consent.Define("docker.allow_privileged", consent.Rule{
		Permits: consent.Enabled, Remedy: "set allow_privileged = true" + inPlugin, Formerly: "driver.docker.privileged.enabled",
	})
	allowVolumes = consent.Define("docker.volumes.enabled", consent.Rule{
		Permits: consent.Enabled, Remedy: "set volumes { enabled = true }" + inPlugin, Formerly: "driver.docker.volumes.enabled",
	})
	allowCaps       = defineList("allow_caps", consent.ListedOrAll)
	allowRuntimes   = defineList("allow_runtimes", slices.Contains[[]string])
	allowNetworks   = defineList("allow_networks", consent.Matches)
	allowLogDrivers = defineList("allow_log_drivers", consent.Matches)
	pidsLimit       = consent.Define("docker.pids_limit", consent.Rule{Permits: consent.WithinLimit, Remedy: "raise pids_limit" + inPlugin})
)

func defineList(key string, permits func(list []string, value string) bool) consent.Setting {
	return consent.Define("docker."+key, consent.Rule{Permits: permits, Remedy: "add it to " + key + inPlugin})
}

// Consent states what a node with these settings allows.
func (p Plugin) Consent() consent.Values {
	if p.AllowPrivileged { // such a container can take these anyway
		p.AllowNetworks = []string{"*"}
		p.AllowLogDrivers = []string{"*"}
	}
	return consent.Values{
		allowPrivileged: {strconv.FormatBool(p.AllowPrivileged)}, allowVolumes: {strconv.FormatBool(p.VolumesEnabled)},
		allowCaps: p.AllowCaps, allowRuntimes: p.AllowRuntimes, allowNetworks: p.AllowNetworks, allowLogDrivers: p.AllowLogDrivers,
		pidsLimit: {strconv.FormatInt(p.PidsLimit, 10)},
	}
}

// consentKeys are all that needs reads.
var consentKeys = strings.Fields(`privileged pid_mode ipc_mode uts_mode userns_mode cgroupns devices security_opt cap_add ulimit
	runtime pids_limit network_mode mac_address logging volumes volume_driver mount mounts`)

// harmlessOptions are the values of security_opt that only take rights away.
var harmlessOptions = []string{"no-new-privileges", "no-new-privileges=true", "no-new-privileges:true"}

// needList collects the needs of one container.
type needList struct {
	consent.Task
	config *Task
	needs  []consent.Need
}

func needs(t consent.Task) []consent.Need {
	config, _ := Decode(t.Config)
	r := &needList{Task: t, config: config}
	r.privileges()
	r.limits()
	r.network()
	r.mounts()
	// The daemon runs a logging driver, with the node's network, files and cloud credentials.
	if kind := cmp.Or(config.Logging.Type, config.Logging.Driver); !slices.Contains([]string{"", "json-file", "local", "none"}, kind) {
		r.addNew(allowLogDrivers, "the logging driver %.60q", kind)
	}
	// What a path or an option starts with is enough, but another container's name may yet prove to be a sibling's.
	for i, need := range r.needs {
		r.needs[i].DecidedByStart = need.Setting == allowVolumes || need.Setting == allowPrivileged && !need.New
	}
	return r.needs
}

// add takes a format with one verb, for the value.
func (r *needList) add(setting consent.Setting, format, value string) {
	r.needs = append(r.needs, consent.Need{Setting: setting, What: fmt.Sprintf(format, value), Value: value})
}

func (r *needList) addNew(setting consent.Setting, format, value string) {
	r.add(setting, format, value)
	r.needs[len(r.needs)-1].New = true
}

func (r *needList) privileges() {
	c := r.config
	if c.Privileged {
		r.add(allowPrivileged, "a %s container", "privileged")
	}
	modes := [][2]string{{"pid_mode", c.PidMode}, {"ipc_mode", c.IPCMode}, {"uts_mode", c.UTSMode}, {"userns_mode", c.UsernsMode}}
	for _, mode := range modes {
		if mode[1] == "host" || strings.HasPrefix(mode[1], "container:") {
			r.add(allowPrivileged, mode[0]+" = %.100q", mode[1])
		}
	}
	for _, device := range c.Devices {
		r.add(allowPrivileged, "the device %.100q", device.HostPath)
	}
	for _, option := range c.SecurityOpt {
		if !slices.Contains(harmlessOptions, option) {
			r.add(allowPrivileged, "the security_opt %.60q", option)
		}
	}
	if c.CgroupNS == "host" {
		r.addNew(allowPrivileged, "cgroupns = %q", c.CgroupNS)
	}
	if r.MountsVolumes && !c.Privileged {
		r.addNew(allowPrivileged, "a %s that mounts volumes", "csi_plugin")
	}
	for _, name := range c.CapAdd {
		if name != "" {
			r.add(allowCaps, "the capability %q", string(name))
		}
	}
	if c.Runtime != "" {
		r.add(allowRuntimes, "the runtime %.60q", c.Runtime)
	}
}

func (r *needList) limits() {
	if limit := r.config.PidsLimit; limit > 0 {
		r.add(pidsLimit, "pids_limit = %s", strconv.FormatUint(uint64(limit), 10))
	}
	// A real-time process outranks every share of the processors.
	if limit := r.config.Ulimit["rtprio"]; limit != (Ulimit{}) {
		r.addNew(allowCaps, "the ulimit rtprio, which counts as the capability %q,", "sys_nice")
	}
}

func (r *needList) network() {
	switch c := r.config; {
	case c.UserNetwork():
		r.addNew(allowNetworks, "the Docker network %.100q", c.NetworkMode)
	case c.BorrowsNetwork() && !strings.HasSuffix(c.NetworkMode, "-"+r.AllocID):
		r.addNew(allowPrivileged, "network_mode = %.100q, outside the allocation,", c.NetworkMode)
	case len(c.MACAddress) > 0:
		r.addNew(allowPrivileged, "a %s on Docker's shared bridge", "mac_address")
	}
}

func (r *needList) mounts() {
	c := r.config
	for _, volume := range c.Volumes {
		if c.IsBind(volume) {
			r.bind(volume.Source)
		} else {
			r.add(allowVolumes, "the Docker volume %.100q", volume.Source)
		}
	}
	for _, mount := range slices.Concat(c.Mount, c.Mounts) {
		switch mount.Type {
		case "bind":
			r.bind(mount.Source)
		case "", "volume":
			r.add(allowVolumes, "the Docker volume at %.100q", mount.Target)
		}
	}
	// It also makes the volumes that the image declares.
	if c.VolumeDriver != "" && c.VolumeDriver != "local" {
		r.addNew(allowVolumes, "the volume_driver %.60q", c.VolumeDriver)
	}
}

func (r *needList) bind(source string) {
	name := path.Join(r.Name, source)
	if _, inside, found := strings.Cut(source, "/"+r.AllocID+"/"); found {
		name = path.Clean(inside) // the driver, which follows links too, knows whether it is the allocation's
	} else if path.IsAbs(source) {
		name = source
	}
	if !Mountable(r.Name, name) {
		need := MountNeed(source)
		need.New = name[0] != '.' && name[0] != '/'
		r.needs = append(r.needs, *need)
	}
}

// Mountable reports whether any node lets a container mount a clean path, which starts from the allocation's directory.
//
// The agent trusts the names there that begin with a dot. And the entries of a task's directory
// are mounted by name as that task starts, so no other task may be able to swap them for links.
func Mountable(task, name string) bool {
	area, rest, _ := strings.Cut(name, "/")
	first, _, _ := strings.Cut(rest, "/")
	return area == task || area == "alloc" || area != "" && area[0] != '.' && slices.Contains([]string{"local", "secrets", "tmp"}, first)
}

// MountNeed is that of a path that is not Mountable.
func MountNeed(source string) *consent.Need {
	what := fmt.Sprintf("a mount of %.200q, outside the allocation's own files,", source)
	return &consent.Need{Setting: allowVolumes, What: what, Value: source}
}
