package allocdir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/berth-scheduler/berth/internal/base/durable"
)

// DataPaths returns the directories that pass to a successor: alloc/data and the tasks' local ones.
func DataPaths(tasks []string) []string {
	paths := []string{shared + "/data"}
	for _, task := range tasks {
		paths = append(paths, task+"/"+local)
	}
	return paths
}

// Incoming is where data from another node is kept until all of it is there.
// No task's name starts with a dot, so no workspace has this name.
func (d Dir) Incoming() string { return filepath.Join(string(d), draftPrefix+".incoming") }

// RemoveIncoming deletes Incoming.
func (d Dir) RemoveIncoming() error { return removeTree(d.Incoming()) }

// RemoveData deletes the DataPaths, and leaves the logs.
func (d Dir) RemoveData(tasks []string) error {
	for _, path := range DataPaths(tasks) {
		if err := removeTree(filepath.Join(string(d), path)); err != nil {
			return err
		}
	}
	return nil
}

// Inherit moves the DataPaths from an allocation that has ended to d, whose tasks have
// not begun, and returns once that is on disk. It is safe to repeat. If one cannot be
// moved, it puts the others back, so that the data stays together.
func (d Dir) Inherit(previous Dir, tasks []string) error {
	paths := DataPaths(tasks)
	for i, path := range paths {
		err := move(previous, d, path)
		if err == nil {
			continue
		}
		for _, moved := range paths[:i] {
			err = errors.Join(err, move(d, previous, moved))
		}
		return err
	}
	return errors.Join(durable.SyncDir(string(d)), durable.SyncDir(filepath.Dir(string(d))))
}

func move(from, to Dir, path string) error {
	source, target := filepath.Join(string(from), path), filepath.Join(string(to), path)
	// A task can have put a link there, but not in place of the directory above.
	if info, err := os.Lstat(source); errors.Is(err, fs.ErrNotExist) || err == nil && !info.IsDir() {
		return nil
	}
	// Unlike os.Rename, this replaces an empty directory.
	if err := syscall.Rename(source, target); err != nil {
		return fmt.Errorf("move %s: %w", source, err)
	}
	return durable.SyncDir(filepath.Dir(target))
}
