// Package rootfile opens files in directories that tasks can write to.
//
// An os.Root keeps a path inside its directory, but opens whatever is there. A
// task may make a device that it cannot open itself, and for the agent to open
// one can be enough to do harm. So a file's kind is checked before it is opened.
package rootfile

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"syscall"
)

// maxLinks is as many as an os.Root follows.
const maxLinks = 8

var errNotRegular = errors.New("not a regular file")

// Inspect describes what name leads to, and opens it for reading if it is a
// regular file or a directory. Otherwise the file is nil.
func Inspect(root *os.Root, name string) (*os.File, fs.FileInfo, error) {
	next := name
	for range maxLinks + 1 {
		file, info, err := openPlain(root, next, os.O_RDONLY, name)
		if err != nil || info.Mode().Type() != fs.ModeSymlink {
			return file, info, err
		}
		target, err := root.Readlink(next)
		if err != nil {
			return nil, nil, err
		}
		// The path is not cleaned, since ".." may follow a link. The root refuses an absolute one.
		dir, _ := path.Split(next)
		next = dir + target
		if path.IsAbs(target) {
			next = target
		}
	}
	return nil, nil, &fs.PathError{Op: "open", Path: name, Err: syscall.ELOOP}
}

// Open opens the regular file that name leads to, for reading.
func Open(root *os.Root, name string) (*os.File, error) {
	file, info, err := Inspect(root, name)
	return onlyRegular(name, file, info, err)
}

// Append opens or creates a regular file to add to it. The name must not be a link's.
func Append(root *os.Root, name string, mode fs.FileMode) (*os.File, error) {
	const flag = os.O_WRONLY | os.O_APPEND
	if file, err := root.OpenFile(name, flag|os.O_CREATE|os.O_EXCL, mode); !errors.Is(err, fs.ErrExist) {
		return file, err
	}
	file, info, err := openPlain(root, name, flag, name)
	return onlyRegular(name, file, info, err)
}

// Edit opens a regular file that exists, for reading and writing. The name must not be a link's.
func Edit(root *os.Root, name string) (*os.File, error) {
	file, info, err := openPlain(root, name, os.O_RDWR, name)
	return onlyRegular(name, file, info, err)
}

func onlyRegular(name string, file *os.File, info fs.FileInfo, err error) (*os.File, error) {
	if err != nil || info.Mode().IsRegular() {
		return file, err
	}
	if file != nil {
		file.Close()
	}
	return nil, &fs.PathError{Op: "open", Path: name, Err: errNotRegular}
}

func isPlain(info fs.FileInfo) bool { return info.Mode().IsRegular() || info.IsDir() }

// Overwrite gives a file new content in place. It never empties the file first,
// and grows it before it changes anything, so that a full disk leaves the old content.
func Overwrite(file *os.File, content []byte) error {
	info, err := file.Stat()
	if err != nil {
		return err
	}
	kept := min(info.Size(), int64(len(content)))
	if _, err := file.WriteAt(content[kept:], kept); err != nil {
		return errors.Join(err, file.Truncate(info.Size()))
	}
	if _, err := file.WriteAt(content[:kept], 0); err != nil {
		return err
	}
	return file.Truncate(int64(len(content)))
}
