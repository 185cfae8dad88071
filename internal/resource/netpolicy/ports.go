package netpolicy

import (
	"math"
	"slices"
)

const maxPort = math.MaxUint16

// Ports is what may be called: everything, or the listed ports of TCP, UDP and SCTP. The zero value is nothing.
type Ports struct {
	All  bool     // every port, and protocols without ports
	List []uint16 // sorted and shared; nil with All
}

// Has reports whether a port is among them. Port 0 stands for a protocol without ports, such as ICMP.
func (p Ports) Has(port uint16) bool { return p.All || slices.Contains(p.List, port) }

// None reports whether nothing may be called.
func (p Ports) None() bool { return !p.All && len(p.List) == 0 }

// Equal reports whether both hold the same.
func (p Ports) Equal(q Ports) bool { return p.All == q.All && slices.Equal(p.List, q.List) }

// Union returns what is in either.
func (p Ports) Union(q Ports) Ports {
	if p.All || q.All {
		return Ports{All: true}
	}
	list := slices.Concat(p.List, q.List)
	slices.Sort(list)
	return Ports{List: slices.Compact(list)}
}

// Intersect returns what is in both.
func (p Ports) Intersect(q Ports) Ports {
	switch {
	case p.All:
		return q
	case q.All:
		return p
	}
	return Ports{List: slices.DeleteFunc(slices.Clone(p.List), func(port uint16) bool { return !q.Has(port) })}
}
