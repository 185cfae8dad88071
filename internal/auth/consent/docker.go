package consent

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/berth-scheduler/berth/internal/spec/driver/dockerconf"
)

// dockerKeys are all that dockerNeeds reads.
var dockerKeys = strings.Fields(`privileged pid_mode ipc_mode uts_mode userns_mode cgroupns devices security_opt cap_add ulimit
	runtime pids_limit network_mode mac_address logging volumes volume_driver mount mounts`)

// harmlessOptions are the values of security_opt that only take rights away.
var harmlessOptions = []string{"no-new-privileges", "no-new-privileges=true", "no-new-privileges:true"}

// dockerReview collects the needs of one container.
type dockerReview struct {
	Task
	config *dockerconf.Task
	needs  []Need
}

func (t Task) dockerNeeds() []Need {
	config, _ := dockerconf.Decode(t.Config)
	r := &dockerReview{Task: t, config: config}
	r.privileges()
	r.limits()
	r.network()
	r.mounts()
	// The daemon runs a logging driver, with the node's network, files and cloud credentials.
	if kind := cmp.Or(config.Logging.Type, config.Logging.Driver); !slices.Contains([]string{"", "json-file", "local", "none"}, kind) {
		r.addNew(dockerLogDrivers, "the logging driver %.60q", kind)
	}
	return r.needs
}

// add takes a format with one verb, for the value.
func (r *dockerReview) add(setting Setting, format, value string) {
	r.needs = append(r.needs, Need{Setting: setting, What: fmt.Sprintf(format, value), value: value})
}

func (r *dockerReview) addNew(setting Setting, format, value string) {
	r.add(setting, format, value)
	r.needs[len(r.needs)-1].New = true
}

func (r *dockerReview) privileges() {
	c := r.config
	if c.Privileged {
		r.add(dockerPrivileged, "a %s container", "privileged")
	}
	for _, mode := range [][2]string{{"pid_mode", c.PidMode}, {"ipc_mode", c.IPCMode}, {"uts_mode", c.UTSMode}, {"userns_mode", c.UsernsMode}} {
		if mode[1] == "host" || strings.HasPrefix(mode[1], "container:") {
			r.add(dockerPrivileged, mode[0]+" = %.100q", mode[1])
		}
	}
	for _, device := range c.Devices {
		r.add(dockerPrivileged, "the device %.100q", device.HostPath)
	}
	for _, option := range c.SecurityOpt {
		if !slices.Contains(harmlessOptions, option) {
			r.add(dockerPrivileged, "the security_opt %.60q", option)
		}
	}
	if c.CgroupNS == "host" {
		r.addNew(dockerPrivileged, "cgroupns = %q", c.CgroupNS)
	}
	if r.MountsVolumes && !c.Privileged {
		r.addNew(dockerPrivileged, "a %s that mounts volumes", "csi_plugin")
	}
	for _, name := range c.CapAdd {
		if name != "" {
			r.add(dockerCaps, "the capability %q", string(name))
		}
	}
	if c.Runtime != "" {
		r.add(dockerRuntimes, "the runtime %.60q", c.Runtime)
	}
}

func (r *dockerReview) limits() {
	if limit := r.config.PidsLimit; limit > 0 {
		r.add(dockerPids, "pids_limit = %s", strconv.FormatUint(uint64(limit), 10))
	}
	// A real-time process outranks every share of the processors.
	if limit := r.config.Ulimit["rtprio"]; limit != (dockerconf.Ulimit{}) {
		r.addNew(dockerCaps, "the ulimit rtprio, which counts as the capability %q,", "sys_nice")
	}
}

func (r *dockerReview) network() {
	switch c := r.config; {
	case c.UserNetwork():
		r.addNew(dockerNetworks, "the Docker network %.100q", c.NetworkMode)
	case c.BorrowsNetwork() && !strings.HasSuffix(c.NetworkMode, "-"+r.AllocID):
		r.addNew(dockerPrivileged, "network_mode = %.100q, outside the allocation,", c.NetworkMode)
	case len(c.MACAddress) > 0:
		r.addNew(dockerPrivileged, "a %s on Docker's shared bridge", "mac_address")
	}
}

func (r *dockerReview) mounts() {
	c := r.config
	for _, volume := range c.Volumes {
		if c.IsBind(volume) {
			r.bind(volume.Source)
		} else {
			r.add(dockerVolumes, "the Docker volume %.100q", volume.Source)
		}
	}
	for _, mount := range slices.Concat(c.Mount, c.Mounts) {
		switch mount.Type {
		case "bind":
			r.bind(mount.Source)
		case "", "volume":
			r.add(dockerVolumes, "the Docker volume at %.100q", mount.Target)
		}
	}
	// It also makes the volumes that the image declares.
	if c.VolumeDriver != "" && c.VolumeDriver != "local" {
		r.addNew(dockerVolumes, "the volume_driver %.60q", c.VolumeDriver)
	}
}

func (r *dockerReview) bind(source string) {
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
func MountNeed(source string) *Need {
	return &Need{Setting: dockerVolumes, What: fmt.Sprintf("a mount of %.200q, outside the allocation's own files,", source), value: source}
}
