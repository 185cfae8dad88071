package network

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/berth-scheduler/berth/client/internal/network/firewall"
)

// TryPolicy returns why this host cannot enforce network policies. It tries them in a network namespace that vanishes.
func TryPolicy() error {
	return onOwnThread(func() error {
		err := unix.Unshare(unix.CLONE_NEWNET)
		if errors.Is(err, unix.EPERM) {
			return errors.New("the agent does not run as root")
		}
		if err != nil {
			return nil // Nothing speaks against the kernel, and a passing shortage must not strip running allocations of their rules.
		}
		return firewall.TryPolicy(threadNamespace)
	})
}
