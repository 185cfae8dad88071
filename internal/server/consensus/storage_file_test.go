package consensus

import (
	"bytes"
	"io"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"reflect"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"github.com/shoenig/test/must"
	"go.etcd.io/bbolt"
)

// eitherStore is what boltFile and raft-boltdb have in common.
type eitherStore interface {
	raft.StableStore
	io.Closer
	FirstIndex() (uint64, error)
	LastIndex() (uint64, error)
	GetLog(uint64, *raft.Log) error
	StoreLogs([]*raft.Log) error
	DeleteRange(first, last uint64) error
}

// answersOf reads all that Raft may ask a store.
func answersOf(store eitherStore, upTo uint64) (answers []any) {
	note := func(value any, err error) {
		answers = append(answers, value)
		if err != nil {
			answers = append(answers, err.Error())
		}
	}
	note(store.FirstIndex())
	note(store.LastIndex())
	note(store.GetUint64([]byte(termKey)))
	vote, err := store.Get([]byte(votedForKey))
	note([]any{vote, vote == nil}, err)
	for index := range upTo + 2 {
		entry := new(raft.Log)
		note(entry, store.GetLog(index, entry))
	}
	return answers
}

func contentOf(t *testing.T, path string) map[string][]byte {
	content := map[string][]byte{}
	must.NoError(t, viewLog(path, func(tx *bbolt.Tx) error {
		return tx.ForEach(func(name []byte, bucket *bbolt.Bucket) error {
			return bucket.ForEach(func(key, value []byte) error {
				content[string(name)+string(key)] = bytes.Clone(value)
				return nil
			})
		})
	}))
	return content
}

// The two change files after each round, as in an upgrade and a rollback.
func TestTheLogIsStoredAsTheFirstReleaseStoresIt(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	paths := []string{filepath.Join(t.TempDir(), logName), filepath.Join(t.TempDir(), logName)}
	var last uint64
	for round := range uint64(6) {
		own, err := openLog(paths[round%2])
		must.NoError(t, err)
		theirs, err := raftboltdb.New(raftboltdb.Options{Path: paths[1-round%2], BoltOptions: logOptions()})
		must.NoError(t, err)
		both := func(write func(eitherStore) error) {
			must.NoError(t, write(own))
			must.NoError(t, write(theirs))
			must.True(t, reflect.DeepEqual(answersOf(theirs, last), answersOf(own, last)))
		}
		both(func(eitherStore) error { return nil })

		var entries []*raft.Log
		for range 30 {
			last++
			entry := &raft.Log{Index: last, Term: round, Type: raft.LogType(random.IntN(3))}
			if size := []int{0, 20, 300, 70_000}[random.IntN(4)]; size > 0 {
				entry.Data = bytes.Repeat([]byte{byte(last)}, size)
				entry.AppendedAt = time.Unix(1e9, int64(last)).UTC()
			}
			entries = append(entries, entry)
		}
		both(func(s eitherStore) error { return s.StoreLogs(entries) })
		both(func(s eitherStore) error { return s.SetUint64([]byte(termKey), round) })
		both(func(s eitherStore) error { return s.Set([]byte(votedForKey), [][]byte{nil, []byte("a")}[round%2]) })
		both(func(s eitherStore) error { return s.DeleteRange(0, last-20) })
		both(func(s eitherStore) error { return s.DeleteRange(last-4, last) })
		last -= 5

		must.NoError(t, own.Close())
		must.NoError(t, theirs.Close())
		must.True(t, maps.EqualFunc(contentOf(t, paths[0]), contentOf(t, paths[1]), bytes.Equal))
	}
}

func TestAnEntryThatIsReadSharesNoBytes(t *testing.T) {
	stored, err := encodeEntry(&raft.Log{Index: 1, Data: []byte("new")})
	must.NoError(t, err)
	earlier := []byte("old")
	entry := raft.Log{Data: earlier}
	must.NoError(t, decodeEntry(stored, &entry))
	clear(stored)
	must.Eq(t, "new", string(entry.Data))
	must.Eq(t, "old", string(earlier))
}
