package e2e

import (
	"os"
	"strings"
	"testing"

	"github.com/shoenig/test/must"
)

// unmountSecretsAtEnd lets dir be removed even if its agent ended before it had
// released every allocation. It must follow the t.TempDir that made dir.
func unmountSecretsAtEnd(t *testing.T, dir string) {
	t.Cleanup(func() {
		mounts, err := os.ReadFile("/proc/self/mounts")
		must.NoError(t, err)
		for line := range strings.Lines(string(mounts)) {
			if strings.HasPrefix(line, "berth-secrets "+dir+"/") {
				localhost(t).succeed("umount", "--lazy", strings.Fields(line)[1])
			}
		}
	})
}
