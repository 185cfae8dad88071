//go:build !linux

package probe

import (
	"errors"

	"github.com/berth-scheduler/berth/internal/resource/cni"
)

// ReadInventory needs Linux.
func ReadInventory() (Inventory, error) { return Inventory{}, errors.ErrUnsupported }

// Sockets needs Linux.
func Sockets() ([]Socket, error) { return nil, errors.ErrUnsupported }

// LinkEvents needs Linux.
type LinkEvents struct{}

// WatchLinks needs Linux.
func WatchLinks() (*LinkEvents, error) { return nil, errors.ErrUnsupported }

// Happened is always true.
func (*LinkEvents) Happened() bool { return true }

// Close does nothing.
func (*LinkEvents) Close() {}

func kernelLacks(cni.KernelFeature) bool { return true }

// Privileged is false, since only Linux has network namespaces.
func Privileged() bool { return false }
