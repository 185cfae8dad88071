package network

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/berth-scheduler/berth/internal/base/notify"
	"github.com/berth-scheduler/berth/internal/base/retry"
)

// subscribe signals each change to the links, queues, addresses, routes or forwarding settings of the calling
// thread's namespace. The socket keeps that namespace alive until it is closed.
func subscribe(changed chan<- struct{}) (*os.File, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_ROUTE)
	if err != nil {
		return nil, fmt.Errorf("open a netlink socket: %w", err)
	}
	address := &unix.SockaddrNetlink{Family: unix.AF_NETLINK}
	for _, group := range []int{
		unix.RTNLGRP_LINK, unix.RTNLGRP_TC, unix.RTNLGRP_IPV4_IFADDR, unix.RTNLGRP_IPV6_IFADDR,
		unix.RTNLGRP_IPV4_ROUTE, unix.RTNLGRP_IPV6_ROUTE, unix.RTNLGRP_IPV4_NETCONF, unix.RTNLGRP_IPV6_NETCONF,
	} {
		address.Groups |= 1 << (group - 1)
	}
	if err := unix.Bind(fd, address); err != nil {
		unix.Close(fd)
		return nil, fmt.Errorf("subscribe to netlink events: %w", err)
	}
	socket := os.NewFile(uintptr(fd), "netlink")
	go func() {
		// The content does not matter, and neither does a loss, since whoever is woken reads the whole state.
		var first [1]byte
		for {
			_, err := socket.Read(first[:])
			if err != nil && !errors.Is(err, unix.ENOBUFS) {
				return
			}
			notify.Send(changed)
		}
	}()
	return socket, nil
}

// awaitChange returns after a change has had time to settle, or at the limit. It reports false once ctx has ended.
func awaitChange(ctx context.Context, changed <-chan struct{}, settle, limit time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-time.After(limit):
	case <-changed:
		retry.Sleep(ctx, settle)
	}
	notify.Clear(changed)
	return ctx.Err() == nil
}

// dumpWhole repeats a listing that a change has interrupted, since what it missed would seem to be gone.
func dumpWhole[T any](list func() ([]T, error)) (items []T, err error) {
	for range dumpAttempts {
		items, err = list()
		if !errors.Is(err, netlink.ErrDumpInterrupted) {
			break
		}
	}
	return items, err
}
