package testenv

import (
	"errors"
	"fmt"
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

var errNoHistory = errors.New("this copy of the sources lacks the repository's history")

// Release is BuildRelease for a test, whose package must be directly under the repository's root.
func Release(t testing.TB, level int) string {
	t.Helper()
	binary, err := BuildRelease("..", level)
	switch {
	case errors.Is(err, exec.ErrNotFound):
		Missing(t, err.Error())
	case errors.Is(err, errNoHistory):
		t.Skip(err)
	}
	must.NoError(t, err)
	return binary
}

// BuildRelease builds the release of a feature level from the history of the repository at root,
// once for each checkout, and returns the binary.
func BuildRelease(root string, level int) (string, error) {
	commit := releases[level]
	binary, err := filepath.Abs(filepath.Join(root, ".build", "releases", commit, "berth"))
	if err != nil {
		return "", err
	}
	// Other processes may want it at the same time.
	if err := os.MkdirAll(filepath.Dir(binary), 0o755); err != nil {
		return "", err
	}
	lock, err := os.Open(filepath.Dir(binary))
	if err != nil {
		return "", err
	}
	defer lock.Close()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return "", err
	}
	if _, err := os.Stat(binary); err == nil {
		return binary, nil
	}
	return binary, buildCommit(root, commit, binary)
}

func buildCommit(root, commit, binary string) error {
	shallow, err := exec.Command("git", "-C", root, "rev-parse", "--is-shallow-repository").Output()
	if errors.Is(err, exec.ErrNotFound) {
		return err
	}
	if strings.TrimSpace(string(shallow)) != "false" {
		return errNoHistory
	}
	source, err := os.MkdirTemp("", "release")
	if err != nil {
		return err
	}
	defer os.RemoveAll(source)
	archive := filepath.Join(source, "source.tar")
	for _, cmd := range []*exec.Cmd{
		exec.Command("git", "-C", root, "archive", "--output", archive, commit),
		exec.Command("tar", "-C", source, "-xf", archive),
		exec.Command("go", "build", "-C", source, "-buildvcs=false", "-o", binary+".new", "."),
	} {
		cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
		if output, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("%s: %w\n%s", cmd, err, output)
		}
	}
	return os.Rename(binary+".new", binary)
}
