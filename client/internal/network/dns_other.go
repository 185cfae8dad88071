//go:build !linux

package network

func leadToResponder(string) (port uint16, err error) { return 0, errNotLinux }
