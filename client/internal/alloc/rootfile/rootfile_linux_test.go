package rootfile

import (
	"io"
	"os"
	"syscall"
	"testing"

	"github.com/shoenig/test/must"
)

func stage(t *testing.T) *os.Root {
	root, err := os.OpenRoot(t.TempDir())
	must.NoError(t, err)
	t.Cleanup(func() { root.Close() })
	must.NoError(t, root.MkdirAll("a/b", 0o755))
	must.NoError(t, root.WriteFile("a/file", []byte("text"), 0o644))
	// It stands for a device: to open it is an error of another kind.
	must.NoError(t, syscall.Mknod(root.Name()+"/socket", syscall.S_IFSOCK|0o666, 0))
	for name, target := range map[string]string{
		"deep": "a/b", "a/b/up": "../file", "chain": "deep/up", "special": "socket",
		"loop": "loop", "absolute": root.Name() + "/a/file", "a/out": "../../file",
	} {
		must.NoError(t, root.Symlink(target, name))
	}
	return root
}

func TestOpenFollowsLinksWithinTheRoot(t *testing.T) {
	root := stage(t)
	for _, name := range []string{"a/file", "deep/up", "chain"} {
		file, err := Open(root, name)
		must.NoError(t, err)
		text, err := io.ReadAll(file)
		must.NoError(t, err)
		must.Eq(t, "text", string(text))
		must.NoError(t, file.Close())
	}
	for name, want := range map[string]string{
		"socket": "not a regular file", "special": "not a regular file", "deep": "not a regular file",
		"loop": "too many levels", "absolute": "escapes", "a/out": "escapes", "absent": "no such file",
	} {
		_, err := Open(root, name)
		must.ErrorContains(t, err, want, must.Sprint(name))
	}
}

func TestAppendTakesOnlyARegularFile(t *testing.T) {
	root := stage(t)
	for name, want := range map[string]string{"a/file": "text+", "new": "+"} {
		file, err := Append(root, name, 0o644)
		must.NoError(t, err)
		_, err = file.WriteString("+")
		must.NoError(t, err)
		must.NoError(t, file.Close())
		text, err := root.ReadFile(name)
		must.NoError(t, err)
		must.Eq(t, want, string(text))
	}
	for _, name := range []string{"socket", "chain", "absolute"} {
		_, err := Append(root, name, 0o644)
		must.ErrorContains(t, err, "not a regular file", must.Sprint(name))
	}
}
