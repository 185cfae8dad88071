package overlay

import (
	"fmt"
	"slices"

	"github.com/berth-scheduler/berth/client/internal/network/wireguard"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const keysName = "cluster-network-keys"

// keyring has the node's private keys. It is saved apart from all else, and replaced, never changed.
type keyring struct {
	// Joined is that of the topology for which the keys were made.
	Joined uint64
	Keys   []ownKey
}

type ownKey struct {
	Generation structs.Generation
	Private    wireguard.PrivateKey
	// Used is set once a device has had the key. Only then do other nodes hear of it.
	Used bool
}

func (k keyring) find(g structs.Generation) (ownKey, bool) {
	i := slices.IndexFunc(k.Keys, func(key ownKey) bool { return key.Generation == g })
	if i < 0 {
		return ownKey{}, false
	}
	return k.Keys[i], true
}

// renewKeys makes the target's key, and forgets those of tunnels that are gone. A node that was purged keeps none.
func (o *Overlay) renewKeys() error {
	t := o.state.Topology
	tunnels, next := t.tunnels(), keyring{Joined: t.Joined}
	for _, key := range o.keys.Keys {
		if o.keys.Joined == t.Joined && tunnels.Has(key.Generation) {
			next.Keys = append(next.Keys, key)
		}
	}
	if len(tunnels.Generations) > 0 && tunnels.Target() != structs.GenerationVXLAN {
		if _, found := next.find(tunnels.Target()); !found {
			private, err := wireguard.NewPrivateKey()
			if err != nil {
				return err
			}
			next.Keys = append(next.Keys, ownKey{Generation: tunnels.Target(), Private: private})
		}
	}
	return o.replaceKeys(next)
}

func (o *Overlay) markUsed(g structs.Generation) error {
	next := keyring{o.keys.Joined, slices.Clone(o.keys.Keys)}
	for i := range next.Keys {
		next.Keys[i].Used = next.Keys[i].Used || next.Keys[i].Generation == g
	}
	return o.replaceKeys(next)
}

// replaceKeys saves them before anything uses them.
func (o *Overlay) replaceKeys(next keyring) error {
	if slices.Equal(next.Keys, o.keys.Keys) {
		return nil
	}
	if err := o.keyStore.Save(keysName, &next); err != nil {
		return fmt.Errorf("cannot save the node's WireGuard keys (%w): make room in the client's state directory", err)
	}
	o.keys = next
	return nil
}

// ends returns the tunnels in which the node is ready for its peers.
func (o *Overlay) ends() structs.TunnelEnds {
	ends := structs.TunnelEnds{VXLAN: o.state.Tunnel != ""}
	for _, key := range o.keys.Keys {
		// No allocation would ever come to a deferred node that waited for its device.
		if (key.Used || o.deferred) && o.keys.Joined == o.state.Topology.Joined {
			ends.Keys = append(ends.Keys, structs.TunnelKey{Generation: key.Generation, Public: key.Private.Public()})
		}
	}
	return ends
}
