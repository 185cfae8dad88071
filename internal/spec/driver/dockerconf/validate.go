package dockerconf

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/berth-scheduler/berth/internal/spec/driver"
)

// UserNetwork reports whether network_mode names a network that someone made in Docker.
func (t *Task) UserNetwork() bool {
	return !slices.Contains([]string{"", "default", "bridge", "host", "none"}, t.NetworkMode) && !t.BorrowsNetwork()
}

// BorrowsNetwork reports whether network_mode names another container.
func (t *Task) BorrowsNetwork() bool { return strings.HasPrefix(t.NetworkMode, "container:") }

// IsBind reports whether an entry of volumes names a path, and not a Docker volume.
func (t *Task) IsBind(v Volume) bool { return t.VolumeDriver == "" || path.IsAbs(v.Source) }

func validate(d *driver.Decoder, t *Task) {
	checkMounts(d, "mount", t.Mount)
	checkMounts(d, "mounts", t.Mounts)
	for _, device := range t.Devices {
		if device.HostPath == "" {
			d.Failf("devices.host_path", "is required: add the device's path on the node")
		}
		if p := device.CgroupPermissions; strings.Trim(p, "rwm") != "" && !d.Pending(p) {
			d.Failf("devices.cgroup_permissions", "cannot be %.60q: combine r, w and m", p)
		}
	}
	if period := t.CPUCFSPeriod; period != 0 && (period < 1000 || period > 1_000_000) {
		d.Failf("cpu_cfs_period", "counts microseconds: use 1000 to 1000000")
	}
	if l := t.Logging; l.Type != "" && cmp.Or(l.Driver, l.Type) != l.Type {
		d.Failf("logging.driver", `is another name for "type": keep one of them`)
	}
	setsDNS := len(t.DNSServers)+len(t.DNSSearchDomains)+len(t.DNSOptions) > 0
	setsNames := t.Hostname != "" || len(t.MACAddress) > 0 || len(t.ExtraHosts) > 0
	if t.BorrowsNetwork() && (setsDNS || setsNames) {
		d.Failf("network_mode",
			"takes the other container's names and addresses: remove hostname, mac_address, extra_hosts and the dns settings")
	}
	if !t.UserNetwork() {
		const needs = "needs a Docker network of your own: name one in network_mode, or remove it"
		if len(t.NetworkAliases) > 0 {
			d.Failf("network_aliases", needs)
		}
		if t.IPv4Address.IsValid() {
			d.Failf("ipv4_address", needs)
		}
		if t.IPv6Address.IsValid() {
			d.Failf("ipv6_address", needs)
		}
	}
}

func checkMounts(d *driver.Decoder, key string, mounts []Mount) {
	for _, m := range mounts {
		switch {
		case m.Target == "":
			d.Failf(key+".target", "is required: add the path in the container")
		case m.Type == "bind" && m.Source == "":
			d.Failf(key+".source", "is required for a bind mount: add the path to show")
		case m.Type == "tmpfs" && m.Source != "":
			d.Failf(key+".source", "cannot be set for a tmpfs: remove it")
		}
	}
}
