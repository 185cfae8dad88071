package allocdir

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/shoenig/test/must"
)

func TestBuildKeepsTheModesThatTasksSet(t *testing.T) {
	dir, tasks := Dir(t.TempDir()), []string{"db"}
	must.NoError(t, dir.Build(tasks))
	data := filepath.Join(dir.Shared(), "data")
	must.NoError(t, os.Chmod(data, 0o700))
	must.NoError(t, os.Chmod(dir.Local("db"), 0o750))
	must.NoError(t, os.Remove(dir.Secrets("db")))

	must.NoError(t, dir.Build(tasks))
	for path, want := range map[string]fs.FileMode{data: 0o700, dir.Local("db"): 0o750, dir.Secrets("db"): 0o777} {
		info, err := os.Stat(path)
		must.NoError(t, err)
		must.Eq(t, want, info.Mode().Perm(), must.Sprint(path))
	}
}
