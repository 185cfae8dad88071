package table

import (
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"unsafe"

	"github.com/shoenig/test/must"
)

type row struct{ id, group string }

const byGroup = "group"

func groupKey(r *row) []byte {
	if r.group == "" {
		return nil
	}
	return []byte(r.group + "/" + r.id)
}

var rows = New("rows", Indexes[row]{ByID: func(r *row) []byte { return []byte(r.id) }, byGroup: groupKey})

// word makes keys that are often prefixes of each other, on both sides of an entry's head.
func word(random *rand.Rand, longest int) string {
	var text []byte
	for range random.IntN(longest + 1) {
		text = append(text, "\x00\x00\x01\xff"[random.IntN(4)])
	}
	return string(text)
}

// checkAgainst compares every way to read a version with a map by primary key.
func checkAgainst(t *testing.T, random *rand.Rand, txn *Txn, model map[string]*row) {
	t.Helper()
	grouped := map[string]*row{}
	for _, r := range model {
		if key := groupKey(r); key != nil {
			grouped[string(key)] = r
		}
	}
	for index, want := range map[string]map[string]*row{ByID: model, byGroup: grouped} {
		must.Eq(t, len(want), rows.Len(txn, index))
		keys := slices.Sorted(maps.Keys(want))
		for range 20 {
			prefix, first := word(random, 3), word(random, 5)
			var all, from, upTo []*row
			for _, key := range keys {
				if strings.HasPrefix(key, prefix) {
					all = append(all, want[key])
				}
				if key >= first {
					from = append(from, want[key])
				}
				if key <= first {
					upTo = append(upTo, want[key])
				}
			}
			must.True(t, want[first] == rows.Find(txn, index, []byte(first)))
			must.True(t, slices.Equal(all, slices.Collect(rows.Scan(txn, index, []byte(prefix)))))
			must.True(t, slices.Equal(from, slices.Collect(rows.From(txn, index, []byte(first), false))))
			slices.Reverse(upTo)
			must.True(t, slices.Equal(upTo, slices.Collect(rows.From(txn, index, []byte(first), true))))
		}
	}
}

func TestEveryVersionStaysAsItWas(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	versions, models := []*Txn{{}}, []map[string]*row{{}}
	for i := range 40 {
		txn, model := versions[i].Begin(), maps.Clone(models[i])
		txn.TrackChanges()
		for range 200 {
			r := &row{word(random, 11), word(random, 2)}
			if model[r.id] != nil && random.IntN(2) == 0 {
				rows.Remove(txn, r)
				delete(model, r.id)
				continue
			}
			rows.Insert(txn, r)
			model[r.id] = r
		}
		replayed := maps.Clone(models[i])
		for _, change := range txn.Changes() {
			if before, ok := change.Before.(*row); ok {
				must.True(t, replayed[before.id] == before)
				delete(replayed, before.id)
			}
			if after, ok := change.After.(*row); ok {
				must.Nil(t, replayed[after.id])
				replayed[after.id] = after
			}
		}
		must.True(t, maps.Equal(model, replayed))
		versions, models = append(versions, txn.Commit()), append(models, model)
	}
	for i, version := range versions {
		checkAgainst(t, random, version, models[i])
	}

	last, loaded := models[len(models)-1], new(Txn).Begin()
	must.NoError(t, rows.Load(loaded, slices.Collect(maps.Values(last))))
	checkAgainst(t, random, loaded, last)
}

func TestAScanDoesNotSeeItsOwnWrites(t *testing.T) {
	txn := new(Txn).Begin()
	for i := range 200 {
		rows.Insert(txn, &row{id: string(rune('0' + i))})
	}
	want := slices.Collect(rows.Scan(txn, ByID, nil))
	var seen []*row
	for r := range rows.Scan(txn, ByID, nil) {
		seen = append(seen, r)
		rows.Remove(txn, r)
		for inner := range rows.Scan(txn, ByID, []byte(r.id)) {
			t.Fatalf("%v is removed", inner)
		}
		rows.Insert(txn, &row{id: r.id + "+"})
	}
	must.True(t, slices.Equal(want, seen))
	must.Eq(t, len(want), rows.Len(txn, ByID))
}

// Several levels of the array fill up, empty and fill again, beside versions that must stay as they are.
func TestPlacesAreReusedAndEmptyBranchesDropped(t *testing.T) {
	const count = branchSize*branchSize*2 + 5
	random := rand.New(rand.NewPCG(3, 4))
	values := make([]int, count)
	var a array
	a.detach()
	for i := range values {
		must.Eq(t, place(i), a.add(unsafe.Pointer(&values[i])))
	}
	before := a
	a.detach()
	freed := random.Perm(count)[:count/2]
	for _, i := range freed {
		a.set(place(i), nil)
	}
	slices.Sort(freed)
	for _, i := range append(freed, count) {
		added := unsafe.Pointer(new(int))
		must.Eq(t, place(i), a.add(added))
		must.True(t, added == a.get(place(i)))
	}
	for _, i := range random.Perm(count + 1) {
		a.set(place(i), nil)
	}
	must.Nil(t, a.root)
	must.Eq(t, 0, a.add(unsafe.Pointer(new(int))))
	for i := range values {
		must.True(t, unsafe.Pointer(&values[i]) == before.get(place(i)))
	}
}

func TestAWriteThatChangesNoKeyCopiesNoIndex(t *testing.T) {
	txn := new(Txn).Begin()
	for i := range 2000 {
		rows.Insert(txn, &row{strconv.Itoa(i), "group"})
	}
	before := txn.Commit()
	txn = before.Begin()
	changed := &row{"1000", "group"}
	rows.Insert(txn, changed)
	must.True(t, slices.Equal(before.trees, txn.trees))
	must.True(t, changed == rows.Find(txn, byGroup, groupKey(changed)))
	must.True(t, changed != rows.Find(before, byGroup, groupKey(changed)))
}

func TestAScanDoesNotSeeRowsThatReplaceItsOwn(t *testing.T) {
	txn := new(Txn).Begin()
	last := &row{id: "b"}
	rows.Insert(txn, &row{id: "a"})
	rows.Insert(txn, last)
	var seen *row
	for seen = range rows.Scan(txn, ByID, nil) {
		rows.Insert(txn, &row{id: "b"})
	}
	must.True(t, seen == last)
}

func TestLoadRefusesARowTwice(t *testing.T) {
	must.ErrorContains(t, rows.Load(new(Txn).Begin(), []*row{{id: "a"}, {id: "a"}}), "2 rows of rows have 1 keys")
}
