package consensus

import (
	"math/rand/v2"
	"path/filepath"
	"testing"

	"github.com/hashicorp/raft"
	"github.com/shoenig/test/must"
)

func TestRecentEntriesAgreeWithTheFile(t *testing.T) {
	store, err := openLog(filepath.Join(t.TempDir(), logName))
	must.NoError(t, err)
	file := &boltLog{store: store}
	defer file.Close()
	const indexes = 30
	random, next := rand.New(rand.NewPCG(1, 1)), uint64(1)
	for term := range uint64(60) {
		switch random.IntN(8) {
		case 0:
			first := random.Uint64N(indexes)
			must.NoError(t, file.DeleteRange(first, first+random.Uint64N(indexes)))
		case 1:
			next = 1 + random.Uint64N(indexes)
		default:
			data := make([]byte, 1+random.IntN(recentBytes/4))
			must.NoError(t, file.StoreLog(&raft.Log{Index: next, Term: term, Data: data}))
			next = next%indexes + 1
		}
		must.LessEq(t, recentBytes, file.recent.bytes)
		for index := range uint64(indexes + 2) {
			var got, want raft.Log
			must.ErrorIs(t, file.GetLog(index, &got), store.GetLog(index, &want))
			must.Eq(t, position{want.Index, want.Term}, position{got.Index, got.Term})
			must.Eq(t, len(want.Data), len(got.Data))
		}
	}
}
