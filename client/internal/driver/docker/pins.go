package docker

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"github.com/berth-scheduler/berth/client/internal/alloc/allocdir"
)

// pins keep tasks from swapping a mount's source for a link between its check and the container's
// start. The source is opened, and what is open is mounted where only the agent can write. The daemon is given that place.
type pins struct {
	dir string
	// daemonRoot is who the daemon mounts as.
	daemonRoot uint32
	sources    []string
}

// add returns the path to mount for a path in the allocation's directory, which is made if it is missing and create is set.
func (p *pins) add(allocDir, name string, create bool) (string, error) {
	root, err := os.OpenRoot(allocDir)
	if err != nil {
		return "", err
	}
	defer root.Close()
	if _, err := root.Lstat(name); create && errors.Is(err, fs.ErrNotExist) {
		if err := root.MkdirAll(name, 0o755); err != nil {
			return "", err
		}
	}
	source, point := filepath.Join(allocDir, name), filepath.Join(p.dir, strconv.Itoa(len(p.sources)))
	if err := errors.Join(os.MkdirAll(filepath.Dir(p.dir), 0o711), os.MkdirAll(p.dir, 0o700)); err != nil {
		return "", err
	}
	// What is pinned is open to all, like its original, so it needs the same guard.
	if err := allocdir.Dir(p.dir).Admit(p.daemonRoot); err != nil {
		return "", err
	}
	p.sources = append(p.sources, source)
	if err := pin(root, name, point); err != nil {
		return "", fmt.Errorf("mount %s: %w", source, err)
	}
	return point, nil
}

// settle leaves links in place of the pins, for docker cp. The container has started, or never will.
func (p *pins) settle() error {
	err := p.remove()
	if err == nil && len(p.sources) > 0 {
		err = os.Mkdir(p.dir, 0o700)
	}
	for i := 0; err == nil && i < len(p.sources); i++ {
		err = os.Symlink(p.sources[i], filepath.Join(p.dir, strconv.Itoa(i)))
	}
	return err
}

// remove also finds those of an earlier agent. It deletes nothing that is behind one.
func (p *pins) remove() error {
	points, err := os.ReadDir(p.dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range points {
		point := filepath.Join(p.dir, entry.Name())
		if entry.Type() != fs.ModeSymlink {
			unpin(point)
		}
		err = errors.Join(err, os.Remove(point))
	}
	return errors.Join(err, os.Remove(p.dir))
}
