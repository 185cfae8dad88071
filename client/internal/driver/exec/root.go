package exec

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/berth-scheduler/berth/client/internal/alloc/allocdir"
	"github.com/berth-scheduler/berth/client/internal/driver"
)

const (
	sharedDir  = "/alloc"
	resolvConf = "/etc/resolv.conf"
)

var (
	defaultChroot = strings.Fields("/bin /etc /lib /lib32 /lib64 /run/resolvconf /sbin /usr")

	maskedPaths = strings.Fields(`/proc/acpi /proc/asound /proc/kcore /proc/keys /proc/latency_stats /proc/sched_debug
		/proc/scsi /proc/timer_list /proc/timer_stats /sys/devices/virtual/powercap /sys/firmware`)
	readOnlyPaths = strings.Fields("/proc/bus /proc/fs /proc/irq /proc/sys /proc/sysrq-trigger")

	propagations = map[string]string{"": "rprivate", "private": "rprivate", "host-to-task": "rslave", "bidirectional": "rshared"}
)

// root is a task's file system. Its directory is the root itself, so /local, /secrets
// and /tmp need no mounts, whose sources the task could swap for links to the host's files.
type root struct {
	dir          string
	mounts       []specs.Mount
	propagation  string
	devices      []specs.LinuxDeviceCgroup
	deviceGroups []uint32
	secrets      []secret
	// empty is a directory that stays so.
	empty string
}

func planRoot(task *driver.Task, chroot map[string]string, hidden []string) (*root, error) {
	dir, err := filepath.EvalSymlinks(task.TaskDir)
	if err != nil {
		return nil, err
	}
	r := &root{dir: dir, propagation: "rslave", secrets: findSecrets(hidden), empty: allocdir.Dir(task.AllocDir).Empty()}
	r.mount("proc", "proc", "/proc", "nosuid noexec nodev")
	r.mount("tmpfs", "tmpfs", "/dev", "nosuid strictatime mode=755 size=65536k")
	r.mount("devpts", "devpts", "/dev/pts", "nosuid noexec newinstance ptmxmode=0666 mode=0620 gid=5")
	r.mount("tmpfs", "shm", "/dev/shm", "nosuid noexec nodev mode=1777 size=65536k")
	r.mount("mqueue", "mqueue", "/dev/mqueue", "nosuid noexec nodev")
	r.mount("sysfs", "sysfs", "/sys", "nosuid noexec nodev ro")
	r.mount("cgroup", "cgroup", "/sys/fs/cgroup", "nosuid noexec nodev relatime ro")
	r.mount("bind", allocdir.Dir(task.AllocDir).Shared(), sharedDir, "rbind rprivate nosuid nodev")

	volumes := slices.Clone(task.Mounts)
	for i := range volumes {
		volumes[i].Destination = path.Join("/", volumes[i].Destination)
	}
	// A directory comes before what is mounted inside it.
	slices.SortStableFunc(volumes, func(a, b driver.Mount) int { return cmp.Compare(a.Destination, b.Destination) })
	if len(chroot) == 0 {
		chroot = map[string]string{}
		for _, dir := range defaultChroot {
			chroot[dir] = dir
		}
	}
	// It comes first, so that the job's own mounts outrank it.
	volumes = append(resolver(task.ResolvConf, chroot["/etc"] == "/etc"), volumes...)
	mounted, err := mountinfo.GetMounts(nil)
	if err != nil {
		return nil, err
	}
	var hostMounts []string
	for _, mount := range mounted {
		hostMounts = append(hostMounts, mount.Mountpoint)
	}
	hostMounts = slices.Compact(slices.Sorted(slices.Values(hostMounts)))
	for _, source := range slices.SortedFunc(maps.Keys(chroot), func(a, b string) int { return cmp.Compare(chroot[a], chroot[b]) }) {
		if err := r.share(source, path.Join("/", chroot[source]), volumes, hostMounts); err != nil {
			return nil, fmt.Errorf("show the node's %s to the task: %w", source, err)
		}
	}
	for _, volume := range volumes {
		if err := r.addVolume(volume); err != nil {
			return nil, fmt.Errorf("mount %s at %s: %w", volume.Source, volume.Destination, err)
		}
	}
	return r, nil
}

func (r *root) mount(kind, source, destination, options string, more ...string) {
	all := append(strings.Fields(options), more...)
	r.mounts = append(r.mounts, specs.Mount{Type: kind, Source: source, Destination: destination, Options: all})
}

// bindReadOnly is not recursive, because only the topmost mount would be read-only.
func (r *root) bindReadOnly(source, destination string) {
	r.mount("bind", source, destination, "bind rprivate ro nosuid nodev")
}

var layerEscapes = strings.NewReplacer(`\`, `\\`, ":", `\:`, ",", `\,`)

// share shows a path of the host's, read-only, if there is one. Where the task's directory
// has files in the same place, or a volume needs a place there, they are laid over it.
func (r *root) share(source, destination string, volumes []driver.Mount, hostMounts []string) error {
	source, err := filepath.EvalSymlinks(source)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if source == "/" || strings.HasPrefix(r.dir, source+"/") {
		return errors.New("it holds the files of every allocation: move data_dir, or change chroot_env")
	}
	for _, volume := range volumes {
		if name, inside := strings.CutPrefix(volume.Destination, destination+"/"); inside && !exists(filepath.Join(source, name)) {
			if err := r.makeMountpoint(volume); err != nil {
				return err
			}
		}
	}
	secrets, top := r.secretsIn(source), ""
	if own := filepath.Join(r.dir, destination); hasFiles(own) {
		top = own
	} else if slices.ContainsFunc(secrets, func(s secret) bool { return !s.isDir }) {
		// The kernel drops what is mounted on a file that is replaced, as a renewed key is, but not in an overlay.
		top = r.empty
		err = os.MkdirAll(r.empty, 0o755)
		if err != nil {
			return err
		}
		if err := os.Chmod(top, 0o755); err != nil {
			return err
		}
	}
	if top != "" {
		r.mount("overlay", "overlay", destination, "ro nosuid nodev", "lowerdir="+layerEscapes.Replace(top)+":"+layerEscapes.Replace(source))
	} else {
		r.bindReadOnly(source, destination)
	}
	for _, point := range hostMounts {
		if name, inside := below(source, point); inside && exists(point) && !covers(secrets, name) {
			r.bindReadOnly(point, path.Join(destination, name))
		}
	}
	return r.hide(secrets, destination)
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// hasFiles is false for a path through a link, which an earlier run may have made.
func hasFiles(dir string) bool {
	if resolved, err := filepath.EvalSymlinks(dir); err != nil || resolved != dir {
		return false
	}
	entries, _ := os.ReadDir(dir)
	return len(entries) > 0
}

func (r *root) makeMountpoint(volume driver.Mount) error {
	info, err := os.Stat(volume.Source)
	if err != nil {
		return err
	}
	dir, err := os.OpenRoot(r.dir)
	if err != nil {
		return err
	}
	defer dir.Close()
	name := strings.TrimPrefix(volume.Destination, "/")
	if info.IsDir() {
		return dir.MkdirAll(name, 0o755)
	}
	if err := dir.MkdirAll(path.Dir(name), 0o755); err != nil {
		return err
	}
	file, err := dir.OpenFile(name, os.O_CREATE|os.O_EXCL, 0o644)
	if errors.Is(err, fs.ErrExist) {
		return nil
	} else if err != nil {
		return err
	}
	return file.Close()
}

// resolver returns the mount of the task's DNS settings, if there are any. The host's
// file is often a link to a directory that the task would not have.
func resolver(own string, hasHostEtc bool) []driver.Mount {
	hosts, _ := filepath.EvalSymlinks(resolvConf)
	mount := driver.Mount{Source: cmp.Or(own, hosts), Destination: resolvConf, ReadOnly: true}
	switch {
	case mount.Source == "":
		return nil
	case hasHostEtc && hosts != "":
		mount.Destination = hosts
	}
	return []driver.Mount{mount}
}

func (r *root) addVolume(volume driver.Mount) error {
	propagation, known := propagations[volume.Propagation]
	switch {
	case !known:
		return fmt.Errorf("%q is not a propagation mode", volume.Propagation)
	case volume.Destination == "/":
		return errors.New("a volume cannot replace the task's root: name a directory")
	case propagation == "rshared":
		r.propagation = propagation
	}
	var stat unix.Stat_t
	if err := unix.Stat(volume.Source, &stat); err != nil {
		return err
	}
	options, access := []string{propagation}, "rw"
	if volume.ReadOnly {
		options = append(options, "ro")
		access = "r"
		if stat.Mode&unix.S_IFMT == unix.S_IFDIR && recursivelyReadOnly() {
			options = append(options, "rro")
		}
	}
	fileType := uint32(stat.Mode) & unix.S_IFMT //nolint:unconvert // narrower on macOS
	if kind := map[uint32]string{unix.S_IFBLK: "b", unix.S_IFCHR: "c"}[fileType]; kind != "" {
		device := uint64(stat.Rdev) //nolint:unconvert // likewise
		r.devices = append(r.devices, specs.LinuxDeviceCgroup{
			Allow: true, Type: kind, Major: new(int64(unix.Major(device))), Minor: new(int64(unix.Minor(device))), Access: access,
		})
		// The group of a disk opens no other, since the cgroup allows only this one.
		if stat.Gid != 0 {
			r.deviceGroups = append(r.deviceGroups, stat.Gid)
		}
	} else {
		options = append(options, "nodev")
	}
	r.mount("bind", volume.Source, volume.Destination, "rbind nosuid", options...)
	source, err := filepath.EvalSymlinks(volume.Source)
	if err != nil {
		return err
	}
	return r.hide(r.secretsIn(source), volume.Destination)
}
