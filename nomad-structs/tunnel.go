package structs

import (
	"encoding/base64"
	"slices"
)

// A Generation names one tunnel of the cluster network. Each but GenerationVXLAN is
// a WireGuard tunnel, for which every node makes a key of its own.
type Generation uint64

// GenerationVXLAN is the tunnel without keys.
const GenerationVXLAN Generation = 0

// TunnelSlots is how many WireGuard tunnels a node can have at once.
const TunnelSlots = 2

// Slot says which of its devices and ports a node uses for a WireGuard tunnel. The first generation has slot 0.
func (g Generation) Slot() int { return int((g - 1) % TunnelSlots) }

// firstTunnelPort and the one after it are WireGuard's. Its usual port is left to the operator's own tunnels.
const firstTunnelPort = 4649

// Port returns the UDP port of a WireGuard tunnel, which is the same on all nodes.
func (g Generation) Port() uint16 { return firstTunnelPort + uint16(g.Slot()) }

// Tunnels says which tunnels the nodes keep. A change of keys or of the backend adds one,
// to which each pair of nodes moves once it works for them. The others go when all have moved.
type Tunnels struct {
	// Generations ends with the one that is to carry all traffic.
	Generations []Generation
	// Newest is the highest there has been, and KeysMade is when it began, in Unix nanoseconds.
	Newest   Generation
	KeysMade int64
	// Change counts the times that another tunnel became the target.
	Change uint64
}

// TunnelsOf returns those of a cluster network whose backend has never changed. It may be nil.
func TunnelsOf(network *ClusterNetwork) Tunnels {
	if network != nil && network.Backend == ClusterBackendVXLAN {
		return Tunnels{Generations: []Generation{GenerationVXLAN}}
	}
	return Tunnels{}
}

// Has reports whether the nodes keep a tunnel.
func (t Tunnels) Has(g Generation) bool { return slices.Contains(t.Generations, g) }

// Target returns the tunnel that is to carry all traffic. There must be one.
func (t Tunnels) Target() Generation { return t.Generations[len(t.Generations)-1] }

// Changing reports whether traffic is moving from one tunnel to another.
func (t Tunnels) Changing() bool { return len(t.Generations) > 1 }

// Encrypted reports whether all traffic between nodes is.
func (t Tunnels) Encrypted() bool { return len(t.Generations) > 0 && !t.Has(GenerationVXLAN) }

// TunnelKey is a node's public key in one generation.
type TunnelKey struct {
	Generation Generation
	Public     [32]byte
}

// String returns the key as the program wg shows it.
func (k TunnelKey) String() string { return base64.StdEncoding.EncodeToString(k.Public[:]) }

// TunnelEnds says in which tunnels a node can be reached.
type TunnelEnds struct {
	Keys  []TunnelKey `json:",omitempty"` // at most one for each slot
	VXLAN bool        `json:",omitempty"`
}

// Key returns the node's key in a generation.
func (e TunnelEnds) Key(g Generation) (TunnelKey, bool) {
	for _, key := range e.Keys {
		if key.Generation == g {
			return key, true
		}
	}
	return TunnelKey{}, false
}

// Equal reports whether both say the same.
func (e TunnelEnds) Equal(other TunnelEnds) bool {
	return e.VXLAN == other.VXLAN && slices.Equal(e.Keys, other.Keys)
}

// MaxUnmoved bounds TunnelReport.Unmoved.
const MaxUnmoved = 64

// TunnelReport is what a node says of its tunnels.
type TunnelReport struct {
	Ends TunnelEnds
	// Userspace is set if wireguard-go stands in for the kernel.
	Userspace bool
	// Change is the last one for which the node has moved all traffic to the target, but for that to the nodes in Unmoved.
	Change  uint64
	Unmoved []string
	// MoreUnmoved is set if that list is cut short.
	MoreUnmoved bool
}

// Equal reports whether both say the same.
func (r TunnelReport) Equal(other TunnelReport) bool {
	return r.Ends.Equal(other.Ends) && r.Userspace == other.Userspace &&
		r.Change == other.Change && slices.Equal(r.Unmoved, other.Unmoved) && r.MoreUnmoved == other.MoreUnmoved
}
