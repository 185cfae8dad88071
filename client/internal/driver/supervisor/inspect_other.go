//go:build !linux

package supervisor

import (
	"context"
	"errors"

	"github.com/berth-scheduler/berth/client/internal/driver"
)

// Signal needs Linux.
func (*Client) Signal(context.Context, string, string) error { return errors.ErrUnsupported }

// Usage needs Linux.
func (*Client) Usage(context.Context, string) (map[int]driver.Usage, error) {
	return nil, errors.ErrUnsupported
}
