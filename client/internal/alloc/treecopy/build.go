package treecopy

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// builder makes entries in a directory. Each is safe to make again, since a
// receiver that crashed has got further than its checkpoint.
type builder struct {
	root  *os.Root
	top   *os.File // the root's directory, opened first so that a sync reports every failed write
	trees []string

	// current is the file that is being written, if there is one.
	current *entry
	file    *os.File
}

func openBuilder(dir string, trees []string) (*builder, error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	top, err := root.Open(".")
	if err != nil {
		root.Close()
		return nil, err
	}
	return &builder{root: root, top: top, trees: trees}, nil
}

func (b *builder) close() {
	if b.file != nil {
		b.file.Close()
	}
	b.top.Close()
	b.root.Close()
}

// check refuses a name outside the trees, and a tree that is no directory.
func (b *builder) check(name string, isDir bool) error {
	inside := func(tree string) bool { return isDir && name == tree || strings.HasPrefix(name, tree+"/") }
	if !filepath.IsLocal(name) || path.Clean(name) != name || !slices.ContainsFunc(b.trees, inside) {
		return fmt.Errorf("%q is not among the files that were asked for", name)
	}
	return nil
}

// add makes an entry. A file stays open until finishFile, and keeps its first have bytes.
func (b *builder) add(e *entry, have int64) error {
	name := string(e.Path)
	if err := b.check(name, e.Kind == enterDir || e.Kind == leaveDir); err != nil {
		return err
	}
	switch {
	case e.Kind == enterDir:
		return b.enter(name)
	case e.Kind == leaveDir:
		return b.setAttributes(e)
	case e.Kind == file && have > 0:
		if err := b.root.Chmod(name, 0o600); err != nil {
			return err
		}
		return b.openFile(e, 0)
	}
	if err := b.root.Remove(name); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return b.create(e)
}

func (b *builder) enter(name string) error {
	if err := b.root.MkdirAll(name, 0o700); err != nil {
		return err
	}
	return b.root.Chmod(name, 0o700)
}

func (b *builder) create(e *entry) (err error) {
	name, target := string(e.Path), string(e.Target)
	switch e.Kind {
	case file:
		return b.openFile(e, os.O_CREATE|os.O_EXCL)
	case hardLink:
		if err := b.check(target, false); err != nil {
			return err
		}
		return b.root.Link(target, name)
	case symlink:
		err = b.root.Symlink(target, name)
	case pipe:
		err = inParent(b.root, name, makePipe)
	default:
		err = fmt.Errorf("%q is of the unknown kind %q: upgrade this node", name, e.Kind)
	}
	if err != nil {
		return err
	}
	return b.setAttributes(e)
}

func (b *builder) openFile(e *entry, flag int) error {
	opened, err := b.root.OpenFile(string(e.Path), os.O_WRONLY|flag, 0o600)
	if err != nil {
		return err
	}
	b.current, b.file = e, opened
	return nil
}

func (b *builder) finishFile() error {
	e, written := b.current, b.file
	b.current, b.file = nil, nil
	// The file may end in a hole.
	if err := errors.Join(written.Truncate(e.Size), written.Close()); err != nil {
		return err
	}
	return b.setAttributes(e)
}

// setAttributes leaves the files to an agent that is not root, since its tasks run as its own user.
func (b *builder) setAttributes(e *entry) error {
	name, mode := string(e.Path), e.Mode
	if os.Geteuid() != 0 {
		mode &^= fs.ModeSetuid | fs.ModeSetgid
	} else if err := b.root.Lchown(name, e.UID, e.GID); err != nil { // before the mode, since it clears setuid
		return err
	}
	// These follow the owner, whose change clears capabilities, and precede a mode that may forbid writing.
	err := inParent(b.root, name, func(dir int, base string) error { return writeXattrs(dir, base, e.Xattrs) })
	if err != nil {
		return err
	}
	if e.Kind != symlink {
		if err := b.root.Chmod(name, mode); err != nil {
			return err
		}
	}
	modified, err := unix.TimeToTimespec(e.modTime())
	if err != nil {
		return err
	}
	return inParent(b.root, name, func(dir int, base string) error {
		return unix.UtimesNanoAt(dir, base, []unix.Timespec{modified, modified}, unix.AT_SYMLINK_NOFOLLOW)
	})
}

// inParent is for the system calls that an os.Root lacks.
func inParent(root *os.Root, name string, call func(dir int, base string) error) error {
	parent, err := root.OpenFile(path.Dir(name), syscall.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer parent.Close()
	if err := call(int(parent.Fd()), path.Base(name)); err != nil {
		return fmt.Errorf("%q: %w", name, err)
	}
	return nil
}
