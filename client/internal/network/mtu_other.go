//go:build !linux

package network

// FitMTU has no bridge to change.
func (*Manager) FitMTU() error { return nil }
