package ledger

import (
	"iter"
	"math"
	"slices"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Row is one counter of an account.
type Row struct {
	Kind Kind
	Of   string // which network or plugin, for a kind that has several rows
}

func (r Row) String() string {
	if r.Of == "" {
		return Kinds[r.Kind].Name
	}
	return Kinds[r.Kind].Name + " of " + Kinds[r.Kind].Of + " " + r.Of
}

// Unlimited is the limit of a row whose size is not known.
const Unlimited = math.MaxInt64

// Limits bounds the rows of an account.
type Limits interface{ Limit(Row) int64 }

// NodeLimits are the Limits of a node's account.
type NodeLimits struct{ Node *structs.Node }

// Limit implements Limits.
func (n NodeLimits) Limit(row Row) int64 { return Limit(n.Node, row) }

// Limit returns how much of a row the node offers to allocations.
func Limit(node *structs.Node, row Row) int64 { return Kinds[row.Kind].limit(node, row.Of) }

// Offered yields each row that a node gives out and knows the size of, with that size.
func Offered(node *structs.Node) iter.Seq2[Row, int64] {
	return func(yield func(Row, int64) bool) {
		for i := range kindCount {
			kind := (CPU + i) % kindCount // A report begins with what every node has.
			spec := &Kinds[kind]
			if spec.rows == nil {
				continue
			}
			sizeOf := spec.limit
			if spec.reported != nil {
				sizeOf = spec.reported
			}
			for _, of := range spec.rows(node) {
				size := sizeOf(node, of)
				if size != Unlimited && !yield(Row{kind, of}, max(size, 0)) {
					return
				}
			}
		}
	}
}

// Amount is a quantity of one row.
type Amount struct {
	Row      Row
	Quantity int64
}

// Amounts has at most one entry a row. It is short enough to search.
type Amounts []Amount

// Of returns the quantity of a row.
func (a Amounts) Of(row Row) int64 {
	if i := a.find(row); i >= 0 {
		return a[i].Quantity
	}
	return 0
}

func (a Amounts) find(row Row) int {
	for i := range a {
		if a[i].Row == row {
			return i
		}
	}
	return -1
}

func (a Amounts) plus(row Row, quantity int64) Amounts {
	i := a.find(row)
	switch {
	case i < 0 && quantity != 0:
		return append(a, Amount{row, quantity})
	case i < 0:
		return a
	}
	a[i].Quantity += quantity
	if a[i].Quantity == 0 {
		return slices.Delete(a, i, i+1)
	}
	return a
}
