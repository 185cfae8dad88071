package firewall

import (
	"errors"
	"fmt"
	"syscall"
)

// TryPolicy writes policy's rules in an empty network namespace, and returns what keeps them from a kernel.
func TryPolicy(namespace string) error {
	trials := []struct {
		table table
		part  part
		needs string
	}{
		{table{name: insideTable}, hostPolicy{}, "Linux 5.7 with nftables and the labels of connection tracking"},
		{table{name: insideTable, onBridges: true}, bridgeGuard{}, "the bridge family of nftables"},
	}
	for _, trial := range trials {
		trial.table.enter(namespace)
		err := trial.table.replace([]part{trial.part}, nil)
		go trial.table.close() // That waits for the kernel.
		if errors.Is(err, syscall.EPERM) {
			return errors.New("the agent needs CAP_NET_ADMIN")
		}
		if err != nil {
			return fmt.Errorf("the kernel needs %s: %w", trial.needs, err)
		}
	}
	return nil
}
