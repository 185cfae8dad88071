package network

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"runtime"
	"slices"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"go4.org/netipx"
	"golang.org/x/sys/unix"
)

const threadNamespace = "/proc/thread-self/ns/net"

// createNamespace makes a network namespace with loopback up, and keeps it alive by a mount at path.
func createNamespace(path string) error {
	if err := os.WriteFile(path, nil, 0o600); err != nil {
		return err
	}
	err := onOwnThread(func() error {
		if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
			return err
		}
		if err := netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "lo"}}); err != nil {
			return err
		}
		allowOrdinaryUsers()
		return unix.Mount(threadNamespace, path, "", unix.MS_BIND, "")
	})
	if errors.Is(err, unix.EPERM) {
		return fmt.Errorf("create a network namespace: %w: run the agent as root, or use network mode host", err)
	}
	if err != nil {
		return fmt.Errorf("create a network namespace: %w", err)
	}
	return nil
}

// onOwnThread calls f, which may change network namespace, on a thread that nothing else uses meanwhile.
func onOwnThread(f func() error) error {
	result := make(chan error)
	go func() {
		runtime.LockOSThread()
		home, err := netns.GetFromPath(threadNamespace)
		if err != nil {
			runtime.UnlockOSThread()
			result <- err
			return
		}
		defer home.Close()
		err = f()
		// A thread that cannot go home stays locked, and ends with this goroutine.
		if netns.Set(home) == nil {
			runtime.UnlockOSThread()
		}
		result <- err
	}()
	return <-result
}

// isNamespace tells a mounted namespace from the empty file that a reboot leaves.
func isNamespace(path string) bool {
	var stat unix.Statfs_t
	return unix.Statfs(path, &stat) == nil && stat.Type == unix.NSFS_MAGIC
}

func removeNamespace(path string) error {
	for isNamespace(path) {
		if err := unix.Unmount(path, unix.MNT_DETACH); err != nil {
			return fmt.Errorf("unmount the network namespace %s: %w", path, err)
		}
	}
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// inNamespace calls f in the network namespace that is mounted at a path.
func inNamespace(namespace string, f func() error) error {
	inside, err := netns.GetFromPath(namespace)
	if err != nil {
		return err
	}
	defer inside.Close()
	return onOwnThread(func() error {
		if err := netns.Set(inside); err != nil {
			return fmt.Errorf("enter the network namespace: %w", err)
		}
		return f()
	})
}

// checkInterface returns nil if the namespace has the interface, up and with the addresses.
func checkInterface(namespace, name string, want []netip.Prefix) error {
	return inNamespace(namespace, func() error {
		link, err := netlink.LinkByName(name)
		if err != nil {
			return fmt.Errorf("interface %s is gone: %w", name, err)
		}
		if link.Attrs().Flags&net.FlagUp == 0 {
			return fmt.Errorf("interface %s is down", name)
		}
		have, err := netlink.AddrList(link, netlink.FAMILY_ALL)
		if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
			return err
		}
		for _, address := range want {
			if !slices.ContainsFunc(have, func(a netlink.Addr) bool {
				found, _ := netipx.FromStdIP(a.IP)
				return found == address.Addr()
			}) {
				return fmt.Errorf("interface %s has lost its address %s", name, address)
			}
		}
		return nil
	})
}

// removeVeth deletes the host's end of a veth pair, if it is still the one with that MAC address.
func removeVeth(name, mac string) error {
	link, err := netlink.LinkByName(name)
	if err != nil || link.Type() != "veth" || link.Attrs().HardwareAddr.String() != mac {
		return nil
	}
	if err := netlink.LinkDel(link); err != nil && !errors.Is(err, unix.ENODEV) {
		return fmt.Errorf("delete interface %s: %w", name, err)
	}
	return nil
}

// removeAddresses takes from a bridge, if there is one, its addresses in the subnets.
func removeAddresses(bridge string, subnets []netip.Prefix) error {
	link, err := netlink.LinkByName(bridge)
	if err != nil || link.Type() != "bridge" {
		return nil
	}
	addresses, err := netlink.AddrList(link, netlink.FAMILY_ALL)
	if err != nil {
		return fmt.Errorf("list the addresses of %s: %w", bridge, err)
	}
	for _, address := range addresses {
		if prefix, _ := netipx.FromStdIPNet(address.IPNet); slices.Contains(subnets, prefix.Masked()) {
			if err := netlink.AddrDel(link, &address); err != nil {
				return fmt.Errorf("remove %s from %s: %w", prefix, bridge, err)
			}
		}
	}
	return nil
}
