package place

import (
	"slices"

	structs "github.com/berth-scheduler/berth/nomad-structs"
	"github.com/berth-scheduler/berth/scheduler/internal/match"
)

// maxPins bounds the references by which nodes are looked up. Jobs that name others examine each node.
const maxPins = 8

// pin is a constraint that a unique reference, such as a node's name, has one value.
type pin struct{ reference, value string }

// pins has the IDs of the nodes by their value for one reference.
type pins map[string][]string

func (p pins) add(node *structs.Node, reference string) {
	if value, found := match.Value(node, reference); found {
		p[value] = append(p[value], node.ID)
	}
}

func (p pins) remove(node *structs.Node, reference string) {
	value, found := match.Value(node, reference)
	if !found {
		return
	}
	p[value] = slices.DeleteFunc(p[value], func(id string) bool { return id == node.ID })
	if len(p[value]) == 0 {
		delete(p, value)
	}
}

// repin follows the replacement of a node, either of which may be nil.
func (c *Cluster) repin(before, now *structs.Node) {
	for reference, known := range c.pins {
		if before != nil {
			known.remove(before, reference)
		}
		if now != nil {
			known.add(now, reference)
		}
	}
}

// pinnedBy returns the IDs of the only nodes that can pass a filter, if it names them.
func (c *Cluster) pinnedBy(f *filter) (nodeIDs []string, pinned bool) {
	reference := f.pin.reference
	known := c.pins[reference]
	if known == nil {
		if reference == "" || len(c.pins) >= maxPins {
			return nil, false
		}
		known = pins{}
		for _, entry := range c.nodes {
			known.add(entry.node, reference)
		}
		if c.pins == nil {
			c.pins = map[string]pins{}
		}
		c.pins[reference] = known
	}
	return known[f.pin.value], true
}

func pinOf(constraints []*structs.Constraint) pin {
	for _, c := range constraints {
		if match.Pins(c.LTarget, c.Operand, c.RTarget) {
			return pin{c.LTarget, c.RTarget}
		}
	}
	return pin{}
}
