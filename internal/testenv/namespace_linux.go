package testenv

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
)

// Isolate runs the calling test again in a process with its own network and
// mount namespaces, where loopback is up and /run and /var/lib/cni are empty.
// It returns true in that process. In the original it returns false, once it
// has passed on the outcome. So a test, or a subtest, begins:
//
//	if !testenv.Isolate(t) {
//		return
//	}
func Isolate(t *testing.T) bool {
	t.Helper()
	Root(t)
	switch name := os.Getenv(isolatedTest); {
	case name == t.Name():
		furnish(t)
		return true
	case name != "" && strings.HasPrefix(t.Name(), name+"/"):
		return true
	}

	output, err := isolatedCommand(t).CombinedOutput()
	_, ran := errors.AsType[*exec.ExitError](err)
	switch {
	case err != nil && !ran:
		Missing(t, "network and mount namespaces ("+err.Error()+")")
	case err != nil:
		t.Fatalf("in namespaces: %v\n%s", err, output)
	case bytes.Contains(output, []byte("--- SKIP: "+t.Name()+" (")):
		t.Skipf("in namespaces:\n%s", output)
	case !bytes.Contains(output, []byte("--- PASS: "+t.Name()+" (")):
		t.Fatalf("the test did not run in namespaces:\n%s", output)
	default:
		t.Logf("in namespaces:\n%s", output)
	}
	return false
}

func isolatedCommand(t *testing.T) *exec.Cmd {
	levels := strings.Split(t.Name(), "/")
	for i, level := range levels {
		levels[i] = "^" + regexp.QuoteMeta(level) + "$"
	}
	args := []string{"-test.v", "-test.run=" + strings.Join(levels, "/")}
	if deadline, ok := t.Deadline(); ok {
		// The inner test times out first, so that its stacks are shown.
		args = append(args, "-test.timeout="+(time.Until(deadline)*9/10).String())
	}
	cmd := exec.CommandContext(t.Context(), "/proc/self/exe", args...)
	cmd.Args[0] = os.Args[0]
	cmd.Env = append(os.Environ(), isolatedTest+"="+t.Name())
	// With Unshareflags, Go also stops mounts from spreading to the host.
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWNS, Pdeathsig: syscall.SIGKILL}
	return cmd
}

// furnish prepares the new namespaces.
func furnish(t *testing.T) {
	t.Helper()
	loopback, err := netlink.LinkByName("lo")
	if err == nil {
		err = netlink.LinkSetUp(loopback)
	}
	if err != nil {
		t.Fatalf("bring up loopback: %v", err)
	}
	for _, dir := range []string{"/run", "/var/lib/cni"} {
		if err := errors.Join(os.MkdirAll(dir, 0o755), syscall.Mount("tmpfs", dir, "tmpfs", 0, "mode=0755")); err != nil {
			t.Fatalf("make a private %s: %v", dir, err)
		}
	}
}
