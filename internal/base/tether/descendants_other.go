//go:build !linux

package tether

import (
	"os"
	"syscall"
)

func executable() (string, error) { return os.Executable() }

// holdDescendants cannot do more here than the command's process group does.
func holdDescendants(*syscall.SysProcAttr) error { return nil }

func (g *guard) signalAll(signal syscall.Signal) {
	_ = syscall.Kill(target(g.pid, g.settings.Foreground), signal) // it may have ended meanwhile
}
