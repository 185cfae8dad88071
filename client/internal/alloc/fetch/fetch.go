// Package fetch downloads a task's artifacts. A sandbox on the job's network fetches, checks
// and unpacks each in a directory that tasks cannot enter, and the agent then copies it to its destination.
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

	"github.com/berth-scheduler/berth/client/internal/alloc/allocdir"
	"github.com/berth-scheduler/berth/client/internal/network/reach"
	"github.com/berth-scheduler/berth/internal/base/sandbox"
	"github.com/berth-scheduler/berth/internal/spec/artifact"
)

// Values of Request.Mode, besides "any".
const (
	modeFile = "file"
	modeDir  = "dir"
)

// Limits bound each artifact that a task downloads.
type Limits struct {
	// HTTPTimeout and GitTimeout cover the download and the unpacking, and again the copying.
	HTTPTimeout, GitTimeout      time.Duration
	DownloadBytes, UnpackedBytes int64
	UnpackedFiles                int64
	// Environment names more of the agent's variables that a download is given.
	Environment []string
}

// WithDefaults fills in the limits that are zero.
func (l Limits) WithDefaults() Limits {
	l.HTTPTimeout = cmp.Or(l.HTTPTimeout, 30*time.Minute)
	l.GitTimeout = cmp.Or(l.GitTimeout, 30*time.Minute)
	l.DownloadBytes = cmp.Or(l.DownloadBytes, 100e9)
	l.UnpackedBytes = cmp.Or(l.UnpackedBytes, 100e9)
	l.UnpackedFiles = cmp.Or(l.UnpackedFiles, 100_000)
	return l
}

// Request is one artifact, with every reference interpolated.
type Request struct {
	Source   *artifact.Source
	Mode     string
	Headers  map[string]string
	Insecure bool
	// Namespace is that of the job, and Network that of its allocation.
	Namespace string
	Network   reach.Network

	Destination allocdir.Place
	Owner       allocdir.Owner
	// Workspace is a path that is the request's own. Nothing is left there.
	Workspace string
}

// Get puts an artifact in its place.
func Get(ctx context.Context, request Request, limits Limits) error {
	work, err := makeWorkspace(request)
	if err != nil {
		return err
	}
	defer os.RemoveAll(work)
	timeout, setting := limits.HTTPTimeout, "http_read_timeout"
	if request.Source.Git {
		timeout = limits.GitTimeout
		setting = "git_timeout"
	}
	tooSlow := beyondLimit(fmt.Sprintf("it takes longer than %v", timeout), setting)
	network := request.Network
	_, err = downloads.Run(ctx, sandbox.Call[order, sandbox.Nothing, sandbox.Nothing]{
		Tenant: request.Namespace, Elapsed: timeout,
		Input: order{request.Source, request.Mode, request.Headers, request.Insecure, route{network}, limits},
		Place: &sandbox.Place{Env: environment(limits.Environment), Dir: work, Network: network.Namespace, ResolvConf: network.ResolvConf},
	})
	if limit, ok := errors.AsType[*sandbox.LimitError](err); ok && limit.Late {
		return tooSlow
	} else if err != nil {
		return err
	}
	// The workspace has been the sandbox's, so no link in it is to be followed.
	outer, err := os.OpenRoot(work)
	if err != nil {
		return err
	}
	defer outer.Close()
	tree, err := outer.OpenRoot(treeDir)
	if err != nil {
		return err
	}
	defer tree.Close()
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, tooSlow)
	defer cancel()
	return install(ctx, request, tree)
}

func makeWorkspace(request Request) (string, error) {
	if !sandbox.OpensAnyDir() && request.Source.Git {
		return os.MkdirTemp("", "berth-artifact-") // git needs to pass through all of its path
	}
	return request.Workspace, errors.Join(os.RemoveAll(request.Workspace), os.MkdirAll(request.Workspace, 0o700))
}

func beyondLimit(what, setting string) error {
	return fmt.Errorf("%s: raise %s in the client's artifact block", what, setting)
}

func install(ctx context.Context, request Request, tree *os.Root) error {
	top, err := chooseTop(tree, request.Source.Subdir)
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
	tree, err = tree.OpenRoot(top)
	if err != nil {
		return err
	}
	defer tree.Close()
	// The first walk finds a bad link before anything is installed.
	files, last := 0, ""
	err = walk(ctx, tree, func(e entry) error {
		if e.kind.IsRegular() {
			files = files + 1
			last = e.name
		}
		return nil
	})
	switch {
	case err != nil:
		return err
	case request.Mode != modeFile:
		return walk(ctx, tree, func(e entry) error { return e.copy(tree, request.Destination.Join(e.name), request.Owner) })
	case files != 1:
		return fmt.Errorf(`mode is "file", but the artifact holds %d: use mode "dir", or name one after // in the source`, files)
	}
	return installFile(request, tree, last)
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

func chooseTop(tree *os.Root, pattern string) (string, error) {
	if pattern == "" {
		return ".", nil
	}
	const maxSearched = 64 << 20
	searched := &meteredTree{tree.FS(), quota{left: maxSearched,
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

// walk refuses a link that leads out of the tree. It keeps no list, since a repository may hold any number of files.
func walk(ctx context.Context, tree *os.Root, visit func(entry) error) error {
	return fs.WalkDir(tree.FS(), ".", func(name string, found fs.DirEntry, err error) error {
		// Through links, an archive can reach deeper than any of its names.
		if err := cmp.Or(err, context.Cause(ctx), checkLength(name)); err != nil {
			return err
		}
		e := entry{name: name, kind: found.Type()}
		if e.kind == fs.ModeSymlink {
			e.target, err = tree.Readlink(name)
			if err != nil {
				return err
			}
			_, err = tree.Stat(name)
			leadsOut := !filepath.IsLocal(filepath.Join(filepath.Dir(name), e.target)) || strings.HasPrefix(e.target, "/")
			if leadsOut || err != nil && !errors.Is(err, fs.ErrNotExist) {
				return fmt.Errorf("the link %q to %q does not stay inside the artifact", name, e.target)
			}
		}
		return visit(e)
	})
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
