package state

import (
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/base/uuid"
	"github.com/berth-scheduler/berth/internal/feature"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// diskFixture has two nodes, and the job web with one replica whose disk migrates.
type diskFixture struct {
	*fixture
	one, two string // the nodes' IDs
	now      time.Time
}

func newDiskFixture(t *testing.T) *diskFixture {
	f := &diskFixture{fixture: newFixture(t), now: time.Unix(1_000_000, 0)}
	must.NoError(t, f.do(&SetCluster{Cluster: Cluster{ID: uuid.New(), FeatureLevel: feature.Latest}}).Err)
	f.one, f.two = f.addNode("one", feature.Latest), f.addNode("two", feature.Latest)
	f.submit(func(job *structs.Job) { job.TaskGroups[0].EphemeralDisk = &structs.EphemeralDisk{Migrate: true} })
	return f
}

func (f *diskFixture) stamp() Stamp {
	f.now = f.now.Add(time.Second)
	return Stamp{Time: f.now.UnixNano(), Seed: uuid.New()}
}

func (f *diskFixture) addNode(name string, level int) string {
	node := &structs.Node{ID: uuid.New(), Name: name, NodePool: structs.DefaultNodePool, FeatureLevel: level}
	must.NoError(f.t, f.do(&RegisterNode{Stamp: f.stamp(), Node: node, SecretHash: []byte("s")}).Err)
	return node.ID
}

func (f *diskFixture) submit(edit func(*structs.Job)) {
	must.NoError(f.t, f.register("web", func(command *RegisterJob) {
		command.Stamp = f.stamp()
		edit(command.Job)
	}).Err)
}

// plan also completes the job's evaluations, as the scheduler does once nothing waits.
func (f *diskFixture) plan(edit func(*Plan)) {
	batch := f.batch(0)
	batch.Time = f.stamp().Time
	plan := &batch.Plans[0]
	for open := range f.Snapshot().OpenEvals(web) {
		done := *open
		done.Status = structs.EvalStatusComplete
		plan.Evals = append(plan.Evals, &done)
	}
	edit(plan)
	must.MapEmpty(f.t, f.do(batch).Rejected)
}

func (f *diskFixture) place(nodeID, previous string) string {
	id := uuid.New()
	f.plan(func(plan *Plan) {
		plan.Groups[0].Placements = []structs.Placement{{ID: id, NodeID: nodeID, Previous: previous}}
	})
	return id
}

func (f *diskFixture) report(report structs.AllocReport) {
	nodeID := f.Snapshot().Alloc(report.ID).NodeID
	must.NoError(f.t, f.do(&ReportAllocs{Stamp: f.stamp(), NodeID: nodeID, Reports: []structs.AllocReport{report}}).Err)
}

var hasRun = map[string]*structs.TaskState{"t": {StartedAt: time.Unix(1, 0)}}

// run starts the replica's first allocation.
func (f *diskFixture) run(nodeID string) string {
	id := f.place(nodeID, "")
	f.report(structs.AllocReport{ID: id, ClientStatus: structs.AllocClientRunning, TaskStates: hasRun})
	return id
}

func (f *diskFixture) tellToStop(id string) {
	must.NoError(f.t, f.do(&StopAlloc{Stamp: f.stamp(), ID: id}).Err)
}

func (f *diskFixture) release(id, status string) {
	was := f.Snapshot().Alloc(id)
	f.report(structs.AllocReport{ID: id, ClientStatus: status, TaskStates: was.TaskStates, Disk: was.Disk, Vacated: true})
}

func (f *diskFixture) stop(id string) {
	f.tellToStop(id)
	f.release(id, structs.AllocClientComplete)
}

func (f *diskFixture) transfer(id string, disk structs.DiskTransfer) {
	f.report(structs.AllocReport{ID: id, ClientStatus: structs.AllocClientPending, Disk: &disk})
}

func (f *diskFixture) markDown(nodeID string) {
	must.NoError(f.t, f.do(&MarkNodesDown{Stamp: f.stamp(), NodeIDs: []string{nodeID}}).Err)
}

func (f *diskFixture) collect(after time.Duration, keep Retention) {
	for _, command := range f.Snapshot().Garbage(f.now.Add(after), keep) {
		must.NoError(f.t, f.do(command).Err)
	}
}

func (f *diskFixture) claim(id string) structs.DataClaim {
	f.t.Helper()
	alloc := f.Snapshot().Alloc(id)
	must.NotNil(f.t, alloc)
	return f.Snapshot().DataClaims(alloc.NodeID, []string{id})[id]
}

func (f *diskFixture) source(id string) DataSource {
	return f.Snapshot().DataSource(f.Snapshot().Alloc(id))
}

func TestDataIsAwaitedUntilASuccessorHasIt(t *testing.T) {
	f := newDiskFixture(t)
	original := f.run(f.one)
	f.tellToStop(original)
	first := f.place(f.two, original)
	must.StrContains(t, f.source(first).Wait, "has yet to stop")
	f.release(original, structs.AllocClientComplete)

	f.transfer(first, structs.DiskTransfer{Stage: structs.DiskFailed, FromAlloc: original})
	f.release(first, structs.AllocClientFailed)
	f.tellToStop(first)
	second := f.place(f.two, first)
	f.tellToStop(second)
	third := f.place(f.two, second)
	must.StrContains(t, f.source(third).Wait, second[:8])
	f.release(second, structs.AllocClientComplete)

	f.collect(0, Retention{})
	must.Eq(t, structs.DataAwaited, f.claim(original))
	must.Eq(t, DataSource{Holder: f.Snapshot().Alloc(original)}, f.source(third))

	f.transfer(third, structs.DiskTransfer{Stage: structs.DiskTaken, FromAlloc: original})
	must.Eq(t, structs.DataCopied, f.claim(original))
	f.collect(0, Retention{})
	must.Len(t, 1, f.allocs())
	must.MapEmpty(t, f.Snapshot().DataClaims(f.one, []string{original}))
}

func TestDrainWaitsUntilTheDataHasLeft(t *testing.T) {
	f := newDiskFixture(t)
	original := f.run(f.one)
	must.NoError(t, f.do(&DrainNode{Stamp: f.stamp(), NodeID: f.one, Drain: &structs.Drain{Deadline: 1}}).Err)
	held := func(cause structs.DrainCause, message string) {
		t.Helper()
		node := f.Snapshot().Node(f.one)
		must.False(t, f.Snapshot().DrainDue(node, f.now))
		holds := f.Snapshot().DrainHolds(node, f.now)
		must.Len(t, 1, holds)
		must.Eq(t, cause, holds[0].Cause)
		must.StrContains(t, holds[0].Message, message)
	}
	f.stop(original)
	held(structs.DrainDataWaiting, "until a replacement is placed")

	first := f.place(f.two, original)
	f.transfer(first, structs.DiskTransfer{Stage: structs.DiskCopying, Bytes: 1 << 20, TotalBytes: 4 << 20})
	held(structs.DrainDataCopying, "on node two: 25% of 4.0 MiB")

	f.transfer(first, structs.DiskTransfer{Stage: structs.DiskFailed, Reason: "no space left on device"})
	f.release(first, structs.AllocClientFailed)
	f.plan(func(*Plan) {})
	held(structs.DrainDataWaiting, "no space left on device")

	f.tellToStop(first)
	f.transfer(f.place(f.two, first), structs.DiskTransfer{Stage: structs.DiskTaken, FromAlloc: original})
	must.True(t, f.Snapshot().DrainDue(f.Snapshot().Node(f.one), f.now))
}

func TestDataOnAnOldClientWaitsForItsUpgrade(t *testing.T) {
	f := newDiskFixture(t)
	old := f.addNode("old", 0)
	original := f.run(old)
	must.NoError(t, f.do(&DrainNode{Stamp: f.stamp(), NodeID: old, Drain: &structs.Drain{Deadline: 1}}).Err)
	node := f.Snapshot().Node(old)
	held := func() {
		t.Helper()
		must.False(t, f.Snapshot().DrainDue(node, f.now))
		hold := f.Snapshot().DrainHolds(node, f.now)[0]
		must.Eq(t, structs.DrainUpgradeNeeded, hold.Cause)
		must.StrContains(t, hold.Remedy, "upgrade the client old")
	}
	held()

	f.stop(original)
	successor := f.place(f.two, original)
	held()
	must.Eq(t, "", f.source(successor).Absent)
	must.StrContains(t, f.source(successor).Wait, "upgrade the client old")

	upgraded := *node
	upgraded.FeatureLevel = feature.Latest
	must.NoError(t, f.do(&RegisterNode{Stamp: f.stamp(), Node: &upgraded, SecretHash: []byte("s")}).Err)
	must.Eq(t, DataSource{Holder: f.Snapshot().Alloc(original)}, f.source(successor))
}

func TestDataBeyondTheCountIsKeptUntilItsReplicaIsDropped(t *testing.T) {
	f := newDiskFixture(t)
	extra := uuid.New()
	f.plan(func(plan *Plan) {
		plan.Groups[0].Placements = []structs.Placement{{ID: extra, NodeID: f.one, Index: 100}}
	})
	f.report(structs.AllocReport{ID: extra, ClientStatus: structs.AllocClientRunning, TaskStates: hasRun})
	f.release(extra, structs.AllocClientFailed)
	must.Eq(t, structs.DataAwaited, f.claim(extra))

	f.plan(func(plan *Plan) { plan.Stops = []Stop{{AllocID: extra, Cause: structs.StopNotNeeded}} })
	must.Eq(t, structs.DataUnclaimed, f.claim(extra))
}

func TestStoppedJobKeepsItsDataUntilItIsPurged(t *testing.T) {
	f := newDiskFixture(t)
	original := f.run(f.one)
	must.NoError(t, f.do(&StopJob{Stamp: f.stamp(), Job: web}).Err)
	f.stop(original)
	f.plan(func(*Plan) {})
	f.collect(0, Retention{})
	must.Eq(t, structs.DataSpare, f.claim(original))

	must.NoError(t, f.do(&StopJob{Stamp: f.stamp(), Job: web, Purge: true}).Err)
	must.Eq(t, structs.DataUnclaimed, f.claim(original))
	f.collect(0, Retention{})
	must.SliceEmpty(t, f.allocs())
}

func TestNodeThatGoesDownDuringACopyIsWaitedFor(t *testing.T) {
	f := newDiskFixture(t)
	original := f.run(f.one)
	f.stop(original)
	successor := f.place(f.two, original)
	f.markDown(f.one)
	f.collect(0, Retention{})
	must.StrContains(t, f.source(successor).Wait, "node one is down")

	must.NoError(t, f.do(&PurgeNode{Stamp: f.stamp(), NodeID: f.one}).Err)
	must.Eq(t, "its node was purged", f.source(successor).Absent)
}

func TestDataOnANodeThatWasAlreadyDownIsWaitedFor(t *testing.T) {
	f := newDiskFixture(t)
	original := f.run(f.one)
	f.markDown(f.one)
	f.tellToStop(original)
	successor := f.place(f.two, original)
	f.collect(1000*time.Hour, Retention{})
	must.StrContains(t, f.source(successor).Wait, "node one is down")
	must.Eq(t, structs.DataAwaited, f.claim(original))

	returned := *f.Snapshot().Node(f.one)
	must.NoError(t, f.do(&RegisterNode{Stamp: f.stamp(), Node: &returned, SecretHash: []byte("s")}).Err)
	f.release(original, structs.AllocClientComplete)
	source := f.source(successor)
	must.Eq(t, []string{original, "", ""}, []string{source.Holder.ID, source.Wait, source.Absent})
	must.Eq(t, structs.DataAwaited, f.claim(original))
}

func TestDataThatIsNotToBeHad(t *testing.T) {
	for want, prepare := range map[string]func(f *diskFixture) (original string){
		"it is on node one, and ephemeral_disk does not have migrate = true": func(f *diskFixture) string {
			original := f.run(f.one)
			f.stop(original)
			f.submit(func(job *structs.Job) { job.TaskGroups[0].EphemeralDisk = &structs.EphemeralDisk{Sticky: true} })
			return original
		},
		"it may still be running": func(f *diskFixture) string { return f.run(f.one) },
		"it never ran": func(f *diskFixture) string {
			original := f.place(f.one, "")
			f.stop(original)
			return original
		},
	} {
		f := newDiskFixture(t)
		must.Eq(t, want, f.source(f.place(f.two, prepare(f))).Absent)
	}
}

func TestFailuresAreKeptLongerThanSuccesses(t *testing.T) {
	keep := Retention{
		Jobs: 4 * time.Hour, Evals: time.Hour, BatchEvals: 24 * time.Hour, FailedJobs: 24 * time.Hour,
		FailedEvals: 24 * time.Hour,
	}
	for _, jobType := range []string{structs.JobTypeBatch, structs.JobTypeService} {
		for status, keptOvernight := range map[string]int{structs.AllocClientFailed: 1, structs.AllocClientComplete: 0} {
			f := newDiskFixture(t)
			must.NoError(t, f.do(&StopJob{Stamp: f.stamp(), Job: web, Purge: true}).Err)
			f.submit(func(job *structs.Job) { job.Type = jobType })
			id := f.run(f.one)
			f.release(id, status)
			if jobType == structs.JobTypeService {
				f.tellToStop(id)
			}
			f.plan(func(*Plan) {})
			f.collect(16*time.Hour, keep)
			must.Len(t, keptOvernight, f.allocs(), must.Sprint(jobType, status))
			f.collect(25*time.Hour, keep)
			must.SliceEmpty(t, f.allocs())
		}
	}
}

func TestCopyingCountsAsProgressOfADeployment(t *testing.T) {
	f := newDiskFixture(t)
	id, deployment := uuid.New(), uuid.New()
	f.plan(func(plan *Plan) {
		plan.Deployment = &structs.Deployment{
			ID: deployment, Namespace: web.Namespace, JobID: web.ID, Status: structs.DeploymentRunning,
			TaskGroups: map[string]structs.DeploymentState{"g": {DesiredTotal: 1, ProgressDeadline: time.Minute}},
		}
		plan.Groups[0].Placements = []structs.Placement{{ID: id, NodeID: f.two, Rollout: &structs.Rollout{DeploymentID: deployment}}}
	})
	for bytes := range int64(4) {
		f.transfer(id, structs.DiskTransfer{Stage: structs.DiskCopying, Bytes: bytes})
		f.now = f.now.Add(40 * time.Second)
		must.SliceEmpty(t, f.Snapshot().OverdueDeployments(f.now))
	}
	f.transfer(id, structs.DiskTransfer{Stage: structs.DiskCopying, Bytes: 3, Reason: "the connection was lost"})
	must.Eq(t, []string{deployment}, f.Snapshot().OverdueDeployments(f.now.Add(40*time.Second)))
}
