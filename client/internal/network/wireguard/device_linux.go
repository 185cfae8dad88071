package wireguard

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"path/filepath"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
	"golang.zx2c4.com/wireguard/wgctrl"
	"golang.zx2c4.com/wireguard/wgctrl/wgtypes"

	"github.com/berth-scheduler/berth/client/internal/resident"
)

// Device is one WireGuard interface. It is not safe for concurrent use.
type Device struct {
	name, dir string
	process   *resident.Process
	// userspace is as of the last Sync.
	userspace bool
}

// Open touches nothing. If the device needs a process, that gets a directory of its own under dir.
func Open(name, dir string) *Device {
	dir = filepath.Join(dir, name)
	return &Device{name: name, dir: dir, process: program.In(dir)}
}

// Sync reads the device, and makes or changes what differs from config.
func (d *Device) Sync(config Config) (Status, error) {
	link, wasDown, err := d.ensureLink(config.MTU)
	if err != nil {
		return Status{}, err
	}
	status := Status{Index: link.Attrs().Index, Userspace: d.userspace}
	if d.userspace {
		if _, err := d.process.Ensure(); err != nil {
			return status, err
		}
	}
	err = d.control(func(c controller) error {
		found, err := c.Device(d.name)
		if err != nil {
			return err
		}
		// Sessions end with the link, and with the key.
		if wasDown || found.PrivateKey != wgtypes.Key(config.Key) {
			found.Peers = nil
			if err := c.ConfigureDevice(d.name, wgtypes.Config{PrivateKey: new(wgtypes.Key(config.Key)), ReplacePeers: true}); err != nil {
				return err
			}
		}
		if found.ListenPort != int(config.Port) {
			if err := c.ConfigureDevice(d.name, wgtypes.Config{ListenPort: new(int(config.Port))}); err != nil {
				return err
			}
		}
		for _, peer := range found.Peers {
			if config.Peers[peer.PublicKey].Probe && !peer.LastHandshakeTime.IsZero() {
				status.Answered = append(status.Answered, peer.PublicKey)
			}
		}
		return d.syncPeers(c, peersOf(found), config)
	})
	if errors.Is(err, unix.EADDRINUSE) {
		err = fmt.Errorf("UDP port %d is taken: stop what listens on it, and run one client in a network namespace", config.Port)
	}
	return status, err
}

func (d *Device) syncPeers(c controller, have Peers, config Config) error {
	// A probe that is turned on and off again begins one handshake.
	var greeted Peers
	for key, peer := range config.Peers {
		if _, known := have[key]; known || !config.Used {
			continue
		}
		if greeted == nil {
			greeted = maps.Clone(config.Peers)
		}
		peer.Probe = true
		greeted[key] = peer
	}
	if greeted != nil {
		if err := d.change(c, have, greeted); err != nil {
			return err
		}
		have = greeted
	}
	return d.change(c, have, config.Peers)
}

// Change replaces some of the peers that Sync has set by others, without reading the device.
func (d *Device) Change(before, after Peers) error {
	if len(before)+len(after) == 0 {
		return nil
	}
	return d.control(func(c controller) error { return d.change(c, before, after) })
}

func (d *Device) change(c controller, have, want Peers) error {
	changes := differences(have, want)
	if len(changes) == 0 {
		return nil
	}
	return c.ConfigureDevice(d.name, wgtypes.Config{Peers: changes})
}

func (d *Device) control(use func(controller) error) (err error) {
	var c controller = processController{d.process}
	if !d.userspace {
		if c, err = wgctrl.New(); err != nil {
			return err
		}
	}
	defer c.Close()
	return use(c)
}

// find returns nil if no interface has the name.
func (d *Device) find() (netlink.Link, error) {
	link, err := netlink.LinkByName(d.name)
	if _, absent := errors.AsType[netlink.LinkNotFoundError](err); absent {
		return nil, nil
	}
	return link, err
}

func isTUN(link netlink.Link) bool {
	tun, ok := link.(*netlink.Tuntap)
	return ok && tun.Mode == netlink.TUNTAP_MODE_TUN
}

func isOwnKind(link netlink.Link) bool { return link.Type() == "wireguard" || isTUN(link) }

// ensureLink returns the interface, and up. One that exists keeps its kind, and so its sessions.
func (d *Device) ensureLink(mtu int) (link netlink.Link, wasDown bool, err error) {
	link, err = d.find()
	if err == nil && link == nil {
		link, err = d.createLink()
	}
	if err != nil {
		return nil, false, err
	}
	if !isOwnKind(link) {
		return nil, false, fmt.Errorf("a %s device has that name: remove it, or change bridge_network_name", link.Type())
	}
	d.userspace = isTUN(link)
	if link.Attrs().MTU != mtu {
		if err := netlink.LinkSetMTU(link, mtu); err != nil {
			return nil, false, fmt.Errorf("set its MTU to %d: %w", mtu, err)
		}
	}
	if link.Attrs().Flags&net.FlagUp != 0 {
		return link, false, nil
	}
	// A process would follow the link's return in its own time. A new one is ready when it answers.
	if err := d.process.Stop(); err != nil {
		return nil, false, err
	}
	if err := netlink.LinkSetUp(link); err != nil {
		return nil, false, fmt.Errorf("bring it up: %w", err)
	}
	return link, true, nil
}

func (d *Device) createLink() (netlink.Link, error) {
	attrs := netlink.NewLinkAttrs()
	attrs.Name = d.name
	err := netlink.LinkAdd(&netlink.Wireguard{LinkAttrs: attrs})
	if errors.Is(err, unix.EOPNOTSUPP) {
		// The interface persists, so that its routes outlast the process.
		tun := &netlink.Tuntap{LinkAttrs: attrs, Mode: netlink.TUNTAP_MODE_TUN, Flags: netlink.TUNTAP_NO_PI | netlink.TUNTAP_VNET_HDR}
		if err = netlink.LinkAdd(tun); err != nil {
			return nil, fmt.Errorf("the kernel has no WireGuard, and wireguard-go gets no device from /dev/net/tun (%w): "+
				"install the module wireguard or tun", err)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("create it: %w", err)
	}
	return netlink.LinkByName(d.name)
}

// Remove deletes the interface and ends its process, if they exist.
func (d *Device) Remove() error {
	link, err := d.find()
	if err == nil && link != nil && isOwnKind(link) {
		err = netlink.LinkDel(link)
	}
	if err := errors.Join(err, d.process.Stop()); err != nil {
		return err
	}
	return os.RemoveAll(d.dir)
}
