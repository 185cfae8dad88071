package allocdir

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/berth-scheduler/berth/client/internal/alloc/rootfile"
)

// View is how a task sees the allocation's directory.
type View uint8

const (
	OnHost View = iota
	// InChroot has the task's directory for its root, and the shared one at /alloc.
	InChroot
	// InImage has a root of its own, with /alloc, /local and /secrets.
	InImage
)

// draftPrefix starts the name of a file that is being written.
const draftPrefix = ".draft-"

// Place is a path that a job has named. Tasks can fill the way to it with
// links, so whatever is done there is confined to its area.
type Place struct {
	dir Dir
	// Area is a task's directory or the shared one, and Name a path within it.
	Area, Name string
}

// Locate finds a path of the job's. It starts from the task's directory even if
// it is absolute, unless it leads to the allocation's on the host or in the view.
func (d Dir) Locate(task string, view View, path string) (Place, error) {
	relative, onHost := strings.CutPrefix(path, string(d)+"/")
	switch clean := filepath.Clean(path) + "/"; {
	case onHost:
	case view != OnHost && strings.HasPrefix(clean, "/"+shared+"/"), view == InChroot && strings.HasPrefix(clean, shared+"/"):
		relative = strings.TrimPrefix(clean, "/")
	default:
		relative = task + "/" + path
	}
	area, name, _ := strings.Cut(filepath.Clean(relative), "/")
	if IsForTasks(area) {
		if info, err := os.Lstat(filepath.Join(string(d), area)); err == nil && info.IsDir() {
			return Place{dir: d, Area: area, Name: filepath.Clean(name)}, nil
		}
	}
	return Place{}, fmt.Errorf("%q is in neither a task's directory nor the shared one", path)
}

// Join returns a place below p. The name must be local.
func (p Place) Join(name string) Place {
	p.Name = filepath.Join(p.Name, name)
	return p
}

// String returns the path from the allocation's directory.
func (p Place) String() string { return filepath.Join(p.Area, p.Name) }

func (p Place) within(do func(*os.Root) error) error {
	top, err := os.OpenRoot(string(p.dir))
	if err != nil {
		return err
	}
	defer top.Close()
	root, err := top.OpenRoot(p.Area)
	if err != nil {
		return err
	}
	defer root.Close()
	return do(root)
}

// IsDir reports whether there is a directory at p.
func (p Place) IsDir() (is bool) {
	return p.within(func(root *os.Root) error {
		info, err := root.Stat(p.Name)
		is = err == nil && info.IsDir()
		return err
	}) == nil && is
}

// Read returns the content of a regular file of at most limit bytes.
func (p Place) Read(limit int64) (content []byte, err error) {
	err = p.within(func(root *os.Root) error {
		file, err := rootfile.Open(root, p.Name)
		if err != nil {
			return err
		}
		defer file.Close()
		content, err = io.ReadAll(io.LimitReader(file, limit+1))
		if int64(len(content)) > limit {
			return fmt.Errorf("%s is larger than %d bytes", p, limit)
		}
		return err
	})
	return content, err
}

// Write replaces the file at p in one step, and makes the directories above it.
func (p Place) Write(content io.Reader, mode fs.FileMode, owner Owner) error {
	return p.replace(owner, func(root *os.Root, draft string) error {
		file, err := root.OpenFile(draft, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return err
		}
		_, err = io.Copy(file, content)
		return errors.Join(p.explainFull(err), owner.take(file.Chown), file.Chmod(mode.Perm()), file.Close())
	})
}

func (p Place) explainFull(err error) error {
	if errors.Is(err, syscall.ENOSPC) && IsSecret(p.String()) {
		return errors.New("the secrets directory is full: raise secrets in the task's resources block")
	}
	return err
}

// Symlink replaces what is at p with a link.
func (p Place) Symlink(target string, owner Owner) error {
	return p.replace(owner, func(root *os.Root, draft string) error {
		if err := root.Symlink(target, draft); err != nil {
			return err
		}
		return owner.take(func(uid, gid int) error { return root.Lchown(draft, uid, gid) })
	})
}

func (p Place) replace(owner Owner, create func(root *os.Root, draft string) error) error {
	return p.within(func(root *os.Root) error {
		if err := makeDirs(root, filepath.Dir(p.Name), owner); err != nil {
			return err
		}
		draft := filepath.Join(filepath.Dir(p.Name), draftPrefix+rand.Text())
		err := create(root, draft)
		if err == nil {
			err = root.Rename(draft, p.Name)
			if err != nil && p.IsDir() {
				err = fmt.Errorf("%s is a directory: name a file", p)
			}
		}
		if err != nil {
			_ = root.Remove(draft)
		}
		return err
	})
}

// MakeDirs makes a directory at p, and those above it. Owner gets the new ones.
func (p Place) MakeDirs(owner Owner) error {
	return p.within(func(root *os.Root) error { return makeDirs(root, p.Name, owner) })
}

func makeDirs(root *os.Root, name string, owner Owner) error {
	if _, err := root.Stat(name); !errors.Is(err, fs.ErrNotExist) || name == "." {
		return err
	}
	if err := makeDirs(root, filepath.Dir(name), owner); err != nil {
		return err
	}
	if err := root.Mkdir(name, 0o755); errors.Is(err, fs.ErrExist) {
		return nil
	} else if err != nil {
		return err
	}
	// The agent's umask must not hide it from a task's user.
	return errors.Join(root.Chmod(name, 0o755), owner.take(func(uid, gid int) error { return root.Lchown(name, uid, gid) }))
}
