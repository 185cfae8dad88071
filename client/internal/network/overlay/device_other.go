//go:build !linux

package overlay

import (
	"errors"
	"net/netip"

	"github.com/hashicorp/go-hclog"
)

var errNotLinux = errors.New("the tunnel needs Linux")

func findUnderlay(netip.Addr, ...string) (*underlay, error) { return nil, errNotLinux }
func applyTunnel(string, *tunnel, hclog.Logger) error       { return errNotLinux }
func removeTunnel(string) error                             { return errNotLinux }
