//go:build !linux

package network

import "net/netip"

// Watch does nothing, since no attachment can be up.
func (*Manager) Watch(*Attachment, TaskControl, func(Condition)) (stop func()) { return func() {} }

// Repairable reports false, for the same reason.
func (*Attachment) Repairable() bool { return false }

// HostHas reports false, since no client runs here.
func HostHas(netip.Addr) bool { return false }

// Unplugged reports false, for the same reason.
func (*Manager) Unplugged() bool { return false }
