// Package boot tells one boot of the host from another.
package boot

import (
	"os"
	"strings"
)

// ID returns the kernel's random name for the current boot.
func ID() (string, error) {
	id, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id)), err
}
