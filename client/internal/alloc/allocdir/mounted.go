package allocdir

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/berth-scheduler/berth/client/internal/alloc/rootfile"
)

// Hosts is the /etc/hosts of the containers in the group's network. It exists once one has started.
func (d Dir) Hosts() string { return filepath.Join(string(d), ".hosts") }

// Empty is a place for a directory that no task can fill.
func (d Dir) Empty() string { return filepath.Join(string(d), ".empty") }

// Update is Write, unless the file at p is among those that mounted lists, which may be nil.
// A mount of a single file stays with the old one if that is replaced, so such a file is overwritten.
func (p Place) Update(content []byte, mode fs.FileMode, owner Owner, mounted func() []string) error {
	overwritten := false
	err := p.within(func(root *os.Root) error {
		info, err := root.Lstat(p.Name)
		if err != nil || mounted == nil || !isSoleName(info) || !isAmong(info, mounted()) {
			return nil
		}
		overwritten = true
		return p.overwrite(root, content, mode, owner)
	})
	if err != nil || overwritten {
		return err
	}
	return p.Write(bytes.NewReader(content), mode, owner)
}

// isSoleName keeps the agent from writing to a file elsewhere, to which a task has made a link.
func isSoleName(info fs.FileInfo) bool {
	stat, ok := info.Sys().(*syscall.Stat_t)
	return ok && info.Mode().IsRegular() && stat.Nlink == 1
}

func isAmong(file fs.FileInfo, paths []string) bool {
	return slices.ContainsFunc(paths, func(path string) bool {
		other, err := os.Stat(path)
		return err == nil && os.SameFile(file, other)
	})
}

func (p Place) overwrite(root *os.Root, content []byte, mode fs.FileMode, owner Owner) error {
	if os.Geteuid() != 0 {
		// Only root can open a file whose perms are read-only. If this fails, so does the opening.
		_ = root.Chmod(p.Name, mode.Perm()|0o600)
	}
	file, err := rootfile.Edit(root, p.Name)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if !isSoleName(info) {
		return errors.New(p.String() + " was replaced while it was being opened")
	}
	if err := errors.Join(owner.take(file.Chown), file.Chmod(mode.Perm())); err != nil {
		return err
	}
	return p.explainFull(rootfile.Overwrite(file, content))
}
