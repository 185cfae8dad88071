package mirror

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/resource/directory"
)

// adding puts a service that is named for the index.
func adding(index uint64) *directory.Change {
	return &directory.Change{
		Position: directory.Position{History: "h", Index: index}, Complete: index == 1,
		Put: directory.Entries{Services: []*directory.Service{{Name: fmt.Sprint(index % 100)}}},
	}
}

func describe(m *Mirror) (text string) {
	m.Read(func(all *directory.Directory) { text = fmt.Sprint(len(all.Services), " at ", all.Index) })
	return text
}

func TestTheFileFollowsTheChangesAndStaysSmall(t *testing.T) {
	path := filepath.Join(t.TempDir(), "directory")
	m, read := Open(path), directory.New()
	must.Eq(t, "", describe(m))
	tail, wholes := Tail{Path: path}, 0
	defer tail.Close()
	for index := uint64(1); index <= 6000; index++ {
		must.NoError(t, m.Apply(adding(index)))
		must.NoError(t, tail.Read(func(change *directory.Change) {
			read.Apply(change)
			if change.Complete {
				wholes++
			}
		}))
		must.Eq(t, index, read.Index)
	}
	must.Between(t, 2, wholes, 4)
	must.Eq(t, "100 at 6000", describe(Open(path)))

	info, err := os.Stat(path)
	must.NoError(t, err)
	must.NoError(t, os.Truncate(path, info.Size()-1))
	m = Open(path)
	must.Eq(t, "100 at 5999", describe(m))
	must.NoError(t, m.Apply(adding(6001)))
	must.Eq(t, "100 at 6001", describe(Open(path)))

	must.NoError(t, os.WriteFile(path, []byte("\x00\x00\x00\x01 and no checksum"), 0o600))
	must.Eq(t, "", describe(Open(path)))
}

func TestAFailingConsumerHoldsTasksOnlyWhereCallsAreForbidden(t *testing.T) {
	m := New()
	var seen []bool
	failure := errors.New("no nftables")
	m.Subscribe("rules", func(update *directory.Update) error {
		seen = append(seen, update.Complete)
		return failure
	})
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	must.Error(t, m.Apply(adding(1)))
	must.NoError(t, m.Await(ended, adding(1).Position))

	segmenting := adding(2)
	segmenting.Settings = &directory.Settings{Segmented: true}
	must.Error(t, m.Apply(segmenting))
	must.ErrorContains(t, m.Await(ended, segmenting.Position), "rules: no nftables")

	failure = nil
	must.NoError(t, m.CatchUp())
	must.NoError(t, m.Await(ended, segmenting.Position))
	must.Error(t, m.Await(ended, adding(3).Position))
	must.Error(t, m.Await(ended, directory.Position{History: "restored", Index: 1}))
	must.NoError(t, m.Apply(adding(3)))
	must.Eq(t, []bool{true, true, true, false}, seen)
}
