package docker

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// pin mounts name at point, unless there is a link on the way to it.
func pin(root *os.Root, name, point string) error {
	source, err := root.OpenFile(name, unix.O_PATH, 0)
	if err != nil {
		return err
	}
	defer source.Close()
	opened := fmt.Sprint("/proc/self/fd/", source.Fd())
	info, err := source.Stat()
	if err != nil {
		return err
	}
	if found, _ := os.Readlink(opened); found != filepath.Join(root.Name(), name) || info.Mode().Type() == fs.ModeSymlink {
		return errors.New("it was replaced while it was being opened")
	}
	if info.IsDir() {
		err = os.Mkdir(point, 0o700)
	} else {
		err = os.WriteFile(point, nil, 0o600)
	}
	if err != nil {
		return err
	}
	return unix.Mount(opened, point, "", unix.MS_BIND|unix.MS_REC, "")
}

// unpin first cuts the mounts inside point from their originals, which would go with them.
// Both calls fail if nothing is mounted there.
func unpin(point string) {
	if unix.Mount("", point, "", unix.MS_PRIVATE|unix.MS_REC, "") == nil {
		_ = unix.Unmount(point, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW)
	}
}
