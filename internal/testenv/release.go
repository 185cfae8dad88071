package testenv

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/shoenig/test/must"
)

// releases has the last commit that was released at each feature level.
var releases = map[int]string{1: "ca7f139"}

// Release builds the release of a feature level from the repository's history, once for each checkout,
// and returns the binary. The caller's package must be directly under the repository's root.
func Release(t testing.TB, level int) string {
	t.Helper()
	commit := releases[level]
	root, err := filepath.Abs("..")
	must.NoError(t, err)
	binary := filepath.Join(root, ".build", "releases", commit, "berth")
	// Tests in other processes may want it at the same time.
	must.NoError(t, os.MkdirAll(filepath.Dir(binary), 0o755))
	lock, err := os.Open(filepath.Dir(binary))
	must.NoError(t, err)
	defer lock.Close()
	must.NoError(t, syscall.Flock(int(lock.Fd()), syscall.LOCK_EX))
	if _, err := os.Stat(binary); err == nil {
		return binary
	}
	git := func(args ...string) *exec.Cmd {
		return exec.Command(Program(t, "git"), append([]string{"-C", root}, args...)...)
	}
	if shallow, _ := git("rev-parse", "--is-shallow-repository").Output(); strings.TrimSpace(string(shallow)) != "false" {
		t.Skip("this copy of the sources lacks the repository's history")
	}
	succeed := func(cmd *exec.Cmd) {
		t.Helper()
		output, err := cmd.CombinedOutput()
		must.NoError(t, err, must.Sprintf("%s:\n%s", cmd, output))
	}
	source := t.TempDir()
	succeed(git("archive", "--output", filepath.Join(source, "source.tar"), commit))
	succeed(exec.Command("tar", "-C", source, "-xf", filepath.Join(source, "source.tar")))
	build := exec.Command("go", "build", "-C", source, "-buildvcs=false", "-o", binary+".new", ".")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	succeed(build)
	must.NoError(t, os.Rename(binary+".new", binary))
	return binary
}
