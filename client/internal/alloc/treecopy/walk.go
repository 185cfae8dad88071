package treecopy

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"slices"
	"syscall"
)

// walker lists trees, always in the same order.
type walker struct {
	root  *os.Root
	visit func(*entry) error

	entries, bytes, skipped int64
	firstNames              map[inode]string // of the files that have several
}

type inode struct{ device, number uint64 }

// walk passes over a tree that is missing, or in whose path a task has put something else.
func (w *walker) walk(trees []string) error {
	w.firstNames = map[inode]string{}
	for _, tree := range trees {
		plain, err := w.isPlainDir(tree)
		if err == nil && plain {
			err = w.walkFrom(tree)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (w *walker) isPlainDir(name string) (bool, error) {
	if name == "." {
		return true, nil
	}
	if plain, err := w.isPlainDir(path.Dir(name)); !plain {
		return false, err
	}
	info, err := w.root.Lstat(name)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil && info.IsDir(), err
}

func (w *walker) walkFrom(name string) error {
	info, err := w.root.Lstat(name)
	if err != nil {
		return err
	}
	stat := info.Sys().(*syscall.Stat_t)
	e := entry{
		Path: []byte(name), Mode: info.Mode() &^ fs.ModeType, UID: int(stat.Uid), GID: int(stat.Gid),
		Seconds: info.ModTime().Unix(), Nanos: int64(info.ModTime().Nanosecond()),
	}
	err = inParent(w.root, name, func(dir int, base string) (err error) {
		e.Xattrs, err = readXattrs(dir, base)
		return err
	})
	if err != nil {
		return err
	}
	switch info.Mode().Type() {
	case fs.ModeDir:
		return w.walkDir(name, e)
	case 0:
		e.Kind, e.Size = file, info.Size()
	case fs.ModeNamedPipe:
		e.Kind = pipe
	case fs.ModeSymlink:
		target, err := w.root.Readlink(name)
		if err != nil {
			return err
		}
		e.Kind, e.Target = symlink, []byte(target)
	default: // a socket is dead without its process, and a device's number means something else elsewhere
		w.skipped++
		return nil
	}
	if stat.Nlink > 1 {
		id := inodeOf(stat)
		if first, seen := w.firstNames[id]; seen {
			return w.emit(entry{Kind: hardLink, Path: e.Path, Target: []byte(first)})
		}
		w.firstNames[id] = name
	}
	return w.emit(e)
}

func (w *walker) walkDir(name string, e entry) error {
	e.Kind = enterDir
	if err := w.emit(e); err != nil {
		return err
	}
	dir, err := w.root.OpenFile(name, syscall.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	children, err := dir.Readdirnames(-1)
	dir.Close()
	if err != nil {
		return err
	}
	slices.Sort(children)
	for _, child := range children {
		if err := w.walkFrom(name + "/" + child); err != nil {
			return err
		}
	}
	e.Kind = leaveDir
	return w.emit(e)
}

func (w *walker) emit(e entry) error {
	e.Index, e.Before = w.entries, w.bytes
	w.entries++
	w.bytes += e.Size
	return w.visit(&e)
}
