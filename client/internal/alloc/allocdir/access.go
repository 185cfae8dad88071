package allocdir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"sync"
)

const (
	// closedMode keeps the node's other users out of all that is below, whatever modes the tasks give it.
	closedMode fs.FileMode = 0o700
	// openMode is what an earlier agent may have left.
	openMode fs.FileMode = 0o755
)

// admitting is held while a directory's list of users is read and replaced.
var admitting sync.Mutex

// IsOpen reports whether d has yet to be closed to the node's other users.
func (d Dir) IsOpen() bool {
	info, err := os.Stat(string(d))
	return err == nil && info.Mode().Perm() == openMode
}

// Admit closes d if it is open, and lets the given users pass through it, beside those who already may.
// Only a process that reaches its files by their paths on the node needs that.
func (d Dir) Admit(uids ...uint32) error {
	admitting.Lock()
	defer admitting.Unlock()
	info, err := os.Stat(string(d))
	if err != nil {
		return err
	}
	mode := info.Mode().Perm()
	if mode == openMode {
		mode = closedMode
	}
	uids = slices.DeleteFunc(slices.Clone(uids), func(uid uint32) bool { return uid == 0 || int(uid) == os.Geteuid() })
	if len(uids) == 0 {
		return os.Chmod(string(d), mode)
	}
	err = allowSearch(string(d), mode, uids)
	if errors.Is(err, errors.ErrUnsupported) {
		return fmt.Errorf("the file system of %s has no POSIX access lists, with which user %d alone could be let in: "+
			"turn them on, as with acltype=posixacl for ZFS, or move alloc_dir", d, uids[0])
	} else if err != nil {
		return fmt.Errorf("let user %d into %s: %w", uids[0], d, err)
	}
	return nil
}
