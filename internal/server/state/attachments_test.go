package state

import (
	"slices"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/base/uuid"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func TestOnlyAttachmentsThatMayNeedTheLeaderAreListed(t *testing.T) {
	f := newFixture(t)
	f.node.ENI = &structs.NodeENI{Limit: 2}
	register := func() { must.NoError(t, f.do(&RegisterNode{Node: f.node, SecretHash: []byte("s")}).Err) }
	register()
	batch := f.batch(1, 80, 81)
	cloud, device := &batch.Plans[0].Groups[0].Placements[0], &batch.Plans[0].Groups[0].Placements[1]
	cloud.ENI = &structs.AllocatedENI{Stage: structs.AttachWanted}
	device.ENI = &structs.AllocatedENI{Way: structs.ENIDevice}
	must.MapEmpty(t, f.do(batch).Rejected)

	expect := func(when string, listed bool) {
		t.Helper()
		var want []*structs.Allocation
		if listed {
			want = append(want, f.Snapshot().Alloc(cloud.ID))
		}
		must.True(t, slices.Equal(want, slices.Collect(f.Snapshot().Attachments())), must.Sprint(when))
	}
	advance := func(stage structs.AttachStage) {
		must.NoError(t, f.do(&UpdateENI{AllocID: cloud.ID, ENI: structs.AllocatedENI{Stage: stage}}).Err)
	}
	markDown := func() { f.do(&MarkNodesDown{Stamp: Stamp{Seed: uuid.New()}, NodeIDs: []string{f.node.ID}}) }

	expect("wanted", true)
	markDown()
	expect("wanted on a node that is down", true)
	advance(structs.AttachDone)
	expect("attached on a node that is down", true)
	register()
	expect("attached", false)
	f.do(&ReportAllocs{Stamp: Stamp{Seed: uuid.New()}, NodeID: f.node.ID, Reports: []structs.AllocReport{
		{ID: cloud.ID, ClientStatus: structs.AllocClientComplete, Vacated: true},
	}})
	expect("vacated", true)
	advance(structs.AttachUndone)
	expect("detached", false)
}
