//go:build !linux

package firewall

import (
	"context"
	"errors"
	"net/netip"
)

var errNotLinux = errors.New("nftables needs Linux")

type (
	table struct {
		name      string
		onBridges bool
		sibling   *table
		earlier   tally
	}
	part interface{}
	set  struct{}
)

var portSets []set

func (*table) replace([]part, []element) error     { return errNotLinux }
func (*table) enter(string)                        {}
func (*table) exists() bool                        { return false }
func (*table) counts() tally                       { return tally{} }
func (*table) close()                              {}
func (*table) elementsOf([]set) ([]element, error) { return nil, errNotLinux }
func (*table) update([]element, []element) error   { return errNotLinux }
func (*table) elements() ([]element, error)        { return nil, errNotLinux }
func (*table) changedByOthers() bool               { return false }
func (*table) rulesIntact() bool                   { return false }

type obstacles struct{}

func (*obstacles) find(shape, []netip.Addr, func(obstacle) bool) error { return nil }

// TryPolicy needs Linux.
func TryPolicy(string) error { return errNotLinux }

func macOf(string) string                       { return "" }
func firewalldBlocks(shape) bool                { return false }
func watch(context.Context, func()) error       { return errNotLinux }
func deleteFlows(family, func(flow) bool) error { return nil }
