package docker

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/mount"

	"github.com/berth-scheduler/berth/client/internal/alloc/allocdir"
	"github.com/berth-scheduler/berth/internal/spec/driver/dockerconf"
)

var propagations = map[string]mount.Propagation{
	"host-to-task": mount.PropagationRSlave, "bidirectional": mount.PropagationRShared,
}

// addMounts puts the task's own mounts in place of any of the driver's at the same path.
func (p *plan) addMounts() error {
	volumes, mounts, err := p.taskMounts()
	if err != nil {
		return err
	}
	taken := map[string]bool{}
	for _, v := range volumes {
		taken[path.Clean(v.Target)] = true
	}
	p.addDevices()
	for _, m := range append(mounts, p.reservedVolumes()...) {
		taken[path.Clean(m.Target)] = true
		p.host.Mounts = append(p.host.Mounts, m)
	}
	usual, err := p.usualVolumes()
	if err != nil {
		return err
	}
	for _, v := range append(slices.DeleteFunc(usual, func(v dockerconf.Volume) bool { return taken[v.Target] }), volumes...) {
		if strings.Contains(v.Source, ":") {
			return fmt.Errorf("the path %s cannot be mounted, since it has a colon: rename the task or the directory", v.Source)
		}
		options := v.Options
		if label := p.plugin.SELinuxLabel; label != "" && !slices.Contains(options, "z") && !slices.Contains(options, "Z") {
			options = append(options, label)
		}
		p.host.Binds = append(p.host.Binds, strings.TrimSuffix(v.Source+":"+v.Target+":"+strings.Join(options, ","), ":"))
	}
	p.host.VolumeDriver = p.config.VolumeDriver
	return nil
}

// usualVolumes are the allocation's directories, and the files of its network.
func (p *plan) usualVolumes() ([]dockerconf.Volume, error) {
	dir, task := allocdir.Dir(p.task.AllocDir), p.task.Name
	volumes := []dockerconf.Volume{
		{Source: dir.Shared(), Target: "/alloc"}, {Source: dir.Local(task), Target: "/local"}, {Source: dir.Secrets(task), Target: "/secrets"},
	}
	for i, v := range volumes {
		var err error
		volumes[i].Source, err = p.hostPath(v.Source, true)
		if err != nil {
			return nil, err
		}
	}
	if !p.joinsGroup() {
		return volumes, nil
	}
	files, err := p.writeNetworkFiles()
	return append(volumes, files...), err
}

// taskMounts returns what the config block asks for, with its paths resolved.
func (p *plan) taskMounts() (volumes []dockerconf.Volume, mounts []mount.Mount, err error) {
	c := p.config
	for _, v := range c.Volumes {
		if c.IsBind(v) {
			v.Source, err = p.hostPath(v.Source, true)
		}
		if err != nil {
			return nil, nil, err
		}
		volumes = append(volumes, v)
	}
	for _, block := range slices.Concat(c.Mount, c.Mounts) {
		m, err := p.mountOf(block)
		if err != nil {
			return nil, nil, err
		}
		mounts = append(mounts, m)
	}
	return volumes, mounts, nil
}

// BindSources implements driver.Binder.
func (*Driver) BindSources(config map[string]any) (sources []string) {
	c, err := dockerconf.Decode(config)
	if err != nil {
		return nil // such a task does not start
	}
	for _, v := range c.Volumes {
		if c.IsBind(v) {
			sources = append(sources, v.Source)
		}
	}
	for _, block := range slices.Concat(c.Mount, c.Mounts) {
		if mount.Type(block.Type) == mount.TypeBind {
			sources = append(sources, block.Source)
		}
	}
	return sources
}

func (p *plan) mountOf(block dockerconf.Mount) (m mount.Mount, err error) {
	kind := cmp.Or(mount.Type(block.Type), mount.TypeVolume)
	m = mount.Mount{Type: kind, Source: block.Source, Target: path.Join("/", block.Target), ReadOnly: block.ReadOnly}
	switch m.Type {
	case mount.TypeBind:
		m.BindOptions = &mount.BindOptions{Propagation: mount.Propagation(block.Bind.Propagation)}
		m.Source, err = p.hostPath(block.Source, false)
	case mount.TypeTmpfs:
		m.TmpfsOptions = &mount.TmpfsOptions{SizeBytes: int64(block.Tmpfs.Size), Mode: fs.FileMode(block.Tmpfs.Mode)}
	default:
		options := block.Volume
		m.VolumeOptions = &mount.VolumeOptions{NoCopy: options.NoCopy, Labels: options.Labels}
		if driver := options.Driver; driver.Name != "" || len(driver.Options) > 0 {
			m.VolumeOptions.DriverConfig = &mount.Driver{Name: driver.Name, Options: driver.Options}
		}
	}
	return m, err
}

// reservedVolumes are those of volume_mount blocks, which the servers have granted. A device is added as one.
func (p *plan) reservedVolumes() (mounts []mount.Mount) {
	for _, m := range p.task.Mounts {
		target := path.Join("/", m.Destination)
		if info, err := os.Stat(m.Source); err == nil && info.Mode()&fs.ModeDevice != 0 {
			access := "rwm"
			if m.ReadOnly {
				access = "r"
			}
			device := container.DeviceMapping{PathOnHost: m.Source, PathInContainer: target, CgroupPermissions: access}
			p.host.Devices = append(p.host.Devices, device)
			continue
		}
		mounts = append(mounts, mount.Mount{
			Type: mount.TypeBind, Source: m.Source, Target: target, ReadOnly: m.ReadOnly,
			BindOptions: &mount.BindOptions{Propagation: propagations[m.Propagation]},
		})
	}
	return mounts
}

func (p *plan) addDevices() {
	for _, d := range p.config.Devices {
		p.host.Devices = append(p.host.Devices, container.DeviceMapping{
			PathOnHost: d.HostPath, PathInContainer: cmp.Or(d.ContainerPath, d.HostPath), CgroupPermissions: cmp.Or(d.CgroupPermissions, "rwm"),
		})
	}
}

// hostPath resolves a path, which if relative starts from the task's directory. Unless the node
// allows more it must be among the allocation's own files, also once links are followed.
func (p *plan) hostPath(source string, create bool) (string, error) {
	if !filepath.IsAbs(source) {
		source = filepath.Join(p.task.TaskDir, source)
	}
	if p.plugin.VolumesEnabled {
		return source, nil
	}
	allocDir, err := filepath.EvalSymlinks(p.task.AllocDir)
	if err != nil {
		return "", err
	}
	resolved, err := followLinks(filepath.Clean(source))
	if err != nil {
		return "", fmt.Errorf("mount %s: %w", source, err)
	}
	name, _ := filepath.Rel(allocDir, resolved)
	switch {
	case !dockerconf.Mountable(p.task.Name, name):
		return "", dockerconf.MountNeed(source)
	case p.pins == nil || !p.canBeSwapped(name):
		return resolved, nil
	}
	point, err := p.pins.add(allocDir, name, create)
	if errors.Is(err, fs.ErrPermission) && os.Geteuid() != 0 {
		return "", fmt.Errorf("another task of the group could swap %s for a link, which only an agent that runs as root can prevent: "+
			"run it as root, or set volumes { enabled = true } in its plugin \"docker\" block", source)
	}
	return point, err
}

// canBeSwapped reports whether a task that runs now can write to a directory on the way to a Mountable path.
func (p *plan) canBeSwapped(name string) bool {
	parent := path.Dir(name)
	if os.Geteuid() != 0 && strings.HasPrefix(name, p.task.Name+"/") {
		return false // another task would need a pin to mount this one's files, and cannot get one
	}
	return !p.task.Alone && parent != "." && parent != p.task.Name
}

// followLinks admits a path whose end does not exist yet, since the daemon creates that.
func followLinks(name string) (string, error) {
	if _, err := os.Lstat(name); !errors.Is(err, fs.ErrNotExist) {
		return filepath.EvalSymlinks(name)
	}
	parent, err := followLinks(filepath.Dir(name))
	return filepath.Join(parent, filepath.Base(name)), err
}
