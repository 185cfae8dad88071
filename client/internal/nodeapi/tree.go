package nodeapi

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/berth-scheduler/berth/client/internal/alloc/allocdir"
	"github.com/berth-scheduler/berth/client/internal/alloc/rootfile"
	"github.com/berth-scheduler/berth/client/internal/alloc/runner"
	"github.com/berth-scheduler/berth/internal/base/errkind"
)

// tree is the part of an allocation's directory that callers may read.
type tree struct {
	root     *os.Root
	realPath string
	tokens   []string // files that are secret wherever they are
}

func openTree(status runner.Status) (*tree, error) {
	realPath, err := filepath.EvalSymlinks(string(status.Dir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, errkind.New(errkind.NotFound, "the allocation has no directory: none of its tasks has started")
	}
	if err != nil {
		return nil, err
	}
	root, err := os.OpenRoot(realPath)
	if err != nil {
		return nil, err
	}
	return &tree{root, realPath, runner.TokenFiles(status.Group)}, nil
}

// entry is a path's target. Only a regular file or a directory is open, because
// opening a FIFO or a device can block or have effects.
type entry struct {
	fs.FileInfo
	file *os.File
}

func (e entry) close() {
	if e.file != nil {
		e.file.Close()
	}
}

func (t *tree) open(path string) (entry, error) {
	name := filepath.Clean(strings.TrimLeft(path, "/"))
	if !filepath.IsLocal(name) {
		return entry{}, errkind.New(errkind.Forbidden, "%q is outside the allocation's directory", path)
	}
	if allocdir.IsSecret(name) {
		return entry{}, secretError(path)
	}
	file, info, err := rootfile.Inspect(t.root, name)
	if file == nil {
		return entry{FileInfo: info}, pathError(path, err)
	}
	info, err = t.vet(file, path)
	if err != nil {
		file.Close()
		return entry{}, err
	}
	return entry{info, file}, nil
}

// vet asks the kernel where an open file is, since links can lead into secrets.
func (t *tree) vet(file *os.File, path string) (fs.FileInfo, error) {
	target, err := os.Readlink(fmt.Sprintf("/proc/self/fd/%d", file.Fd()))
	if err != nil {
		return nil, err
	}
	name, err := filepath.Rel(t.realPath, target)
	if err != nil || !filepath.IsLocal(name) || allocdir.IsSecret(name) {
		return nil, secretError(path)
	}
	if t.isToken(file) {
		return nil, secretError(path)
	}
	return file.Stat()
}

// isToken compares files, not names, since links can lead to a token too.
func (t *tree) isToken(file *os.File) bool {
	if len(t.tokens) == 0 {
		return false
	}
	opened, err := file.Stat()
	if err != nil || slices.ContainsFunc(t.tokens, func(name string) bool {
		token, err := t.root.Stat(name)
		return err == nil && os.SameFile(opened, token)
	}) {
		return true
	}
	// A token that was replaced since it was opened has no name any more.
	opened, err = file.Stat()
	return err != nil || opened.Mode() == 0o600 && opened.Sys().(*syscall.Stat_t).Nlink == 0
}

func secretError(path string) error {
	return errkind.New(errkind.Forbidden, "%q leads to a task's secrets, which are not served", path)
}

func pathError(path string, err error) error {
	if err == nil {
		return nil
	}
	errno, fromKernel := errors.AsType[syscall.Errno](err)
	switch {
	case !fromKernel:
		// os.Root has no exported error for a path that escapes it.
		return errkind.New(errkind.Forbidden, "%q leads outside the allocation's directory", path)
	case errno == syscall.ENOTDIR || errno == syscall.ELOOP || errno == syscall.ENAMETOOLONG || errno == syscall.EINVAL:
		return errkind.New(errkind.Invalid, "%q: %w", path, errno)
	}
	return fmt.Errorf("%q: %w", path, errno)
}
