package ledger

import (
	"fmt"
	"slices"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Account is the sum of the charges on one node. The zero value is empty.
type Account struct {
	used   Amounts
	items  []Item  // sorted
	shares []Share // sorted, once for each holder
}

// Count returns the account of a node whose unreleased allocations are holders.
func Count(holders []*structs.Allocation) Account {
	var account Account
	for _, alloc := range holders {
		var predecessor *structs.Allocation
		if alloc.WaitsFor != "" {
			if i := slices.IndexFunc(holders, func(h *structs.Allocation) bool { return h.ID == alloc.WaitsFor }); i >= 0 {
				predecessor = holders[i]
			}
		}
		account.Add(ChargeAfter(alloc, predecessor))
	}
	return account
}

// Clone returns an account that can change without affecting a.
func (a *Account) Clone() Account {
	return Account{slices.Clone(a.used), cloneWithRoom(a.items, 1), cloneWithRoom(a.shares, 1)}
}

// cloneWithRoom spares a copy that is about to grow a second allocation.
func cloneWithRoom[S ~[]E, E any](s S, room int) S {
	if len(s) == 0 {
		return nil
	}
	return append(make(S, 0, len(s)+room), s...)
}

// Used returns how much of a row is taken.
func (a *Account) Used(row Row) int64 { return a.used.Of(row) }

// Holds reports whether an item is taken.
func (a *Account) Holds(item Item) bool {
	_, held := slices.BinarySearchFunc(a.items, item, Item.compare)
	return held
}

// Add books a charge without checking it.
func (a *Account) Add(charge Charge) {
	if a.used == nil {
		a.used = slices.Grow(a.used, len(charge.Amounts))
	}
	a.items = slices.Grow(a.items, len(charge.Items))
	for _, amount := range charge.Amounts {
		a.used = a.used.plus(amount.Row, amount.Quantity)
	}
	for _, item := range charge.Items {
		i, _ := slices.BinarySearchFunc(a.items, item, Item.compare)
		a.items = slices.Insert(a.items, i, item)
	}
	for _, share := range charge.Shares {
		i, held := slices.BinarySearchFunc(a.shares, share, Share.compare)
		a.shares = slices.Insert(a.shares, i, share)
		if !held {
			a.used = a.used.plusShare(share, 1)
		}
	}
}

// Remove undoes Add.
func (a *Account) Remove(charge Charge) {
	for _, amount := range charge.Amounts {
		a.used = a.used.plus(amount.Row, -amount.Quantity)
	}
	for _, item := range charge.Items {
		if i, held := slices.BinarySearchFunc(a.items, item, Item.compare); held {
			a.items = slices.Delete(a.items, i, i+1)
		}
	}
	for _, share := range charge.Shares {
		if i, held := slices.BinarySearchFunc(a.shares, share, Share.compare); held {
			a.shares = slices.Delete(a.shares, i, i+1)
			if !a.hasShare(share) {
				a.used = a.used.plusShare(share, -1)
			}
		}
	}
}

func (a *Account) hasShare(share Share) bool {
	_, held := slices.BinarySearchFunc(a.shares, share, Share.compare)
	return held
}

// appendCost appends what adding a charge would add to each row.
func (a *Account) appendCost(cost Amounts, charge Charge) Amounts {
	cost = append(cost, charge.Amounts...)
	for _, share := range charge.Shares {
		if !a.hasShare(share) {
			cost = cost.plusShare(share, 1)
		}
	}
	return cost
}

// Short returns the first row in which the limits leave no room for a charge. Rows
// that the charge leaves alone do not matter, even if they are over their limit.
func (a *Account) Short(limits Limits, charge Charge) (Row, bool) {
	cost := charge.Amounts
	if len(charge.Shares) > 0 {
		cost = a.appendCost(make(Amounts, 0, 10), charge) // on the stack
	}
	for _, amount := range cost {
		if amount.Quantity > limits.Limit(amount.Row)-a.Used(amount.Row) {
			return amount.Row, true
		}
	}
	return Row{}, false
}

// Book adds a charge if the node has room for all of it.
func (a *Account) Book(node *structs.Node, charge Charge) error {
	if row, short := a.Short(NodeLimits{node}, charge); short {
		return fmt.Errorf("node %s has too little of %s", node.ID, row)
	}
	for i, item := range charge.Items {
		if a.Holds(item) || slices.Contains(charge.Items[:i], item) {
			return fmt.Errorf("%s is taken on node %s", item, node.ID)
		}
	}
	a.Add(charge)
	return nil
}

// Equal reports whether two accounts hold the same.
func (a *Account) Equal(b *Account) bool {
	differs := func(amount Amount) bool { return b.Used(amount.Row) != amount.Quantity }
	return len(a.used) == len(b.used) && !slices.ContainsFunc(a.used, differs) && slices.Equal(a.items, b.items) &&
		slices.Equal(a.shares, b.shares)
}
