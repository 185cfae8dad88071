package probe

import (
	"errors"
	"fmt"
	"net"
	"syscall"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// deviceOf describes a link. byIndex holds all of the host's.
func deviceOf(link netlink.Link, byIndex map[int]netlink.Link) Device {
	attrs := link.Attrs()
	device := Device{
		Name: attrs.Name, AltNames: attrs.AltNames, Type: link.Type(), MAC: attrs.HardwareAddr.String(), MTU: attrs.MTU,
		Ethernet: attrs.EncapType == "ether", Up: attrs.Flags&net.FlagUp != 0, Carrier: attrs.RawFlags&unix.IFF_LOWER_UP != 0,
	}
	if owner := byIndex[attrs.MasterIndex]; owner != nil && owner.Type() != "vrf" {
		device.PortOf = owner.Attrs().Name
	}
	// With a namespace ID, the parent's index is one of that namespace.
	if parent := byIndex[attrs.ParentIndex]; parent != nil && attrs.NetNsID < 0 {
		device.Parent = parent.Attrs().Name
	}
	switch link := link.(type) {
	case *netlink.Vlan:
		device.VLAN = link.VlanId
	case *netlink.Macvlan:
		device.Passthru = link.Mode == netlink.MACVLAN_MODE_PASSTHRU
	}
	return device
}

// LinkEvents tells whether ReadInventory may have a new answer, at far less cost than asking it.
type LinkEvents struct {
	socket int
	buffer []byte
}

// WatchLinks starts to collect the kernel's events. Close the result.
func WatchLinks() (*LinkEvents, error) {
	socket, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_ROUTE)
	if err != nil {
		return nil, fmt.Errorf("open a netlink socket: %w", err)
	}
	const groups = unix.RTMGRP_LINK | unix.RTMGRP_IPV4_IFADDR | unix.RTMGRP_IPV6_IFADDR | unix.RTMGRP_IPV4_ROUTE | unix.RTMGRP_IPV6_ROUTE
	if err := unix.Bind(socket, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: groups}); err != nil {
		_ = unix.Close(socket)
		return nil, fmt.Errorf("subscribe to link events: %w", err)
	}
	return &LinkEvents{socket: socket, buffer: make([]byte, 32<<10)}, nil
}

// Happened reports whether a link, an address or a default route has changed since the last call.
func (e *LinkEvents) Happened() bool {
	happened := false
	for range 10_000 { // A flood must not hold up the other probes.
		size, err := unix.Read(e.socket, e.buffer)
		switch {
		case errors.Is(err, unix.EAGAIN):
			return happened
		case err != nil: // Events were lost.
			happened = true
		case !happened:
			happened = concernsInventory(e.buffer[:size])
		}
	}
	return true
}

func concernsInventory(events []byte) bool {
	messages, err := syscall.ParseNetlinkMessage(events)
	for _, message := range messages {
		const prefixLength = 1 // its offset in struct rtmsg
		route := message.Header.Type == unix.RTM_NEWROUTE || message.Header.Type == unix.RTM_DELROUTE
		if !route || len(message.Data) <= prefixLength || message.Data[prefixLength] == 0 {
			return true
		}
	}
	return err != nil
}

// Close ends the subscription.
func (e *LinkEvents) Close() { _ = unix.Close(e.socket) }
