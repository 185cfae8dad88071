package exec

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// secret is a file or directory of the agent's, with its links resolved.
type secret struct {
	path  string
	isDir bool
}

// findSecrets returns those of the paths that exist, each directory before what is in it.
func findSecrets(paths []string) (secrets []secret) {
	for _, name := range paths {
		resolved, err := filepath.EvalSymlinks(name)
		if err != nil {
			continue
		}
		if info, err := os.Stat(resolved); err == nil {
			secrets = append(secrets, secret{resolved, info.IsDir()})
		}
	}
	slices.SortFunc(secrets, func(a, b secret) int { return strings.Compare(a.path, b.path) })
	return slices.Compact(secrets)
}

func below(dir, name string) (relative string, inside bool) {
	return strings.CutPrefix(name, strings.TrimSuffix(dir, "/")+"/")
}

// secretsIn returns the outermost secrets below a path of the node's, relative to it.
func (r *root) secretsIn(source string) (found []secret) {
	for _, s := range r.secrets {
		if name, inside := below(source, s.path); inside && !covers(found, name) {
			found = append(found, secret{name, s.isDir})
		}
	}
	return found
}

func covers(secrets []secret, name string) bool {
	return slices.ContainsFunc(secrets, func(s secret) bool { return strings.HasPrefix(name+"/", s.path+"/") })
}

// hide lays something empty over each secret in what was just mounted at destination.
func (r *root) hide(secrets []secret, destination string) error {
	if len(secrets) == 0 {
		return nil
	}
	for _, s := range secrets {
		if point := path.Join(destination, s.path); s.isDir {
			r.mount("tmpfs", "tmpfs", point, "ro nosuid nodev noexec mode=755 size=4k")
		} else {
			r.mount("bind", os.DevNull, point, "bind rprivate ro nosuid")
		}
	}
	return r.removeLinkOnTheWay(destination)
}

// removeLinkOnTheWay undoes what an earlier run may have done to have a mount land in one place, and its cover in another.
func (r *root) removeLinkOnTheWay(destination string) error {
	name := r.dir
	for element := range strings.SplitSeq(destination[1:], "/") {
		name = filepath.Join(name, element)
		switch info, err := os.Lstat(name); {
		case errors.Is(err, fs.ErrNotExist):
			return nil
		case err != nil:
			return err
		case info.Mode().Type() == fs.ModeSymlink:
			return os.Remove(name)
		}
	}
	return nil
}
