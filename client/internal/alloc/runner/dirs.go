package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
)

const defaultSecretsMB = 1

func (r *Runner) taskNames() []string { return slices.Sorted(maps.Keys(r.Tasks)) }

func (r *Runner) buildDirs(context.Context) error {
	_, lost := os.Stat(string(r.Dir))
	if err := r.Dir.Build(r.taskNames()); err != nil {
		return err
	}
	for _, spec := range r.Alloc.Group().Tasks {
		t := r.Tasks[spec.Name]
		t.forgetTemplates()
		if t.Fetched > 0 && (lost != nil || r.downloadsToSecrets(spec)) {
			t.Fetched = 0
		}
	}
	if err := r.Dir.MarkOwner(r.host.StateDir); err != nil {
		return err
	}
	return r.mountSecrets()
}

// mountSecrets leaves them on disk if the agent may not mount.
func (r *Runner) mountSecrets() error {
	r.SecretsMounted = false
	for _, spec := range r.Alloc.Group().Tasks {
		err := r.Dir.MountSecrets(spec.Name, cmp.Or(spec.Resources.SecretsMB, defaultSecretsMB))
		if errors.Is(err, fs.ErrPermission) {
			r.log.Debug("keeping the allocation's secrets on disk", "error", err)
			return nil
		} else if err != nil {
			return err
		}
	}
	r.SecretsMounted = true
	return nil
}

// removeSecrets leaves the other files for the operator to read. What it cannot
// remove holds no port or address, so it does not hold up the release.
func (r *Runner) removeSecrets(context.Context) error {
	if err := errors.Join(r.Dir.RemoveFiles(TokenFiles(r.Alloc.Group())), r.Dir.RemoveSecrets(r.taskNames())); err != nil {
		r.log.Warn("cannot remove the allocation's secrets", "error", err)
	}
	return nil
}

func (r *Runner) dirsIntact() error {
	if _, err := os.Stat(string(r.Dir)); err != nil {
		return err
	}
	for _, name := range r.taskNames() {
		if r.SecretsMounted && !r.Dir.SecretsMounted(name) {
			return fmt.Errorf("the secrets of task %q are no longer in memory", name)
		}
	}
	return nil
}
