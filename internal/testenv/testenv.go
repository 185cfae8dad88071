// Package testenv lets a test state what it needs from the machine.
package testenv

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"
)

// RequireAll names the environment variable that turns a skip for a missing
// prerequisite into a failure, so that CI cannot pass by skipping.
const RequireAll = "BERTH_TEST_REQUIRE_ALL"

// Missing ends a test whose prerequisite is absent.
func Missing(t testing.TB, what string) {
	t.Helper()
	if os.Getenv(RequireAll) != "" {
		t.Fatalf("needs %s, and %s is set", what, RequireAll)
	}
	t.Skipf("needs %s", what)
}

// Root requires root on Linux.
func Root(t testing.TB) {
	t.Helper()
	if runtime.GOOS != "linux" || os.Geteuid() != 0 {
		Missing(t, "root on Linux")
	}
}

// Program requires a program on PATH and returns its path.
func Program(t testing.TB, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		Missing(t, name+" on PATH")
	}
	return path
}

// CNIPlugins requires the reference CNI plugins and returns their directory.
func CNIPlugins(t testing.TB) string {
	t.Helper()
	for _, dir := range append(filepath.SplitList(os.Getenv("CNI_PATH")), "/opt/cni/bin", "/usr/lib/cni") {
		if _, err := os.Stat(filepath.Join(dir, "host-local")); err == nil {
			return dir
		}
	}
	Missing(t, "the reference CNI plugins in CNI_PATH, /opt/cni/bin or /usr/lib/cni")
	return ""
}
