package allocdir

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
)

// LookupUser finds the account with the given name or number.
func LookupUser(name string) (*user.User, error) {
	account, err := user.Lookup(name)
	if err != nil {
		if account, err = user.LookupId(name); err != nil {
			return nil, fmt.Errorf("user %q does not exist on this node", name)
		}
	}
	return account, nil
}

// WriteSecret replaces a file in a task's directory, in one step, with one that
// only owner can read. An empty owner is the agent. Whatever links the task has
// made, nothing outside its directory is touched.
func (d Dir) WriteSecret(task, name, owner, content string) error {
	root, err := os.OpenRoot(d.Task(task))
	if err != nil {
		return err
	}
	defer root.Close()
	if err := errors.Join(root.MkdirAll(secrets, 0o755), root.MkdirAll(filepath.Dir(name), 0o755)); err != nil {
		return err
	}
	// The draft is among the secrets, so that it is never served.
	draft := filepath.Join(secrets, ".draft-"+rand.Text())
	file, err := root.OpenFile(draft, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = file.WriteString(content)
	if err = errors.Join(err, handOver(file, owner), file.Close()); err == nil {
		err = root.Rename(draft, name)
	}
	if err != nil {
		_ = root.Remove(draft)
	}
	return err
}

func handOver(file *os.File, owner string) error {
	if owner == "" {
		return nil
	}
	account, err := LookupUser(owner)
	if err != nil {
		return err
	}
	uid, uidErr := strconv.Atoi(account.Uid)
	gid, gidErr := strconv.Atoi(account.Gid)
	if err := errors.Join(uidErr, gidErr); err != nil || uid == os.Geteuid() {
		return err
	}
	if err := file.Chown(uid, gid); err != nil {
		return fmt.Errorf("give the file to user %q, which needs an agent that runs as root: %w", owner, err)
	}
	return nil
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
