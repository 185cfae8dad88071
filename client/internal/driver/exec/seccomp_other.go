//go:build !linux

package exec

import (
	"errors"

	"github.com/opencontainers/runtime-spec/specs-go"
)

func (Settings) seccompFilter(*specs.Spec) (*specs.LinuxSeccomp, error) {
	return nil, errors.ErrUnsupported
}
