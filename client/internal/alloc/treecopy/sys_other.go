//go:build !linux

package treecopy

import (
	"errors"
	"os"
	"syscall"
)

func syncFileSystem(*os.File) error { return errors.ErrUnsupported }

func makePipe(int, string) error { return errors.ErrUnsupported }

func inodeOf(stat *syscall.Stat_t) inode { return inode{uint64(stat.Dev), stat.Ino} }

func readXattrs(int, string) ([]xattr, error) { return nil, errors.ErrUnsupported }

func writeXattrs(int, string, []xattr) error { return errors.ErrUnsupported }
