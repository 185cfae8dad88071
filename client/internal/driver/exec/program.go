package exec

import (
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/berth-scheduler/berth/client/internal/alloc/allocdir"
	"github.com/berth-scheduler/berth/client/internal/driver"
	"github.com/berth-scheduler/berth/client/internal/driver/supervisor"
)

// findProgram looks in the task's local directory, its root and its volumes, and
// returns a path as the task sees it. Any other command is the runtime's to find.
func findProgram(command string, task *driver.Task) string {
	if name, shared := strings.CutPrefix(path.Join("/", command), sharedDir+"/"); shared {
		dir := allocdir.Dir(task.AllocDir).Shared()
		if supervisor.MakeExecutable(dir, filepath.Join(dir, name)) {
			return path.Join(sharedDir, name)
		}
	}
	places := []string{"/local", "/"}
	if path.IsAbs(command) {
		places = []string{"/"}
	}
	for _, place := range places {
		if supervisor.MakeExecutable(task.TaskDir, filepath.Join(task.TaskDir, place, command)) {
			return path.Join(place, command)
		}
	}
	for _, mount := range task.Mounts {
		if info, err := os.Stat(filepath.Join(mount.Source, command)); err == nil && info.Mode().IsRegular() && filepath.IsLocal(command) {
			return path.Join("/", mount.Destination, command)
		}
	}
	return command
}
