package state

import (
	"bytes"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/base/uuid"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// deploying returns a fixture whose job has a deployment with some allocations of unknown health.
func deploying(t *testing.T, count int) (*fixture, string) {
	f, ports := newFixture(t), make([]int, count)
	for i := range ports {
		ports[i] = i + 1
	}
	batch := f.batch(0, ports...)
	d := &structs.Deployment{
		ID: uuid.New(), Namespace: web.Namespace, JobID: web.ID, Status: structs.DeploymentRunning,
		TaskGroups: map[string]structs.DeploymentState{"g": {DesiredTotal: count}},
	}
	batch.Plans[0].Deployment = d
	for i := range ports {
		batch.Plans[0].Groups[0].Placements[i].Rollout = &structs.Rollout{DeploymentID: d.ID}
	}
	must.MapEmpty(t, f.do(batch).Rejected)
	return f, d.ID
}

func TestABatchOfReportsRefusesOnlyTheBadOnes(t *testing.T) {
	f, deployment := deploying(t, 2)
	reports, health := &ReportAllocsBatch{}, &ReportHealthBatch{}
	for _, alloc := range f.allocs() {
		running := []structs.AllocReport{{ID: alloc.ID, ClientStatus: structs.AllocClientRunning}}
		healthy := []structs.AllocHealth{{AllocID: alloc.ID, DeploymentID: deployment, Healthy: true}}
		for _, node := range []string{uuid.New(), f.node.ID} {
			reports.Nodes = append(reports.Nodes, ReportAllocs{Stamp: NewStamp(), NodeID: node, Reports: running})
			health.Nodes = append(health.Nodes, ReportHealth{NodeID: node, Reports: healthy})
		}
	}
	rejected := f.do(reports).Rejected
	must.MapLen(t, 2, rejected)
	must.Eq(t, errkind.NotFound, errkind.KindOf(rejected[0]))
	must.Eq(t, errkind.NotFound, errkind.KindOf(rejected[2]))
	must.Eq(t, 2, f.Snapshot().Job(web).Summary.Summary["g"].Running)

	must.NoError(t, f.do(health).Err)
	must.Eq(t, 2, f.Snapshot().Deployment(deployment).TaskGroups["g"].HealthyAllocs)
	must.Eq(t, structs.DeploymentSuccessful, f.Snapshot().Deployment(deployment).Status)
}

func TestReplicasShareWhatTheyHaveInCommon(t *testing.T) {
	const count = 2000 // several chunks of a snapshot
	f, _ := deploying(t, count)
	placed := f.allocs()
	var saved bytes.Buffer
	must.NoError(t, f.Snapshot().Save(&saved))
	must.Greater(t, 2*chunkSize, saved.Len())
	chunks := saved.Len()/chunkSize + 1
	must.NoError(t, f.Restore(&saved))
	for _, list := range [][]*structs.Allocation{placed, f.allocs()} {
		must.Len(t, count, list)
		var resources Set[*structs.AllocatedResources]
		var rollouts Set[*structs.Rollout]
		for i, alloc := range list {
			must.Eq(t, placed[i].Ports[0].Value, alloc.Ports[0].Value)
			resources.Add(alloc.Resources)
			rollouts.Add(alloc.Rollout)
		}
		must.LessEq(t, chunks, len(resources))
		must.LessEq(t, chunks, len(rollouts))
	}
}
