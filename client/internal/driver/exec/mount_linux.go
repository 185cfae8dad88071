package exec

import (
	"errors"

	"golang.org/x/sys/unix"
)

// recursivelyReadOnly reports whether the mounts inside a volume can be made
// read-only with it, as from Linux 5.12 on. The call names no mount.
func recursivelyReadOnly() bool {
	return errors.Is(unix.MountSetattr(-1, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}), unix.EBADF)
}
