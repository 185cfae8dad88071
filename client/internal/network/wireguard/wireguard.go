// Package wireguard keeps a WireGuard device: the kernel's where there is one, and
// otherwise wireguard-go in a process that outlives the agent.
package wireguard

import (
	"encoding/base64"
	"errors"
	"net"
	"net/netip"
	"slices"
	"time"

	"go4.org/netipx"
	"golang.zx2c4.com/wireguard/wgctrl/wgtypes"
)

// probePeriod is WireGuard's own pause between two tries of a handshake.
const probePeriod = 5 * time.Second

// PublicKey names a peer.
type PublicKey = [32]byte

// PrivateKey is stored as base64, and never printed.
type PrivateKey [32]byte

// NewPrivateKey makes a random key.
func NewPrivateKey() (PrivateKey, error) {
	key, err := wgtypes.GeneratePrivateKey()
	return PrivateKey(key), err
}

// Public returns the key that peers need.
func (k PrivateKey) Public() PublicKey { return wgtypes.Key(k).PublicKey() }

func (PrivateKey) String() string { return "(private key)" }

// MarshalText implements encoding.TextMarshaler.
func (k PrivateKey) MarshalText() ([]byte, error) {
	return base64.StdEncoding.AppendEncode(nil, k[:]), nil
}

// UnmarshalText implements encoding.TextUnmarshaler.
func (k *PrivateKey) UnmarshalText(text []byte) error {
	key, err := wgtypes.ParseKey(string(text))
	if err != nil {
		return errors.New("a private key is not 32 bytes in base64")
	}
	*k = PrivateKey(key)
	return nil
}

// Peer is the holder of one key.
type Peer struct {
	Endpoint netip.AddrPort
	// Blocks, in order, are the addresses that it may send from and is sent to.
	Blocks []netip.Prefix
	// Probe has the device try to reach it although there is nothing to send.
	Probe bool
}

// Peers are by their keys.
type Peers map[PublicKey]Peer

// Config is all that a device should hold.
type Config struct {
	Key   PrivateKey
	Port  uint16
	MTU   int
	Peers Peers
	// Used is set if peers may have sessions with this key. Those that the device has lost, it then begins again
	// at once. A peer would go on with its own for 15 seconds.
	Used bool
}

// Status is what Sync found.
type Status struct {
	// Index is the interface's, or 0 if there is none.
	Index     int
	Userspace bool
	// Answered lists the probed peers with which a handshake has succeeded. They know this key, and packets pass both ways.
	Answered []PublicKey
}

// controller is how either kind of device is read and changed.
type controller interface {
	Device(name string) (*wgtypes.Device, error)
	ConfigureDevice(name string, config wgtypes.Config) error
	Close() error
}

func peersOf(device *wgtypes.Device) Peers {
	peers := make(Peers, len(device.Peers))
	for _, found := range device.Peers {
		peer := Peer{Probe: found.PersistentKeepaliveInterval > 0}
		// A preshared key ends the peer's traffic. Without an endpoint it differs from what is wanted, and is set again.
		if found.Endpoint != nil && found.PresharedKey == (wgtypes.Key{}) {
			endpoint := found.Endpoint.AddrPort()
			peer.Endpoint = netip.AddrPortFrom(endpoint.Addr().Unmap(), endpoint.Port())
		}
		for _, allowed := range found.AllowedIPs {
			block, _ := netipx.FromStdIPNet(&allowed)
			peer.Blocks = append(peer.Blocks, block)
		}
		slices.SortFunc(peer.Blocks, netip.Prefix.Compare)
		peers[found.PublicKey] = peer
	}
	return peers
}

// differences names only what must change, since a peer's packets are dropped while its blocks are replaced.
func differences(have, want Peers) (changes []wgtypes.PeerConfig) {
	for key := range have {
		if _, wanted := want[key]; !wanted {
			changes = append(changes, wgtypes.PeerConfig{PublicKey: key, Remove: true})
		}
	}
	for key, peer := range want {
		old := have[key]
		sameBlocks := slices.Equal(old.Blocks, peer.Blocks)
		if sameBlocks && old.Endpoint == peer.Endpoint && old.Probe == peer.Probe {
			continue
		}
		change := wgtypes.PeerConfig{PublicKey: key, ReplaceAllowedIPs: !sameBlocks, PersistentKeepaliveInterval: new(time.Duration(0))}
		if peer.Probe {
			change.PersistentKeepaliveInterval = new(probePeriod)
		}
		if old.Endpoint != peer.Endpoint {
			change.Endpoint = net.UDPAddrFromAddrPort(peer.Endpoint)
			change.PresharedKey = &wgtypes.Key{}
		}
		if !sameBlocks {
			for _, block := range peer.Blocks {
				change.AllowedIPs = append(change.AllowedIPs, *netipx.PrefixIPNet(block))
			}
		}
		changes = append(changes, change)
	}
	return changes
}
