package ledger

import (
	"slices"
	"testing"

	"github.com/shoenig/test/must"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func TestRivalsAreExactlyThoseThatContendFromAnotherNode(t *testing.T) {
	var allocs []*structs.Allocation
	for _, mode := range []string{
		"single-node-writer", "single-node-reader-only", "single-node-multi-writer",
		"multi-node-reader-only", "multi-node-single-writer", "multi-node-multi-writer",
	} {
		for _, readOnly := range []bool{false, true} {
			for _, stage := range []structs.AttachStage{structs.AttachLocal, structs.AttachDone, structs.AttachUndone} {
				allocs = append(allocs, &structs.Allocation{NodeID: "a", Volumes: []structs.AllocatedVolume{
					{ID: "other"}, {ID: "data", AccessMode: mode, ReadOnly: readOnly, Stage: stage},
				}})
			}
		}
	}
	var holders Holders
	must.True(t, holders.Empty())
	for _, alloc := range allocs {
		holders.Add(alloc, "data")
	}
	must.False(t, holders.Empty())

	for _, like := range allocs {
		claim := like.Volumes[1]
		claim.Stage = structs.AttachWanted
		newcomer := &structs.Allocation{NodeID: "b", Volumes: []structs.AllocatedVolume{claim}}
		rivals := holders.Rivals(&claim)
		for _, holder := range allocs {
			pair := must.Sprintf("%+v beside %+v", claim, holder.Volumes[1])
			must.Eq(t, Contends(newcomer, holder), slices.Contains(rivals, holder), pair)
		}
	}
}
