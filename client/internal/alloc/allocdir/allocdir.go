// Package allocdir lays out an allocation's directory:
//
//	alloc/{data,logs,tmp}     shared by its tasks
//	TASK/{local,secrets,tmp}  one for each task
package allocdir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/moby/sys/mountinfo"

	"github.com/berth-scheduler/berth/client/internal/alloc/logfile"
)

const (
	shared  = "alloc"
	local   = "local"
	secrets = "secrets"

	// secretsSource tells the mounts of MountSecrets from others.
	secretsSource = "berth-secrets"
)

// Dir is the absolute path of an allocation's directory.
type Dir string

// Shared is the directory that all tasks use.
func (d Dir) Shared() string { return filepath.Join(string(d), shared) }

// Task is a task's working directory.
func (d Dir) Task(task string) string { return filepath.Join(string(d), task) }

// Local is where a task keeps its own files.
func (d Dir) Local(task string) string { return filepath.Join(string(d), task, local) }

// Secrets is where a task keeps what the API must not serve.
func (d Dir) Secrets(task string) string { return filepath.Join(string(d), task, secrets) }

// ResolvConf is outside the directories that tasks can write to.
func (d Dir) ResolvConf() string { return filepath.Join(string(d), ".resolv.conf") }

// Workspace is where a task's downloads are kept until they are known to be sound.
func (d Dir) Workspace(task string) string { return filepath.Join(string(d), draftPrefix+task) }

// IsForTasks reports whether a clean, relative path is or is in a task's directory
// or the shared one. The agent trusts the rest, whose names begin with a dot: git,
// for one, runs the hooks that it finds in a workspace.
func IsForTasks(path string) bool { return filepath.IsLocal(path) && path[0] != '.' }

// IsSecret reports whether a clean, relative path is or is in a secrets
// directory, or a draft, which may be that of a secret.
func IsSecret(path string) bool {
	parts := strings.SplitN(path, "/", 3)
	return len(parts) > 1 && parts[0] != shared && parts[1] == secrets || strings.Contains("/"+path, "/"+draftPrefix)
}

// Build creates whatever is missing. Tasks may run as any user, so their
// directories are open to all who get past d, which is closed: see Admit.
func (d Dir) Build(tasks []string) error {
	if err := errors.Join(os.MkdirAll(filepath.Dir(string(d)), 0o711), os.MkdirAll(string(d), closedMode)); err != nil {
		return err
	}
	root, err := os.OpenRoot(string(d))
	if err != nil {
		return err
	}
	defer root.Close()
	paths := []string{shared, shared + "/data", logfile.Dir, shared + "/tmp"}
	for _, task := range tasks {
		paths = append(paths, task, task+"/"+local, task+"/"+secrets, task+"/tmp")
	}
	for _, path := range paths {
		mode := fs.ModePerm
		if strings.HasSuffix(path, "/tmp") {
			mode |= fs.ModeSticky
		}
		if err := ensureDir(root, path, mode); err != nil {
			return err
		}
	}
	return nil
}

// ensureDir leaves whatever is at path as it is: a task may have changed its mode, as
// databases do, or put a link there. A new directory appears with its mode, even across a crash.
func ensureDir(root *os.Root, path string, mode fs.FileMode) error {
	if _, err := root.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	const draft = draftPrefix + ".dir"
	if err := root.Mkdir(draft, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	if err := root.Chmod(draft, mode); err != nil {
		return err
	}
	return root.Rename(draft, path)
}

// RemoveSecrets deletes the tasks' secrets directories, and any workspace that a
// killed agent left, which may hold a key.
func (d Dir) RemoveSecrets(tasks []string) error {
	var failures []error
	for _, task := range tasks {
		failures = append(failures, removeTree(d.Secrets(task)), removeTree(d.Workspace(task)))
	}
	return errors.Join(failures...)
}

// RemoveFiles deletes files by their paths in d.
func (d Dir) RemoveFiles(paths []string) error {
	root, err := os.OpenRoot(string(d))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer root.Close()
	var failures []error
	for _, path := range paths {
		if err := root.Remove(path); !errors.Is(err, fs.ErrNotExist) {
			failures = append(failures, err)
		}
	}
	return errors.Join(failures...)
}

// Remove deletes the whole directory.
func (d Dir) Remove() error { return removeTree(string(d)) }

func removeTree(path string) error {
	if err := os.Remove(path); err == nil || errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	// The last element stays unresolved: a task may have made it a link.
	parent, err := filepath.EvalSymlinks(filepath.Dir(path))
	if err != nil {
		return err
	}
	path = filepath.Join(parent, filepath.Base(path))
	if err := clearMounts(path); err != nil {
		return err
	}
	if os.RemoveAll(path) == nil {
		return nil
	}
	// An agent without root must first unlock the directories that tasks made read-only.
	if root, err := os.OpenRoot(parent); err == nil {
		defer root.Close()
		_ = fs.WalkDir(root.FS(), filepath.Base(path), func(name string, entry fs.DirEntry, err error) error {
			if err == nil && entry.IsDir() {
				_ = root.Chmod(name, 0o700)
			}
			return nil
		})
	}
	return os.RemoveAll(path)
}

// clearMounts unmounts the secrets in dir, and refuses any other mount there.
func clearMounts(dir string) error {
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(dir))
	if err != nil {
		return err
	}
	for _, mount := range mounts {
		if mount.Source != secretsSource {
			return fmt.Errorf("%s is a mount, whose files may not be the allocation's: unmount it", mount.Mountpoint)
		}
		if err := unmount(mount.Mountpoint); err != nil {
			return fmt.Errorf("unmount %s: %w", mount.Mountpoint, err)
		}
	}
	return nil
}
