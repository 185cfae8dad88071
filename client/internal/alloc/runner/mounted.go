package runner

import (
	"path/filepath"
	"strings"

	"github.com/berth-scheduler/berth/client/internal/driver"
)

// mountedPaths lists what the group's tasks mount from the allocation's directory. Any goroutine may call it.
func (r *Runner) mountedPaths() (paths []string) {
	status := r.Status()
	for _, spec := range status.Group.Tasks {
		binder, ok := r.driver(spec).(driver.Binder)
		if !ok {
			continue
		}
		config := r.host.environment(status.inputs[spec.Name]).InterpolateConfig(spec.Config)
		for _, source := range binder.BindSources(config) {
			if !filepath.IsAbs(source) {
				source = filepath.Join(status.Dir.Task(spec.Name), source)
			}
			if strings.HasPrefix(source, string(status.Dir)+"/") {
				paths = append(paths, source)
			}
		}
	}
	return paths
}
