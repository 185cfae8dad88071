//go:build !linux

package sandbox

import (
	"errors"
	"os"
	"syscall"
)

// Executable is the running program.
func Executable() (string, error) { return os.Executable() }

// InNetwork calls f if path is empty. Only Linux has network namespaces.
func InNetwork(path string, f func() error) error {
	if path != "" {
		return errors.ErrUnsupported
	}
	return f()
}

func mayMount() bool                      { return false }
func separateMounts(*syscall.SysProcAttr) {}
func (setUp) mount() error                { return errors.ErrUnsupported }
func sealProcess() error                  { return nil }

// limitMemory leaves it to the watchdog, since macOS does not enforce such limits.
func limitMemory(int64) error { return nil }
