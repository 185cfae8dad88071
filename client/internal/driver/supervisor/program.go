package supervisor

import (
	"os"
	"path/filepath"

	"github.com/berth-scheduler/berth/client/internal/alloc/rootfile"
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
	file, err := rootfile.Open(root, name)
	if err != nil {
		return false
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return false
	}
	if mode := info.Mode().Perm(); mode&0o111 == 0 {
		// If this fails, starting the program says so.
		_ = file.Chmod(mode | mode&0o444>>2)
	}
	return true
}
