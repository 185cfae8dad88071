package dockerconf

import (
	"cmp"
	"path"
	"slices"
	"strings"
)

// UserNetwork reports whether network_mode names a network that someone made in Docker.
func (t *Task) UserNetwork() bool {
	return !slices.Contains([]string{"", "default", "bridge", "host", "none"}, t.NetworkMode) && !t.BorrowsNetwork()
}

// BorrowsNetwork reports whether network_mode names another container.
func (t *Task) BorrowsNetwork() bool { return strings.HasPrefix(t.NetworkMode, "container:") }

// IsBind reports whether an entry of volumes names a path, and not a Docker volume.
func (t *Task) IsBind(v Volume) bool { return t.VolumeDriver == "" || path.IsAbs(v.Source) }

// relate checks what the type of a single value cannot.
func (d *decoder) relate(t *Task) {
	d.checkMounts("mount", t.Mount)
	d.checkMounts("mounts", t.Mounts)
	for _, device := range t.Devices {
		if device.HostPath == "" {
			d.fail("devices.host_path", "is required: add the device's path on the node")
		}
		if p := device.CgroupPermissions; strings.Trim(p, "rwm") != "" && !d.pending(p) {
			d.fail("devices.cgroup_permissions", "cannot be %.60q: combine r, w and m", p)
		}
	}
	if period := t.CPUCFSPeriod; period != 0 && (period < 1000 || period > 1_000_000) {
		d.fail("cpu_cfs_period", "counts microseconds: use 1000 to 1000000")
	}
	if t.OOMScoreAdj > 1000 {
		d.fail("oom_score_adj", "is too high: use 0 to 1000")
	}
	if l := t.Logging; l.Type != "" && cmp.Or(l.Driver, l.Type) != l.Type {
		d.fail("logging.driver", `is another name for "type": keep one of them`)
	}
	if t.BorrowsNetwork() && (t.Hostname != "" || len(t.MACAddress)+len(t.ExtraHosts)+len(t.DNSServers)+len(t.DNSSearchDomains)+len(t.DNSOptions) > 0) {
		d.fail("network_mode", "takes the other container's names and addresses: remove hostname, mac_address, extra_hosts and the dns settings")
	}
	if !t.UserNetwork() {
		const needs = "needs a Docker network of your own: name one in network_mode, or remove it"
		if len(t.NetworkAliases) > 0 {
			d.fail("network_aliases", needs)
		}
		if t.IPv4Address.IsValid() {
			d.fail("ipv4_address", needs)
		}
		if t.IPv6Address.IsValid() {
			d.fail("ipv6_address", needs)
		}
	}
}

func (d *decoder) checkMounts(key string, mounts []Mount) {
	for _, m := range mounts {
		switch {
		case m.Target == "":
			d.fail(key+".target", "is required: add the path in the container")
		case m.Type == "bind" && m.Source == "":
			d.fail(key+".source", "is required for a bind mount: add the path to show")
		case m.Type == "tmpfs" && m.Source != "":
			d.fail(key+".source", "cannot be set for a tmpfs: remove it")
		}
	}
}
