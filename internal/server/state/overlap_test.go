package state

import (
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/base/uuid"
	"github.com/berth-scheduler/berth/internal/feature"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func TestALaunchThatIsStillStoppingProhibitsOverlap(t *testing.T) {
	for _, purge := range []bool{false, true} {
		for _, level := range []int{feature.First, feature.OverlapWhileStopping} {
			f := newFixture(t)
			must.NoError(t, f.do(&SetCluster{Cluster: Cluster{FeatureLevel: level}}).Err)
			f.do(parentJob(1, &structs.PeriodicConfig{Spec: "* * * * *", ProhibitOverlap: true}, nil))
			f.do(f.launchAt(60))
			child, batch := JobKey{parentKey.Namespace, "parent/periodic-60"}, f.batch(100, 80)
			batch.Plans[0].Job, batch.Plans[0].JobModifyIndex = child, f.Snapshot().Job(child).Job().JobModifyIndex
			must.MapEmpty(t, f.do(batch).Rejected)

			f.do(stopping(child.ID, purge))
			skipped := f.do(f.launchAt(120)).EvalID == ""
			must.Eq(t, level == feature.OverlapWhileStopping, skipped)
			if !skipped {
				continue
			}
			ended := structs.AllocReport{ID: batch.Plans[0].Groups[0].Placements[0].ID, ClientStatus: structs.AllocClientComplete}
			must.NoError(t, f.do(&ReportAllocs{
				Stamp: Stamp{Seed: uuid.New()}, NodeID: f.node.ID, Reports: []structs.AllocReport{ended},
			}).Err)
			must.NotEq(t, "", f.do(f.launchAt(180)).EvalID)
		}
	}
}
