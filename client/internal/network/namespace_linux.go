package network

import (
	"errors"
	"fmt"
	"os"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// allowOrdinaryUsers lets any user of the calling thread's namespace listen on low ports and ping, as
// under Docker. Where /proc/sys is read-only they need their capabilities, which is no reason to fail.
func allowOrdinaryUsers() {
	_ = os.WriteFile("/proc/sys/net/ipv4/ip_unprivileged_port_start", []byte("0"), 0)
	// In a user namespace the kernel refuses groups that are not mapped.
	for _, groups := range []string{"0 2147483647", "0 65535"} {
		if os.WriteFile("/proc/sys/net/ipv4/ping_group_range", []byte(groups), 0) == nil {
			return
		}
	}
}

// raiseInterface sets an interface up, which plugins leave to the step that gives it an address.
func raiseInterface(namespace, name string) error {
	return inNamespace(namespace, func() error {
		link, err := netlink.LinkByName(name)
		if err != nil {
			return fmt.Errorf("its plugins gave the allocation neither an address nor an interface %s: %w", name, err)
		}
		return netlink.LinkSetUp(link)
	})
}

// removeInterface deletes an interface of the namespace, if there is one and it is not a physical device.
func removeInterface(namespace, name string) error {
	return inNamespace(namespace, func() error {
		link, err := netlink.LinkByName(name)
		if err != nil {
			return nil
		}
		err = netlink.LinkDel(link)
		if err != nil && !errors.Is(err, unix.ENODEV) && !errors.Is(err, unix.EOPNOTSUPP) {
			return fmt.Errorf("delete interface %s: %w", name, err)
		}
		return nil
	})
}
