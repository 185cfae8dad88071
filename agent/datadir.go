package agent

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
)

// dataDir is a data directory that no other agent uses.
type dataDir struct {
	path      string
	temporary bool
	lock      *os.File
}

// openDataDir locks the directory at path, or a temporary one if path is empty.
func openDataDir(path string) (*dataDir, error) {
	dir := &dataDir{path: path, temporary: path == ""}
	if err := dir.create(); err != nil {
		return nil, fmt.Errorf("create the data directory: %w", err)
	}
	lock, err := os.OpenFile(filepath.Join(dir.path, "agent.lock"), os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, fmt.Errorf("open the data directory: %w", err)
	}
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		lock.Close()
		if errors.Is(err, syscall.EWOULDBLOCK) {
			return nil, fmt.Errorf("another agent is using the data directory %s: stop it, or choose another data_dir", dir.path)
		}
		return nil, fmt.Errorf("lock the data directory %s: %w", dir.path, err)
	}
	dir.lock = lock
	return dir, nil
}

func (d *dataDir) create() (err error) {
	// Tasks of any user must reach their own directories, but may list nothing here.
	const mode = 0o711
	if !d.temporary {
		return os.MkdirAll(d.path, mode)
	}
	d.path, err = os.MkdirTemp("", "berth-dev-")
	if err != nil {
		return err
	}
	return os.Chmod(d.path, mode)
}

// close unlocks the directory, and removes a temporary one.
func (d *dataDir) close() error {
	defer d.lock.Close()
	if d.temporary {
		return os.RemoveAll(d.path)
	}
	return nil
}
