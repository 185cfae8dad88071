// Package fetch downloads a task's artifacts. Each is checked and unpacked in a
// directory that only the agent can enter, and then copied to its destination.
package fetch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/berth-scheduler/berth/client/internal/allocdir"
	"github.com/berth-scheduler/berth/internal/artifact"
)

// Values of Request.Mode, besides "any".
const (
	modeFile = "file"
	modeDir  = "dir"
)

// Limits bound each artifact. None is zero.
type Limits struct {
	HTTPTimeout, GitTimeout      time.Duration
	DownloadBytes, UnpackedBytes int64
	UnpackedFiles                int64
	// Environment names more of the agent's variables that git is given.
	Environment []string
}

// Request is one artifact, with every reference interpolated.
type Request struct {
	Source   *artifact.Source
	Mode     string
	Headers  map[string]string
	Insecure bool

	Destination allocdir.Place
	Owner       allocdir.Owner
	// Workspace is a path that is the request's own. Nothing is left there.
	Workspace string
}

// Get puts an artifact in its place.
func Get(ctx context.Context, request Request, limits Limits) error {
	work := request.Workspace
	defer os.RemoveAll(work)
	if err := errors.Join(os.RemoveAll(work), os.MkdirAll(filepath.Join(work, "tree"), 0o700)); err != nil {
		return err
	}
	tree, err := os.OpenRoot(filepath.Join(work, "tree"))
	if err != nil {
		return err
	}
	defer tree.Close()
	get, timeout, setting := download, limits.HTTPTimeout, "http_read_timeout"
	if request.Source.Git {
		get, timeout, setting = clone, limits.GitTimeout, "git_timeout"
	}
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, beyondLimit(fmt.Sprintf("it takes longer than %v", timeout), setting))
	defer cancel()
	if err = get(ctx, request, limits, tree); err == nil {
		err = install(ctx, request, tree)
	}
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

func beyondLimit(what, setting string) error {
	return fmt.Errorf("%s: raise %s in the client's artifact block", what, setting)
}

func install(ctx context.Context, request Request, tree *os.Root) error {
	top, err := chooseTop(ctx, tree, request.Source.Subdir)
	if err != nil {
		return err
	}
	info, err := tree.Stat(top)
	if err != nil {
		return err
	}
	if !info.IsDir() {
		return installFile(request, tree, top)
	}
	if tree, err = tree.OpenRoot(top); err != nil {
		return err
	}
	defer tree.Close()
	entries, err := list(ctx, tree)
	if err != nil {
		return err
	}
	if request.Mode == modeFile {
		return installOnlyFile(request, tree, entries)
	}
	for _, e := range entries {
		if err := errors.Join(ctx.Err(), e.copy(tree, request.Destination.Join(e.name), request.Owner)); err != nil {
			return err
		}
	}
	return nil
}

// meteredTree bounds the search for a pattern, which links to directories can multiply at each level.
type meteredTree struct {
	fs.FS
	paths quota // in bytes
}

func (m *meteredTree) Stat(name string) (fs.FileInfo, error) { return fs.Stat(m.FS, name) }

func (m *meteredTree) ReadDir(name string) ([]fs.DirEntry, error) {
	const entrySize = 64
	if err := m.paths.spend(entrySize); err != nil {
		return nil, err
	}
	entries, err := fs.ReadDir(m.FS, name)
	return entries, cmp.Or(err, m.paths.spend(int64(len(entries)*(len(name)+entrySize))))
}

func chooseTop(ctx context.Context, tree *os.Root, pattern string) (string, error) {
	if pattern == "" {
		return ".", nil
	}
	const maxSearched = 64 << 20
	searched := &meteredTree{tree.FS(), quota{ctx: ctx, left: maxSearched,
		exceeded: fmt.Errorf("the part after //, %q, has too many places to search: use fewer wildcards", pattern)}}
	matches, err := fs.Glob(searched, filepath.Clean(pattern))
	if err := searched.paths.spend(0); err != nil { // Glob passes over a directory's errors.
		return "", err
	}
	if err != nil || len(matches) != 1 {
		return "", fmt.Errorf("the part after //, %q, must match one thing in the artifact, but matches %d", pattern, len(matches))
	}
	return matches[0], nil
}

func installOnlyFile(request Request, tree *os.Root, entries []entry) error {
	var files []string
	for _, e := range entries {
		if e.kind.IsRegular() {
			files = append(files, e.name)
		}
	}
	if len(files) != 1 {
		return fmt.Errorf(`mode is "file", but the artifact holds %d: use mode "dir", or name one after // in the source`, len(files))
	}
	return installFile(request, tree, files[0])
}

func installFile(request Request, tree *os.Root, name string) error {
	place := request.Destination
	if request.Mode != modeFile || place.IsDir() {
		place = place.Join(filepath.Base(name))
	}
	return entry{name: name}.copy(tree, place, request.Owner)
}

// entry is a file, a directory or a link in the workspace.
type entry struct {
	name   string
	kind   fs.FileMode
	target string
}

// list refuses a tree with a link that leads out of it, before anything is installed.
func list(ctx context.Context, tree *os.Root) (entries []entry, err error) {
	err = fs.WalkDir(tree.FS(), ".", func(name string, found fs.DirEntry, err error) error {
		// Through links, an archive can reach deeper than any of its names.
		if err := cmp.Or(err, ctx.Err(), checkLength(name)); err != nil {
			return err
		}
		e := entry{name: name, kind: found.Type()}
		if e.kind == fs.ModeSymlink {
			if e.target, err = tree.Readlink(name); err != nil {
				return err
			}
			_, err = tree.Stat(name)
			if !filepath.IsLocal(filepath.Join(filepath.Dir(name), e.target)) || strings.HasPrefix(e.target, "/") || err != nil && !errors.Is(err, fs.ErrNotExist) {
				return fmt.Errorf("the link %q to %q does not stay inside the artifact", name, e.target)
			}
		}
		entries = append(entries, e)
		return nil
	})
	return entries, err
}

func (e entry) copy(tree *os.Root, to allocdir.Place, owner allocdir.Owner) error {
	switch e.kind {
	case fs.ModeDir:
		return to.MakeDirs(owner)
	case fs.ModeSymlink:
		return to.Symlink(e.target, owner)
	}
	file, err := tree.Open(e.name)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	return to.Write(file, info.Mode(), owner)
}
