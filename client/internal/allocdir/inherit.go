package allocdir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// Inherit moves alloc/data and the tasks' local directories from an allocation
// that has ended to d, whose tasks have not begun. It is safe to repeat.
func (d Dir) Inherit(previous Dir, tasks []string) error {
	paths := []string{shared + "/data"}
	for _, task := range tasks {
		paths = append(paths, task+"/"+local)
	}
	for _, path := range paths {
		from := filepath.Join(string(previous), path)
		// A task can have put a link there, but not in place of the directory above.
		if info, err := os.Lstat(from); errors.Is(err, fs.ErrNotExist) || err == nil && !info.IsDir() {
			continue
		}
		// Unlike os.Rename, this replaces an empty directory.
		if err := syscall.Rename(from, filepath.Join(string(d), path)); err != nil {
			return fmt.Errorf("move %s: %w", from, err)
		}
	}
	return nil
}
