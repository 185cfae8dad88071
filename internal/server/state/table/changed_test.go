package table

import (
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"github.com/shoenig/test/must"
)

func TestChangedFindsJustTheDifferencesBetweenAnyTwoVersions(t *testing.T) {
	type row struct{ id int }
	rows := New("changed", Indexes[row]{ByID: func(r *row) []byte { return []byte(strconv.Itoa(r.id)) }})
	random, versions := rand.New(rand.NewPCG(1, 2)), []*Txn{{}}
	for range 60 {
		txn := versions[len(versions)-1].Begin()
		for range random.IntN(80) {
			next := &row{random.IntN(3000)}
			if old := rows.Get(txn, []byte(strconv.Itoa(next.id))); old != nil && random.IntN(2) == 0 {
				rows.Remove(txn, old)
			} else {
				rows.Insert(txn, next)
			}
		}
		versions = append(versions, txn.Commit())
	}
	var seen Seen[row]
	known := map[*row]bool{}
	for range 200 {
		txn := versions[random.IntN(len(versions))]
		rows.Changed(&seen, txn, func(r *row) { known[r] = !known[r] })
		maps.DeleteFunc(known, func(_ *row, has bool) bool { return !has })
		want := slices.Collect(rows.Scan(txn, ByID, nil))
		must.Eq(t, len(want), len(known))
		must.False(t, slices.ContainsFunc(want, func(r *row) bool { return !known[r] }))
		rows.Changed(&seen, txn, func(*row) { t.Fatal("a version differs from itself") })
	}
}
