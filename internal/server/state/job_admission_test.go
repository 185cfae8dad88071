package state

import (
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/feature"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func fixtureAt(t *testing.T, level int) *fixture {
	f := newFixture(t)
	must.NoError(t, f.do(&SetCluster{Cluster: Cluster{ID: "test", FeatureLevel: level}}).Err)
	return f
}

func scaling(key JobKey, group string, count int) *ScaleJob {
	return &ScaleJob{Stamp: atSecond(1), Job: key, Event: ScaleEvent{Group: group, Count: &count}}
}

// settleEvals completes a job's evaluations, as a scheduler does that has nothing to place.
func (f *fixture) settleEvals(key JobKey) {
	plan := Plan{Job: key, JobModifyIndex: f.Snapshot().Job(key).Job().JobModifyIndex}
	for eval := range f.Snapshot().OpenEvals(key) {
		done := *eval
		done.Status = structs.EvalStatusComplete
		plan.Evals = append(plan.Evals, &done)
	}
	must.MapEmpty(f.t, f.do(&CommitPlans{Term: 1, SnapshotIndex: f.Snapshot().Index(), Plans: []Plan{plan}}).Rejected)
}

func TestADeadJobDoesNotRunAgainWhereItsPlaceIsGone(t *testing.T) {
	key := JobKey{"team", "idle"}
	for complaint, remove := range map[string]Command{
		`namespace "team", which does not exist`: Namespaces.DeleteCommand("", "team"),
		`node pool "gpu", which does not exist`:  NodePools.DeleteCommand("", "gpu"),
	} {
		setUp := func(level int) *fixture {
			f := fixtureAt(t, level)
			f.do(Namespaces.PutCommand(&structs.Namespace{Name: "team"}))
			f.do(NodePools.PutCommand(&structs.NodePool{Name: "gpu"}))
			must.NoError(t, f.register(key.ID, func(c *RegisterJob) {
				c.Job.Namespace = "team"
				c.Job.NodePool = "gpu"
			}).Err)
			must.NoError(t, f.do(scaling(key, "g", 0)).Err)
			f.settleEvals(key)
			must.NoError(t, f.do(remove).Err)
			return f
		}
		f := setUp(feature.JobAdmission)
		for _, command := range []Command{
			scaling(key, "g", 1), &RevertJob{Stamp: atSecond(1), Job: key},
			&EvaluateJob{Stamp: atSecond(1), Job: key, ForceReschedule: true},
		} {
			must.ErrorContains(t, f.do(command).Err, complaint)
			must.Eq(t, structs.JobStatusDead, f.Snapshot().Job(key).Status())
		}
		must.NoError(t, f.do(&StopJob{Stamp: atSecond(1), Job: key}).Err)
		// An older server may be applying the same entry.
		must.NoError(t, setUp(feature.First).do(scaling(key, "g", 1)).Err)
	}
}

func TestKeptCountsMustSuitTheNewVersion(t *testing.T) {
	for complaint, edit := range map[string]func(*structs.TaskGroup){
		"count 5 is above the maximum of 3": func(g *structs.TaskGroup) { g.Scaling = &structs.ScalingPolicy{Max: new(3)} },
		"count 5 is below the minimum of 6": func(g *structs.TaskGroup) { g.Scaling = &structs.ScalingPolicy{Min: new(6), Max: new(9)} },
		"only one allocation can have the group's fixed address": func(g *structs.TaskGroup) {
			g.Networks = []*structs.NetworkResource{{CNI: &structs.CNIConfig{Args: map[string]string{"berth.address": "10.0.0.1"}}}}
		},
	} {
		f := fixtureAt(t, feature.JobAdmission)
		must.NoError(t, f.do(scaling(web, "g", 5)).Err)
		result := f.register("web", func(c *RegisterJob) {
			c.PreserveCounts = true
			edit(c.Job.TaskGroups[0])
		})
		must.ErrorContains(t, result.Err, complaint)
		must.Eq(t, 1, f.Snapshot().Job(web).Job().Version)
	}
}

func TestScalingKeepsToTheLimitOfAWholeJob(t *testing.T) {
	f := fixtureAt(t, feature.JobAdmission)
	f.register("web", func(c *RegisterJob) { c.Job.TaskGroups = append(c.Job.TaskGroups, &structs.TaskGroup{Name: "h"}) })
	must.ErrorContains(t, f.do(scaling(web, "g", structs.MaxJobCount)).Err, "would add up to 1000001")
	must.NoError(t, f.do(scaling(web, "g", structs.MaxJobCount-1)).Err)
}

func TestACountBeyondItsLimitsCanBeRevertedTo(t *testing.T) {
	f := fixtureAt(t, feature.JobAdmission)
	f.register("web", func(c *RegisterJob) { c.Job.TaskGroups[0].Scaling = &structs.ScalingPolicy{Max: new(3)} })
	beyond := scaling(web, "g", 5)
	beyond.PolicyOverride = true
	must.NoError(t, f.do(beyond).Err)
	must.NoError(t, f.do(scaling(web, "g", 2)).Err)
	must.NoError(t, f.do(&RevertJob{Stamp: atSecond(1), Job: web, Version: 2}).Err)
	must.Eq(t, 5, *f.Snapshot().Job(web).Job().TaskGroups[0].Count)
}

func TestEveryGenerationNamesTheSubmittedJob(t *testing.T) {
	for _, id := range []string{"parent", "team/dispatch-1/periodic-2"} {
		f := newFixture(t)
		register := parentJob(1, &structs.PeriodicConfig{Spec: "* * * * *"}, &structs.ParameterizedJobConfig{})
		register.Job.ID = id
		must.NoError(t, f.do(register).Err)
		dispatch := &DispatchJob{Stamp: atSecond(2), Parent: JobKey{parentKey.Namespace, id}, ID: id + "/dispatch-2-ab"}
		must.NoError(t, f.do(dispatch).Err)
		must.NoError(t, f.do(f.launchAt(60)).Err)
		var named []string
		for record := range f.Snapshot().Jobs(parentKey.Namespace, id) {
			named = append(named, record.Job().SubmittedID())
		}
		must.Eq(t, []string{id, id, id}, named)
	}
}

func TestAVersionThatCannotRunIsNotRevertedTo(t *testing.T) {
	f := fixtureAt(t, feature.First)
	must.NoError(t, f.do(scaling(web, "g", 2)).Err)
	fixed := []*structs.NetworkResource{{CNI: &structs.CNIConfig{Args: map[string]string{"berth.address": "10.0.0.1"}}}}
	must.NoError(t, f.register("web", func(c *RegisterJob) {
		c.PreserveCounts = true
		c.Job.TaskGroups[0].Networks = fixed
	}).Err)
	must.NoError(t, f.do(scaling(web, "g", 1)).Err)
	must.NoError(t, f.do(&SetCluster{Cluster: Cluster{ID: "test", FeatureLevel: feature.JobAdmission}}).Err)
	must.ErrorContains(t, f.do(&RevertJob{Stamp: atSecond(1), Job: web, Version: 2}).Err, "fixed address")
}

func TestStoppingAnAllocationRevivesNoJobWhosePlaceIsGone(t *testing.T) {
	f := fixtureAt(t, feature.JobAdmission)
	f.do(NodePools.PutCommand(&structs.NodePool{Name: "gpu"}))
	must.NoError(t, f.register("web", func(c *RegisterJob) { c.Job.NodePool = "gpu" }).Err)
	must.MapEmpty(t, f.do(f.batch(1, 80)).Rejected)
	id := f.allocs()[0].ID
	failure := []structs.AllocReport{{ID: id, ClientStatus: structs.AllocClientFailed, Vacated: true}}
	must.NoError(t, f.do(&ReportAllocs{Stamp: atSecond(1), NodeID: f.node.ID, Reports: failure}).Err)
	f.settleEvals(web)
	must.NoError(t, f.do(NodePools.DeleteCommand("", "gpu")).Err)
	must.ErrorContains(t, f.do(&StopAlloc{Stamp: atSecond(2), ID: id}).Err, `node pool "gpu", which does not exist`)
}

// The leader asks CheckVersion before it launches a periodic job, so that a refusal costs no entry in the log.
func TestCheckVersionAgreesWithTheStateMachineOnCounts(t *testing.T) {
	f := fixtureAt(t, feature.JobAdmission)
	var job *structs.Job
	refused := f.register("sweep", func(c *RegisterJob) {
		job = c.Job
		job.Type = structs.JobTypeSysBatch
		job.TaskGroups[0].Count = new(2)
	}).Err
	must.ErrorContains(t, refused, "runs once on each node")
	must.EqError(t, f.Snapshot().CheckVersion(job, JobLimits{}), refused.Error())
}
