package state

import (
	"bytes"
	"encoding/binary"
	"iter"
	"slices"
	"strings"
	"testing"

	"github.com/shoenig/test/must"
	"pgregory.net/rapid"

	"github.com/berth-scheduler/berth/internal/base/uuid"
	"github.com/berth-scheduler/berth/internal/server/state/table"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

var (
	someName = rapid.StringMatching(`[ab][ab-]{0,2}`)
	// someID has the bytes at which a bound on keys may go wrong.
	someID = rapid.Custom(func(t *rapid.T) string {
		return uuid.Format([16]byte(rapid.SliceOfN(rapid.SampledFrom([]byte{0, 1, 0xfe, 0xff}), 16, 16).Draw(t, "id")))
	})
	someIndex = rapid.Uint64Range(254, 258)
)

func snapshotAfter(write func(*table.Txn)) *Snapshot {
	txn := new(table.Txn).Begin()
	write(txn)
	return &Snapshot{txn: txn.Commit()}
}

func drawScope(t *rapid.T) (Scope, func(string) bool) {
	hidden := someName.Draw(t, "hidden")
	scope := Scope{rapid.OneOf(rapid.Just(AllNamespaces), someName).Draw(t, "scope"), func(name string) bool { return name != hidden }}
	return scope, func(name string) bool {
		return name != hidden && (scope.Namespace == name || scope.Namespace == AllNamespaces)
	}
}

// checkPager compares a pager with the sorted rows: from the start, from each row, and from another place.
func checkPager[T any](t *rapid.T, pager Pager[*T], rows iter.Seq[*T], at func(*T) Position, elsewhere Position) {
	positions := func(rows iter.Seq[*T]) (all []Position) {
		for row := range rows {
			all = append(all, at(row))
		}
		return all
	}
	all := positions(rows)
	for _, direction := range []int{1, -1} {
		slices.SortFunc(all, func(a, b Position) int { return direction * a.Compare(b) })
		for _, from := range append([]Position{{}, elsewhere}, all...) {
			want := slices.DeleteFunc(slices.Clone(all), func(p Position) bool { return from != Position{} && direction*p.Compare(from) < 0 })
			got := positions(pager(Cursor{from, direction < 0}))
			if !slices.Equal(want, got) {
				t.Fatalf("from %v in direction %d:\nwant %v\ngot  %v", from, direction, want, got)
			}
		}
	}
}

func TestPagesByName(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := snapshotAfter(func(txn *table.Txn) {
			for range rapid.IntRange(0, 30).Draw(t, "rows") {
				volumes.Insert(txn, &structs.CSIVolume{Namespace: someName.Draw(t, "namespace"), ID: someName.Draw(t, "name")})
				NodePools.Insert(txn, &structs.NodePool{Name: someName.Draw(t, "pool")})
				nodes.Insert(txn, &NodeRecord{Node: &structs.Node{ID: someID.Draw(t, "node")}})
			}
		})
		scope, covers := drawScope(t)
		prefix := rapid.SampledFrom([]string{"", "a", "b-", "f", "ff", "000"}).Draw(t, "prefix")
		checkPager(t, s.VolumesByName(scope, prefix),
			where(volumes.Scan(s.txn, byID, nil), func(v *structs.CSIVolume) bool { return covers(v.Namespace) && strings.HasPrefix(v.ID, prefix) }),
			func(v *structs.CSIVolume) Position { return Position{0, v.Namespace, v.ID} },
			Position{0, someName.Draw(t, "from"), someName.Draw(t, "from")})
		checkPager(t, NodePools.ByName(s, scope, prefix), s.NodePools(prefix),
			func(p *structs.NodePool) Position { return Position{ID: p.Name} }, Position{ID: someName.Draw(t, "from")})
		checkPager(t, s.NodesByID(prefix), s.Nodes(prefix),
			func(n *structs.Node) Position { return Position{ID: n.ID} }, Position{ID: someID.Draw(t, "from")})
	})
}

func TestPagesByCreation(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := snapshotAfter(func(txn *table.Txn) {
			var stored []*structs.Allocation
			for _, id := range rapid.SliceOfNDistinct(someID, 0, 40, rapid.ID).Draw(t, "ids") {
				namespace, index := someName.Draw(t, "namespace"), someIndex.Draw(t, "index")
				status := rapid.SampledFrom([]string{structs.EvalStatusBlocked, structs.EvalStatusComplete}).Draw(t, "status")
				evals.Insert(txn, &structs.Evaluation{ID: id, Namespace: namespace, CreateIndex: index, Status: status})
				job := rapid.SampledFrom([]string{"a", "ab"}).Draw(t, "job")
				stored = append(stored, &structs.Allocation{ID: id, Namespace: namespace, JobID: job, CreateIndex: index})
				allocs.Insert(txn, stored[len(stored)-1])
			}
			cut := rapid.IntRange(0, len(stored)).Draw(t, "cut")
			joinCohorts(txn, slices.Values(stored[:cut]))
			joinCohorts(txn, slices.Values(stored[cut:]))
			for _, alloc := range stored[:cut/2] {
				allocs.Remove(txn, alloc)
			}
			leaveCohorts(txn, slices.Values(stored[:cut/2]))
		})
		scope, covers := drawScope(t)
		from := Position{Index: someIndex.Draw(t, "from"), ID: someID.Draw(t, "from")}
		for _, status := range []string{"", structs.EvalStatusBlocked} {
			checkPager(t, s.EvalsByCreation(scope, status),
				where(s.Evals(""), func(e *structs.Evaluation) bool { return covers(e.Namespace) && (status == "" || e.Status == status) }),
				func(e *structs.Evaluation) Position { return Position{Index: e.CreateIndex, ID: e.ID} }, from)
		}
		at := func(a *structs.Allocation) Position { return Position{Index: a.CreateIndex, ID: a.ID} }
		checkPager(t, s.AllocsByCreation(scope), where(s.Allocs(""), func(a *structs.Allocation) bool { return covers(a.Namespace) }), at, from)
		checkPager(t, s.JobAllocsByCreation(JobKey{"a", "a"}), s.JobAllocs(JobKey{"a", "a"}), at, from)
	})
}

func TestAPageReadsNoRowsBeyondItsOwn(t *testing.T) {
	s := snapshotAfter(func(txn *table.Txn) {
		for i := range uint64(3000) {
			id := uuid.Format([16]byte(binary.BigEndian.AppendUint64(make([]byte, 8), i)))
			evals.Insert(txn, &structs.Evaluation{ID: id, Namespace: []string{"a", "b", "c"}[i%3], CreateIndex: i + 1})
		}
	})
	keyOf, read := evals.indexes[byCreation], 0
	counted := *evals
	counted.indexes = table.Indexes[structs.Evaluation]{byCreation: func(e *structs.Evaluation) []byte {
		read++
		return keyOf(e)
	}}
	scope := Scope{AllNamespaces, func(namespace string) bool { return namespace != "b" }}
	for _, reverse := range []bool{false, true} {
		next, stop := iter.Pull(counted.ByCreation(s, scope)(Cursor{Position{Index: 1500}, reverse}))
		for range 10 {
			_, ok := next()
			must.True(t, ok)
		}
		stop()
	}
	must.Between(t, 20, read, 150)
}

func TestTheOrderOfAllocationsOutlastsASnapshot(t *testing.T) {
	f := newFixture(t)
	f.do(f.batch(1, 80, 81, 82))
	f.do(f.batch(1, 83))
	ids := func() (all []string) {
		for alloc := range f.Snapshot().JobAllocsByCreation(web)(Cursor{}) {
			all = append(all, alloc.ID)
		}
		return all
	}
	before := ids()
	must.Len(t, 4, before)
	var saved bytes.Buffer
	must.NoError(t, f.Snapshot().Save(&saved))
	must.NoError(t, f.Restore(&saved))
	must.Eq(t, before, ids())
}
