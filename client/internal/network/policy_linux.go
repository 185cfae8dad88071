package network

import (
	"errors"
	"fmt"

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
			return fmt.Errorf("cannot create a network namespace: %w", err)
		}
		return firewall.TryPolicy(threadNamespace)
	})
}
