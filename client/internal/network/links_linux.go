package network

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"github.com/vishvananda/netns"
	"go4.org/netipx"
	"golang.org/x/sys/unix"
)

// dumpAttempts is how often a list is read if interfaces come and go meanwhile.
const dumpAttempts = 10

// listLinks returns the interfaces of the calling thread's namespace.
func listLinks() (links []link, err error) {
	for range dumpAttempts {
		links, err = dumpLinks()
		if !errors.Is(err, netlink.ErrDumpInterrupted) {
			break
		}
	}
	if err != nil {
		return nil, fmt.Errorf("list the interfaces: %w", err)
	}
	return links, nil
}

func dumpLinks() (links []link, err error) {
	all, errLinks := netlink.LinkList()
	addresses, errAddresses := netlink.AddrList(nil, netlink.FAMILY_ALL)
	inUse := map[int]string{}
	for _, address := range addresses {
		if !address.IP.IsLinkLocalUnicast() {
			inUse[address.LinkIndex] = "has the host's address " + address.IP.String()
		}
	}
	for _, found := range all {
		attrs := found.Attrs()
		if attrs.MasterIndex != 0 {
			inUse[attrs.Index] = "is part of a bridge or a bond"
		}
		if isStacked(found) && attrs.NetNsID < 0 {
			inUse[attrs.ParentIndex] = "carries interface " + attrs.Name
		}
	}
	for _, found := range all {
		attrs := found.Attrs()
		links = append(links, link{
			index: attrs.Index, name: attrs.Name, alias: attrs.Alias, mac: attrs.HardwareAddr.String(),
			stacked: isStacked(found), inUse: inUse[attrs.Index],
		})
	}
	return links, errors.Join(errLinks, errAddresses)
}

func isStacked(l netlink.Link) bool {
	return slices.Contains([]string{"vlan", "macvlan", "macvtap", "ipvlan"}, l.Type())
}

func byIndex(index int) netlink.Link {
	return &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: index}}
}

func setAlias(index int, alias string) error { return netlink.LinkSetAlias(byIndex(index), alias) }

// move sends an interface to another namespace and renames it, in one request, so
// that its old name cannot clash there. It arrives down and without addresses.
func move(index int, to netns.NsHandle, name string) error {
	request := nl.NewNetlinkRequest(unix.RTM_SETLINK, unix.NLM_F_ACK)
	header := nl.NewIfInfomsg(unix.AF_UNSPEC)
	header.Index = int32(index)
	request.AddData(header)
	request.AddData(nl.NewRtAttr(unix.IFLA_NET_NS_FD, nl.Uint32Attr(uint32(to))))
	request.AddData(nl.NewRtAttr(unix.IFLA_IFNAME, nl.ZeroTerminated(name)))
	_, err := request.Execute(unix.NETLINK_ROUTE, 0)
	return err
}

// moveIn gives one of the host's interfaces to a namespace, and brings it up there.
func moveIn(index int, namespace, name string, addresses []netip.Prefix) error {
	inside, err := netns.GetFromPath(namespace)
	if err != nil {
		return err
	}
	defer inside.Close()
	if err := move(index, inside, name); err != nil {
		return fmt.Errorf("move the interface into the namespace: %w", err)
	}
	return inNamespace(namespace, func() error {
		moved, err := netlink.LinkByName(name)
		if err != nil {
			return fmt.Errorf("find interface %s: %w", name, err)
		}
		for _, prefix := range addresses {
			address := &netlink.Addr{IPNet: netipx.PrefixIPNet(prefix)}
			if prefix.Addr().Is6() {
				address.Flags = unix.IFA_F_NODAD // The servers have made sure already.
			}
			if err := netlink.AddrAdd(moved, address); err != nil {
				return fmt.Errorf("give %s the address %s: %w", name, prefix, err)
			}
		}
		return netlink.LinkSetUp(moved)
	})
}

// withLink calls f, inside a namespace, with the interface that is recognised or,
// failing that, has the name. If there is none, or no namespace, it does nothing.
func withLink(namespace, name string, recognised func(link) bool, f func(index int) error) error {
	if !isNamespace(namespace) {
		return nil
	}
	return inNamespace(namespace, func() error {
		links, err := listLinks()
		for _, matches := range []func(link) bool{recognised, func(l link) bool { return l.name == name }} {
			if i := slices.IndexFunc(links, matches); i >= 0 {
				return f(links[i].index)
			}
		}
		return err
	})
}

// moveOut returns an interface from a namespace to the host, where it is called hostName.
func moveOut(namespace, name string, recognised func(link) bool, hostName string) error {
	var host netns.NsHandle
	if err := onOwnThread(func() (err error) { host, err = netns.GetFromPath(threadNamespace); return err }); err != nil {
		return err
	}
	defer host.Close()
	return withLink(namespace, name, recognised, func(index int) error {
		if err := unlessGone(move(index, host, hostName)); err != nil {
			return fmt.Errorf("move interface %s back to the host: %w", name, err)
		}
		return nil
	})
}

func unlessGone(err error) error {
	if errors.Is(err, unix.ENODEV) {
		return nil
	}
	return err
}

// restoreDevice clears the alias last, so that a device is found again after a crash.
func restoreDevice(index int, was *loan) error {
	device, err := netlink.LinkByIndex(index)
	if err == nil && device.Attrs().Name != was.Device {
		err = errors.Join(netlink.LinkSetDown(device), netlink.LinkSetName(device, was.Device))
	}
	if mac, errMAC := net.ParseMAC(was.MAC); err == nil && errMAC == nil && device.Attrs().HardwareAddr.String() != was.MAC {
		err = netlink.LinkSetHardwareAddr(device, mac)
	}
	if err != nil {
		return err
	}
	return setAlias(index, was.Alias)
}

// addBranch makes the link that carries a branch's traffic on the trunk, and returns its index.
func (m *Manager) addBranch(name string, eni *ENI) (int, error) {
	trunk, err := indexByMAC(eni.TrunkMAC)
	if err != nil {
		return 0, err
	}
	if err := netlink.LinkSetUp(byIndex(trunk)); err != nil {
		return 0, fmt.Errorf("bring the trunk up: %w", err)
	}
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.ParentIndex = name, trunk
	attrs.HardwareAddr, _ = net.ParseMAC(eni.MAC) // Plan has checked it.
	var branch netlink.Link = &netlink.Vlan{LinkAttrs: attrs, VlanId: eni.VLAN}
	if m.untaggedBranches {
		branch = &netlink.Macvlan{LinkAttrs: attrs, Mode: netlink.MACVLAN_MODE_PRIVATE}
	}
	switch err := netlink.LinkAdd(branch); {
	case errors.Is(err, unix.EOPNOTSUPP):
		return 0, errors.New("this kernel has no VLAN links: load the 8021q module, or set trunk = false in the client's eni block")
	case errors.Is(err, unix.EEXIST): // The kernel takes a moment to empty a namespace that has ended.
		return 0, fmt.Errorf("VLAN %d of the trunk is still in use: %w", eni.VLAN, errNoLink)
	case err != nil:
		return 0, fmt.Errorf("add VLAN %d to the trunk: %w", eni.VLAN, err)
	}
	return branch.Attrs().Index, nil
}

// removeBranch deletes the link, whether or not it has reached the namespace.
func removeBranch(a *Attachment, n *Network) error {
	remove := func(index int) error { return unlessGone(netlink.LinkDel(byIndex(index))) }
	err := withLink(a.NamespacePath, n.Interface, func(l link) bool { return l.mac == n.ENI.MAC }, remove)
	if stuck, errFind := netlink.LinkByName(a.hostName()); errFind == nil {
		err = errors.Join(err, remove(stuck.Attrs().Index))
	}
	if err != nil {
		return fmt.Errorf("delete the link of VLAN %d: %w", n.ENI.VLAN, err)
	}
	return nil
}
