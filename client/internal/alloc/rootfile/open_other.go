//go:build !linux

package rootfile

import (
	"io/fs"
	"os"
	"syscall"
)

// openPlain cannot tell if the file is replaced meanwhile. No tasks run here to do that.
func openPlain(root *os.Root, name string, flag int, _ string) (*os.File, fs.FileInfo, error) {
	info, err := root.Lstat(name)
	if err != nil || !isPlain(info) {
		return nil, info, err
	}
	file, err := root.OpenFile(name, flag|syscall.O_NONBLOCK, 0)
	return file, info, err
}
