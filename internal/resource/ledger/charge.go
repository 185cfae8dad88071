package ledger

import (
	"slices"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// AmountsOf returns the rows that resources draw on. Addresses come first, so
// that they are the shortage reported wherever they are one.
func AmountsOf(resources *structs.AllocatedResources) Amounts {
	return amountsIn(make(Amounts, 0, len(resources.Addressed)+4), resources)
}

// amountsIn is AmountsOf with an empty buffer to fill.
func amountsIn(amounts Amounts, resources *structs.AllocatedResources) Amounts {
	for _, mode := range resources.Addressed {
		amounts = amounts.plus(Row{Addresses, mode}, 1)
	}
	for kind := range kindCount {
		var quantity int64
		if spec := &Kinds[kind]; spec.asked != nil {
			quantity = spec.asked(resources)
		} else if spec.items != nil {
			quantity = int64(len(spec.items.heldIn(resources)))
		}
		if quantity != 0 {
			amounts = append(amounts, Amount{Row{Kind: kind}, quantity})
		}
	}
	return amounts.plusBandwidth(resources)
}

// Charge is what one allocation holds.
type Charge struct {
	Amounts Amounts
	Items   []Item
	Shares  []Share
}

// ChargeOf returns all that an allocation needs in order to run or, once it is
// vacated, what is still attached.
func ChargeOf(alloc *structs.Allocation) Charge { return chargeIn(make(Amounts, 0, usualRows), alloc) }

// usualRows sizes the buffer of a charge. ChargeOf and ChargeAfter are inlined, so it is on the stack of most callers.
const usualRows = 5

func chargeIn(buffer Amounts, alloc *structs.Allocation) Charge {
	if alloc.Vacated {
		return Charge{}.WithAttachments(alloc)
	}
	return Charge{Amounts: amountsIn(buffer, alloc.Resources), Items: ItemsOf(alloc)}.WithAttachments(alloc)
}

// Beyond returns the part of c that other does not cover.
func (c Charge) Beyond(other Charge) Charge {
	excess := Charge{Shares: c.Shares} // a second holder costs nothing
	for _, amount := range c.Amounts {
		excess.Amounts = excess.Amounts.plus(amount.Row, max(0, amount.Quantity-other.Amounts.Of(amount.Row)))
	}
	for _, item := range c.Items {
		if !slices.Contains(other.Items, item) {
			excess.Items = append(excess.Items, item)
		}
	}
	return excess
}

// ChargeAfter returns what an allocation costs its node now. While it waits for
// predecessor on the same node the two never run together, so it pays only for
// what it needs beyond that. predecessor may be nil.
func ChargeAfter(alloc, predecessor *structs.Allocation) Charge {
	return chargeAfterIn(make(Amounts, 0, usualRows), alloc, predecessor)
}

func chargeAfterIn(buffer Amounts, alloc, predecessor *structs.Allocation) Charge {
	if predecessor == nil || predecessor.NodeID != alloc.NodeID {
		return chargeIn(buffer, alloc)
	}
	return chargeIn(buffer, alloc).Beyond(ChargeOf(predecessor))
}
