package drivers

import (
	"strings"
	"testing"

	"github.com/shoenig/test"
)

func TestOnlyAMisspellingIsRefusedInAListOfDrivers(t *testing.T) {
	for name := range strings.FieldsSeq("exec raw_exec docker exec2 java qemu podman containerd-driver docker-ext") {
		test.NoError(t, CheckName(name))
	}
	for _, name := range []string{"", "Docker", "dokcer", " exec", "rawexec", "RAW-EXEC", "exec,java", "*"} {
		test.Error(t, CheckName(name), test.Sprint(name))
	}
}
