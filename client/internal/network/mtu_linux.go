package network

import (
	"errors"
	"os"
	"slices"

	"github.com/vishvananda/netlink"
)

// FitMTU gives the bridge, and the allocations that run on it, the layout's MTU. Their connections follow.
// A bridge drops what is too large for a port without a word, so allocations of two sizes must not share it.
func (m *Manager) FitMTU() error {
	layout := m.Layout()
	mtu := layout.MTU
	// If this client never leased an address, a device of that name is not its own.
	if _, err := os.Stat(m.bridgeAs(layout).LeaseDir()); err != nil || mtu == 0 {
		return nil
	}
	bridge, err := netlink.LinkByName(m.config.BridgeName)
	if err != nil {
		return unlessAbsent(err)
	}
	links, err := netlink.LinkList()
	if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
		return err
	}
	misfit := func(l netlink.Link) bool {
		return l.Attrs().MasterIndex == bridge.Attrs().Index && l.Attrs().MTU != mtu
	}
	if err == nil && !slices.ContainsFunc(links, misfit) && bridge.Attrs().MTU == mtu {
		return nil
	}
	attachments, err := m.savedAttachments()
	for _, a := range attachments {
		for _, n := range a.Networks {
			if n.Bridge != m.config.BridgeName {
				continue
			}
			// One that is being set up or torn down has no interface to change.
			if errFit := unlessAbsent(fitPair(a.NamespacePath, n.Interface, mtu)); isNamespace(a.NamespacePath) {
				err = errors.Join(err, errFit)
			}
		}
	}
	return errors.Join(err, netlink.LinkSetMTU(bridge, mtu))
}

func unlessAbsent(err error) error {
	if isNoLink(err) {
		return nil
	}
	return unlessGone(err)
}

// fitPair changes both ends of a veth, in the order in which the allocation never sends more than the host's end takes.
func fitPair(namespace, name string, mtu int) error {
	var inner netlink.Link
	err := inNamespace(namespace, func() (err error) {
		inner, err = netlink.LinkByName(name)
		return err
	})
	if err != nil || inner.Type() != "veth" {
		return err
	}
	steps := []func() error{
		func() error { return inNamespace(namespace, func() error { return netlink.LinkSetMTU(inner, mtu) }) },
		func() error { return netlink.LinkSetMTU(byIndex(inner.Attrs().ParentIndex), mtu) },
	}
	if mtu > inner.Attrs().MTU {
		slices.Reverse(steps)
	}
	return errors.Join(steps[0](), steps[1]())
}
