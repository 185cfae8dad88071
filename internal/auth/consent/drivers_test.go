package consent

import (
	"strings"
	"testing"

	"github.com/shoenig/test"
)

func TestOnlyASlipIsRefusedInAListOfDrivers(t *testing.T) {
	for name := range strings.FieldsSeq("exec raw_exec docker exec2 java qemu podman containerd-driver docker-ext") {
		test.NoError(t, CheckDriverName(name))
	}
	for _, name := range []string{"", "Docker", "dokcer", " exec", "rawexec", "RAW-EXEC", "exec,java", "*"} {
		test.Error(t, CheckDriverName(name), test.Sprint(name))
	}
}
