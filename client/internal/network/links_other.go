//go:build !linux

package network

import "net/netip"

func listLinks() ([]link, error)                       { return nil, errNotLinux }
func setAlias(int, string) error                       { return errNotLinux }
func restoreDevice(int, *loan) error                   { return errNotLinux }
func moveIn(int, string, string, []netip.Prefix) error { return errNotLinux }
func (*Manager) addBranch(string, *ENI) (int, error)   { return 0, errNotLinux }

func moveOut(string, string, func(link) bool, string) error { return nil }
func removeBranch(*Attachment, *Network) error              { return nil }
