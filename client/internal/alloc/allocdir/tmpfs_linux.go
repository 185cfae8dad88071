package allocdir

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// MountSecrets puts a task's secrets directory in memory, unless it is already.
// An agent that may not mount gets fs.ErrPermission.
func (d Dir) MountSecrets(task string, sizeMB int) error {
	if d.SecretsMounted(task) {
		return nil
	}
	// The mount goes on what is open, since the task may have left a link under that name.
	dir, err := os.OpenFile(d.Secrets(task), unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	defer dir.Close()
	mount := func(options string) error {
		return unix.Mount(secretsSource, fmt.Sprintf("/proc/self/fd/%d", dir.Fd()), "tmpfs",
			unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, fmt.Sprintf("size=%dm,mode=0777%s", sizeMB, options))
	}
	err = mount(",noswap")
	if errors.Is(err, unix.EINVAL) {
		err = mount("") // before Linux 6.4
	}
	if err != nil {
		return fmt.Errorf("mount a tmpfs on %s: %w", d.Secrets(task), err)
	}
	return nil
}

// SecretsMounted reports whether MountSecrets' work is in place.
func (d Dir) SecretsMounted(task string) bool {
	var above, secrets unix.Stat_t
	return unix.Lstat(d.Task(task), &above) == nil && unix.Lstat(d.Secrets(task), &secrets) == nil && above.Dev != secrets.Dev
}

func unmount(point string) error { return unix.Unmount(point, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW) }
