//go:build !linux

package supervisor

import (
	"errors"
	"syscall"
)

// Signal needs Linux.
func (*Client) Signal(string, syscall.Signal) error { return errors.ErrUnsupported }

// Usage needs Linux.
func (*Client) Usage(string) ([]Usage, error) { return nil, errors.ErrUnsupported }
