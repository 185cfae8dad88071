package supervised

import (
	"os"
	"path/filepath"
	"syscall"
)

// MakeExecutable reports whether path is a file within dir, and if so lets whoever
// can read it run it, because a download or a template seldom has that mode.
// Whatever links a task has made, nothing outside dir is touched.
func MakeExecutable(dir, path string) bool {
	name, err := filepath.Rel(dir, path)
	if err != nil {
		return false
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return false
	}
	defer root.Close()
	// O_NONBLOCK covers a FIFO.
	file, err := root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return false
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return false
	}
	if mode := info.Mode().Perm(); mode&0o111 == 0 {
		// If this fails, starting the program says so.
		_ = file.Chmod(mode | mode&0o444>>2)
	}
	return true
}
