//go:build !linux

package network

func raiseInterface(string, string) error  { return errNotLinux }
func removeInterface(string, string) error { return nil }
