//go:build !linux

package probe

import "errors"

// Links needs Linux.
func Links() ([]Link, error) { return nil, errors.ErrUnsupported }

// Privileged is false, since only Linux has network namespaces.
func Privileged() bool { return false }
