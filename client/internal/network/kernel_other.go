//go:build !linux

package network

import (
	"errors"
	"net/netip"
)

var errNotLinux = errors.New("network namespaces need Linux: use network mode host")

func createNamespace(string) error                        { return errNotLinux }
func checkInterface(string, string, []netip.Prefix) error { return errNotLinux }

// Nothing can have been made, so there is nothing to find or remove.

func isNamespace(string) bool         { return false }
func removeNamespace(string) error    { return nil }
func removeVeth(string, string) error { return nil }
