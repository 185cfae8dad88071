package ledger

import (
	"fmt"
	"slices"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Account is the sum of the claims on one node. The zero value is empty.
type Account struct {
	used   Amounts
	units  []Unit  // sorted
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
		account.Add(Charge(alloc, predecessor))
	}
	return account
}

// Clone returns an account that can change without affecting a.
func (a *Account) Clone() Account {
	return Account{slices.Clone(a.used), cloneWithRoom(a.units, 1), cloneWithRoom(a.shares, 1)}
}

// cloneWithRoom spares a copy that is about to grow a second allocation.
func cloneWithRoom[S ~[]E, E any](s S, room int) S {
	if len(s) == 0 {
		return nil
	}
	return append(make(S, 0, len(s)+room), s...)
}

// Used returns how much of a row is claimed.
func (a *Account) Used(row Row) int64 { return a.used.Of(row) }

// Holds reports whether a unit is claimed.
func (a *Account) Holds(unit Unit) bool {
	_, held := slices.BinarySearchFunc(a.units, unit, Unit.Compare)
	return held
}

// Add books a claim without checking it.
func (a *Account) Add(claim Claim) {
	for _, amount := range claim.Amounts {
		a.used = a.used.plus(amount.Row, amount.Quantity)
	}
	for _, unit := range claim.Units {
		i, _ := slices.BinarySearchFunc(a.units, unit, Unit.Compare)
		a.units = slices.Insert(a.units, i, unit)
	}
	for _, share := range claim.Shares {
		i, held := slices.BinarySearchFunc(a.shares, share, Share.compare)
		a.shares = slices.Insert(a.shares, i, share)
		if !held {
			a.used = a.used.plusShare(share, 1)
		}
	}
}

// Remove undoes Add.
func (a *Account) Remove(claim Claim) {
	for _, amount := range claim.Amounts {
		a.used = a.used.plus(amount.Row, -amount.Quantity)
	}
	for _, unit := range claim.Units {
		if i, held := slices.BinarySearchFunc(a.units, unit, Unit.Compare); held {
			a.units = slices.Delete(a.units, i, i+1)
		}
	}
	for _, share := range claim.Shares {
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

// appendCost appends what adding a claim would add to each row.
func (a *Account) appendCost(cost Amounts, claim Claim) Amounts {
	cost = append(cost, claim.Amounts...)
	for _, share := range claim.Shares {
		if !a.hasShare(share) {
			cost = cost.plusShare(share, 1)
		}
	}
	return cost
}

// Short returns the first row in which the node has no room for a claim. Rows
// that the claim leaves alone do not matter, even if they are over their limit.
func (a *Account) Short(node *structs.Node, claim Claim) (Row, bool) {
	cost := claim.Amounts
	if len(claim.Shares) > 0 {
		cost = a.appendCost(make(Amounts, 0, 10), claim) // on the stack
	}
	for _, amount := range cost {
		if amount.Quantity > Limit(node, amount.Row)-a.Used(amount.Row) {
			return amount.Row, true
		}
	}
	return Row{}, false
}

// Book adds a claim if the node has room for all of it.
func (a *Account) Book(node *structs.Node, claim Claim) error {
	if row, short := a.Short(node, claim); short {
		return fmt.Errorf("node %s has too little of %s", node.ID, row)
	}
	for i, unit := range claim.Units {
		if a.Holds(unit) || slices.Contains(claim.Units[:i], unit) {
			return fmt.Errorf("%s is taken on node %s", unit, node.ID)
		}
	}
	a.Add(claim)
	return nil
}

// Equal reports whether two accounts hold the same.
func (a *Account) Equal(b *Account) bool {
	differs := func(amount Amount) bool { return b.Used(amount.Row) != amount.Quantity }
	return len(a.used) == len(b.used) && !slices.ContainsFunc(a.used, differs) && slices.Equal(a.units, b.units) &&
		slices.Equal(a.shares, b.shares)
}

func (r Row) String() string {
	return [...]string{
		Addresses: "addresses on ", CPU: "cpu", Memory: "memory", Disk: "disk",
		ENIs: "ENIs", Slots: "attachment slots", PluginSlots: "slots of plugin ", Allocs: "room for allocations",
	}[r.Kind] + r.Network
}
