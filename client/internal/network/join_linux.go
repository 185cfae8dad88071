package network

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/containernetworking/cni/pkg/types"
	current "github.com/containernetworking/cni/pkg/types/100"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"go4.org/netipx"

	"github.com/berth-scheduler/berth/internal/base/retry"
	"github.com/berth-scheduler/berth/internal/resource/cni"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// carrierLimit is how long the kernel may take to see that both ends of a veth pair are up.
const carrierLimit = 10 * time.Second

// joining is the ADD of the bridge and host-local plugins for the built-in bridge, once they have made
// the device. Starting the two programs costs several times their work. CHECK stays theirs.
type joining struct {
	*chain
	bridge   netlink.Link
	pool     cni.Pool
	settings struct {
		bridgeSettings
		IPAM struct{ Routes []*types.Route }
		Args json.RawMessage
	}
}

// join returns no result, and has changed nothing, if the plugins must do the work.
func (c *chain) join(ctx context.Context) (json.RawMessage, error) {
	j := &joining{chain: c}
	if !j.isOrdinary() || !j.findBridge() {
		return nil, nil
	}
	taken, err := j.pool.Take(c.attachment.ContainerID, c.network.Interface, filepath.Join(c.attachment.dir(), "lease"))
	if err != nil {
		return nil, fmt.Errorf("lease an address: %w", err)
	}
	outer, err := j.addPair()
	if err != nil {
		return nil, fmt.Errorf("add a port to bridge %s: %w", c.network.Bridge, err)
	}
	var inner netlink.Link
	err = inNamespace(c.attachment.NamespacePath, func() (err error) {
		inner, err = j.configure(taken)
		return err
	})
	if err == nil {
		err = awaitCarrier(ctx, outer)
	}
	if err != nil {
		return nil, fmt.Errorf("set up interface %s: %w", c.network.Interface, err)
	}
	var addresses []structs.AllocatedAddress
	for _, t := range taken {
		addresses = append(addresses, structs.AllocatedAddress{Address: t.Address})
	}
	if err := announce(c.attachment.NamespacePath, c.network.Interface, addresses); err != nil {
		c.log.Warn("cannot announce a new interface; neighbours may be slow to find it", "error", err)
	}
	return j.result(outer, inner, taken)
}

// leave is the plugins' DEL for an attachment to the built-in bridge that is whole. It
// reports false, and has changed nothing, for any other, whose leftovers only they know.
func (c *chain) leave() (bool, error) {
	j := &joining{chain: c}
	done, _ := c.recall()
	if done.Added != 1 || !j.isOrdinary() || c.definition.Masquerades() || !c.attached(done.Result) {
		return false, nil
	}
	status, err := c.network.status(done.Result)
	if err != nil {
		return false, err
	}
	// The interface goes first, so that an address which is still attached is never free.
	if err := removeInterface(c.attachment.NamespacePath, c.network.Interface); err != nil {
		return false, err
	}
	c.collection.RLock()
	defer c.collection.RUnlock()
	for _, address := range status.Addresses {
		if err := j.pool.Free(address.Addr(), c.attachment.ContainerID, c.network.Interface); err != nil {
			return false, fmt.Errorf("free the lease of %s: %w", address.Addr(), err)
		}
	}
	c.network.Result = nil
	return true, nil
}

// isOrdinary reports whether the network is the built-in bridge, and asks for no particular address.
func (j *joining) isOrdinary() bool {
	particular := func(arg [2]string) bool { return arg[0] == "IP" || arg[0] == "MAC" }
	if j.network.Bridge == "" || len(j.network.Claims) > 0 || slices.ContainsFunc(j.network.Args, particular) {
		return false
	}
	pools := j.pools()
	if len(j.definition.Plugins) != 1 || len(pools) != 1 {
		return false
	}
	j.pool = pools[0]
	return json.Unmarshal(j.pool.Plugin.Bytes, &j.settings) == nil && j.settings.Args == nil
}

// findBridge reports whether the host has all that the plugins would make for any allocation.
func (j *joining) findBridge() bool {
	var err error
	j.bridge, err = netlink.LinkByName(j.network.Bridge)
	if err != nil || j.bridge.Type() != "bridge" || !isUp(j.bridge) {
		return false
	}
	for _, subnet := range j.pool.Subnets() {
		family, forwarding := netlink.FAMILY_V4, "ipv4/ip_forward"
		if subnet.Addr().Is6() {
			family = netlink.FAMILY_V6
			forwarding = "ipv6/conf/all/forwarding"
		}
		isGateway := func(a netlink.Addr) bool {
			address, _ := netipx.FromStdIPNet(a.IPNet)
			return address == netip.PrefixFrom(subnet.Addr().Next(), subnet.Bits())
		}
		// What cannot be read counts as missing.
		addresses, _ := netlink.AddrList(j.bridge, family)
		value, _ := os.ReadFile(filepath.Join("/proc/sys/net", forwarding))
		if !slices.ContainsFunc(addresses, isGateway) || string(value) != "1\n" {
			return false
		}
	}
	_, err = os.Stat(j.pool.LeaseDir)
	return err == nil
}

// addPair returns the host's end.
func (j *joining) addPair() (netlink.Link, error) {
	inside, err := netns.GetFromPath(j.attachment.NamespacePath)
	if err != nil {
		return nil, err
	}
	defer inside.Close()
	attrs := netlink.NewLinkAttrs()
	attrs.Name = fmt.Sprintf("veth%08x", rand.Uint32())
	attrs.MTU = j.settings.MTU
	attrs.MasterIndex = j.bridge.Attrs().Index
	// udev replaces a MAC address that the kernel chose, and the result would then be wrong.
	attrs.HardwareAddr = binary.BigEndian.AppendUint32(net.HardwareAddr{2, byte(rand.Uint32())}, rand.Uint32())
	pair := netlink.NewVeth(attrs)
	pair.PeerName, pair.PeerNamespace = j.network.Interface, netlink.NsFd(inside)
	if err := netlink.LinkAdd(pair); err != nil {
		return nil, err
	}
	// A task must not advertise routes to the host. The setting is absent without IPv6.
	_ = os.WriteFile(filepath.Join("/proc/sys/net/ipv6/conf", attrs.Name, "accept_ra"), []byte("0"), 0)
	if j.settings.HairpinMode {
		if err := netlink.LinkSetHairpin(pair, true); err != nil {
			return nil, err
		}
	}
	return pair, netlink.LinkSetUp(pair)
}

// configure runs in the allocation's namespace, and returns its end of the pair.
func (j *joining) configure(taken []cni.Taken) (netlink.Link, error) {
	link, err := netlink.LinkByName(j.network.Interface)
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(taken, func(t cni.Taken) bool { return t.Address.Addr().Is6() }) {
		for _, setting := range []string{"lo/disable_ipv6", j.network.Interface + "/disable_ipv6", j.network.Interface + "/accept_dad"} {
			_ = os.WriteFile(filepath.Join("/proc/sys/net/ipv6/conf", setting), []byte("0"), 0) // Adding the address tells if it mattered.
		}
	}
	if err := netlink.LinkSetUp(link); err != nil {
		return nil, err
	}
	for _, t := range taken {
		if err := addAddress(link, t.Address); err != nil {
			return nil, err
		}
		for _, route := range j.settings.IPAM.Routes {
			if (route.Dst.IP.To4() != nil) != t.Gateway.Is4() {
				continue
			}
			viaGateway := &netlink.Route{LinkIndex: link.Attrs().Index, Dst: &route.Dst, Gw: t.Gateway.AsSlice()}
			if err := netlink.RouteAddEcmp(viaGateway); err != nil {
				return nil, fmt.Errorf("add the route to %s: %w", &route.Dst, err)
			}
		}
	}
	return link, nil
}

// awaitCarrier returns once the bridge forwards for a port. Until then, a task's first packets would be lost.
func awaitCarrier(ctx context.Context, port netlink.Link) error {
	giveUp := time.Now().Add(carrierLimit)
	backoff := retry.Backoff{First: time.Millisecond, Limit: 50 * time.Millisecond}
	for time.Now().Before(giveUp) {
		now, err := netlink.LinkByIndex(port.Attrs().Index)
		if err != nil || now.Attrs().OperState == netlink.OperUp {
			return err
		}
		if !backoff.Wait(ctx) {
			return ctx.Err()
		}
	}
	return errors.New("it got no carrier")
}

func (j *joining) result(outer, inner netlink.Link, taken []cni.Taken) (json.RawMessage, error) {
	result := &current.Result{CNIVersion: current.ImplementedSpecVersion, Routes: j.settings.IPAM.Routes}
	for _, link := range []netlink.Link{j.bridge, outer, inner} {
		result.Interfaces = append(result.Interfaces, &current.Interface{Name: link.Attrs().Name, Mac: link.Attrs().HardwareAddr.String()})
	}
	last := len(result.Interfaces) - 1
	result.Interfaces[last].Sandbox = j.attachment.NamespacePath
	for _, t := range taken {
		ip := &current.IPConfig{Interface: &last, Address: *netipx.PrefixIPNet(t.Address), Gateway: t.Gateway.AsSlice()}
		result.IPs = append(result.IPs, ip)
	}
	converted, err := result.GetAsVersion(j.definition.SpecVersion())
	if err != nil {
		return nil, err
	}
	return json.Marshal(converted)
}
