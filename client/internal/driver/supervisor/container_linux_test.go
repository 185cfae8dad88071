package supervisor

import (
	"syscall"
	"testing"

	"github.com/shoenig/test/must"
)

func TestARuntimesMessageKeepsItsCause(t *testing.T) {
	for message, want := range map[string]syscall.Errno{
		"runc create failed: mkdir /state/a: no space left on device": syscall.ENOSPC,
		"clone: Resource temporarily unavailable":                     syscall.EAGAIN, // as crun words it
		`exec: "too many open files": executable file not found`:      0,
	} {
		must.EqOp(t, want, errnoIn(message), must.Sprint(message))
	}
}
