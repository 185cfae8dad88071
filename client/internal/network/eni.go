package network

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	current "github.com/containernetworking/cni/pkg/types/100"
	"go4.org/netipx"

	"github.com/berth-scheduler/berth/internal/base/retry"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const (
	// plugLimit is how long an interface that the cloud has attached may take to appear.
	plugLimit = 90 * time.Second
	plugPause = 100 * time.Millisecond
)

// errNoLink is for an interface that is not there, or not yet.
var errNoLink = errors.New("there is no such interface")

// ENI says where the interface of a network in mode eni comes from.
type ENI struct {
	Way      string
	MAC      string `json:",omitempty"`
	VLAN     int    `json:",omitempty"`
	TrunkMAC string `json:",omitempty"`
}

func planENI(alloc *structs.Allocation, ask *structs.NetworkResource) (Network, error) {
	given, claims := alloc.ENI, claimsOn(alloc, ask.Mode)
	if given == nil || len(claims) == 0 {
		return Network{}, errors.New("the servers have given the allocation no interface or no address")
	}
	eni := &ENI{Way: given.Way, MAC: strings.ToLower(given.MAC), VLAN: given.VLAN, TrunkMAC: strings.ToLower(given.TrunkMAC)}
	if _, err := net.ParseMAC(eni.MAC); err != nil && eni.Way != structs.ENIDevice {
		return Network{}, fmt.Errorf("interface %s: %w", given.ID, err)
	}
	return Network{Mode: ask.Mode, DNS: ask.DNS, Claims: claims, ENI: eni}, nil
}

// hostName is what the allocation's cloud interface is called while it is outside
// the namespace. The kernel may have given its first name to another by then.
func (a *Attachment) hostName() string {
	id := strings.ReplaceAll(a.ContainerID, "-", "")
	return "eni" + id[:min(len(id), 12)]
}

// attachENI moves an interface into the namespace, and records the result that a plugin would.
func (m *Manager) attachENI(ctx context.Context, a *Attachment, n *Network) (structs.AllocNetwork, error) {
	index, err := m.obtain(ctx, a, n.ENI)
	if err != nil {
		return structs.AllocNetwork{}, err
	}
	if err := moveIn(index, a.NamespacePath, n.Interface, n.ips()); err != nil {
		return structs.AllocNetwork{}, err
	}
	inner := &current.Interface{Name: n.Interface, Sandbox: a.NamespacePath}
	result := &current.Result{CNIVersion: current.ImplementedSpecVersion, Interfaces: []*current.Interface{inner}}
	for _, address := range n.ips() {
		result.IPs = append(result.IPs, &current.IPConfig{Interface: current.Int(0), Address: *netipx.PrefixIPNet(address)})
	}
	n.Result, err = json.Marshal(result)
	if err != nil {
		return structs.AllocNetwork{}, err
	}
	return n.status(n.Result)
}

// obtain returns the index of the allocation's interface on the host.
func (m *Manager) obtain(ctx context.Context, a *Attachment, eni *ENI) (int, error) {
	switch eni.Way {
	case structs.ENIDevice:
		return m.devices.lend(a.ContainerID)
	case structs.ENIDedicated:
		return awaitLink(ctx, func() (int, error) { return indexByMAC(eni.MAC) })
	case structs.ENIBranch:
		return awaitLink(ctx, func() (int, error) { return m.addBranch(a.hostName(), eni) })
	}
	return 0, fmt.Errorf("the servers ask for an interface of the kind %q: upgrade this client", eni.Way)
}

func awaitLink(ctx context.Context, find func() (int, error)) (int, error) {
	ctx, cancel := context.WithTimeout(ctx, plugLimit)
	defer cancel()
	for {
		index, err := find()
		if !errors.Is(err, errNoLink) || !retry.Sleep(ctx, plugPause) {
			return index, err
		}
	}
}

// detachENI undoes attachENI, however far that came.
func (m *Manager) detachENI(a *Attachment, n *Network) (err error) {
	switch n.ENI.Way {
	case structs.ENIDevice:
		err = m.devices.takeBack(a, n.Interface)
	case structs.ENIDedicated:
		err = moveOut(a.NamespacePath, n.Interface, func(l link) bool { return l.mac == n.ENI.MAC }, a.hostName())
	case structs.ENIBranch:
		err = removeBranch(a, n)
	}
	if err == nil {
		n.Result = nil
	}
	return err
}

// link is what the kernel says of an interface.
type link struct {
	index            int
	name, alias, mac string
	// stacked is set for a VLAN or the like, which may have its parent's MAC address.
	stacked bool
	// inUse says what the host itself uses it for, if anything.
	inUse string
}

func indexByMAC(mac string) (int, error) {
	links, err := listLinks()
	if err != nil {
		return 0, err
	}
	for _, l := range links {
		if l.mac == mac && !l.stacked {
			return l.index, nil
		}
	}
	return 0, fmt.Errorf("the cloud has attached %s, but the kernel shows no interface with that MAC address: %w", mac, errNoLink)
}
