package treecopy

import (
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// syncFileSystem costs one wait for the disk, where syncing each file would cost one for each.
func syncFileSystem(dir *os.File) error {
	return os.NewSyscallError("syncfs", unix.Syncfs(int(dir.Fd())))
}

func makePipe(dir int, name string) error { return unix.Mkfifoat(dir, name, 0o600) }

func inodeOf(stat *syscall.Stat_t) inode { return inode{stat.Dev, stat.Ino} }
