package allocdir

import (
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/shoenig/test/must"
)

func TestUpdateOverwritesOnlyAFileThatIsMountedSingly(t *testing.T) {
	dir := Dir(t.TempDir())
	must.NoError(t, dir.Build([]string{"t"}))
	place, err := dir.Locate("t", OnHost, "local/f")
	must.NoError(t, err)
	path := filepath.Join(dir.Local("t"), "f")
	// update returns what a mount of the file, which holds on to it as a descriptor does, shows afterwards.
	update := func(content, mounted string) string {
		held, err := os.Open(path)
		must.NoError(t, err)
		defer held.Close()
		must.NoError(t, place.Update([]byte(content), 0o440, Agent, func() []string { return []string{mounted} }))
		current, err := os.ReadFile(path)
		must.NoError(t, err)
		must.Eq(t, content, string(current))
		must.FileMode(t, path, 0o440)
		seen, err := io.ReadAll(held)
		must.NoError(t, err)
		return string(seen)
	}
	must.NoError(t, place.Update([]byte("first"), 0o644, Agent, nil))
	must.Eq(t, "much longer", update("much longer", path))
	must.Eq(t, "short", update("short", path))
	must.Eq(t, "short", update("replaced", dir.Local("t")))

	// A link that a task has made leads the agent to no other file.
	for _, link := range []func(string, string) error{os.Link, os.Symlink} {
		other := filepath.Join(t.TempDir(), "other")
		must.NoError(t, os.WriteFile(other, []byte("other"), 0o644))
		must.NoError(t, os.Remove(path))
		must.NoError(t, link(other, path))
		must.Eq(t, "other", update("new", path))
	}
}
