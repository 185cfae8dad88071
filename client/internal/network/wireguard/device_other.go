//go:build !linux

package wireguard

import "errors"

var errNotLinux = errors.New("the tunnel needs Linux")

// Device is one WireGuard interface.
type Device struct{}

func Open(string, string) *Device           { return &Device{} }
func (*Device) Sync(Config) (Status, error) { return Status{}, errNotLinux }
func (*Device) Change(_, _ Peers) error     { return errNotLinux }
func (*Device) Remove() error               { return errNotLinux }
